#include <bit>
#include <cmath>
#include <fstream>
#include <random>

#include <gmock/gmock.h>
#include <unistd.h>

#include <lockstep/core/settings/yaml.h>

#include "experiment/refusal.h"
#include "experiment/yaml_text.h"

namespace lockstep {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Texts = std::vector<std::string>;

std::string why_refused(const std::string& text, const Texts& overrides = {}) {
  return refusal([&] { yaml(text, overrides); });
}

TEST(Yaml, ARepeatedKeyIsRefusedWithBothLines) {
  EXPECT_EQ(why_refused("optimizer:\n  lr: 1\n  eps: 2\n  lr: 3\n"),
            "config: the key lr is given twice: keep one\nfrom run.yaml, line 2\nand run.yaml, line 4");
}

TEST(Yaml, MergeKeysYieldToOwnKeysThenToEarlierSources) {
  const Settings settings = yaml(
      "first: &first {a: 1, b: 1}\n"
      "second: &second {b: 2, c: 2}\n"
      "both: {a: 0, <<: [*first, *second]}\n");
  const Settings both = settings.section("both");
  EXPECT_EQ(both.require<int64_t>("a"), 0);
  EXPECT_EQ(both.require<int64_t>("b"), 1);
  EXPECT_EQ(both.require<int64_t>("c"), 2);
  EXPECT_NO_THROW(settings.check_unknown());
  EXPECT_THAT(why_refused("a: {<<: 3}"), HasSubstr("<< takes a mapping"));
}

TEST(Yaml, AnAnchorThatNoAliasUsesDoesNotExcuseItsKey) {
  EXPECT_THAT(refusal([] { yaml("optimiser: &o {lr: 1}").check_unknown(); }),
              HasSubstr("unknown key optimiser"));
}

TEST(Yaml, AnOverrideChangesOneUseOfAnAlias) {
  const Settings settings = yaml("a: &shared {n: 1}\nb: *shared\n", {"b.n=2"});
  EXPECT_EQ(settings.section("a").require<int64_t>("n"), 1);
  EXPECT_EQ(settings.section("b").require<int64_t>("n"), 2);
}

TEST(Yaml, LoopsExplosionsAndDepthAreRefused) {
  EXPECT_THAT(why_refused("a: &a [*a]"), HasSubstr("an alias refers to the value that holds it"));
  EXPECT_THAT(why_refused("a: " + std::string(2000, '[') + std::string(2000, ']')), HasSubstr("32 levels"));
  std::string wide = "a0: &a0 x\n";
  std::string deep = wide;
  for (int i = 1; i < 40; ++i) {
    wide += fmt::format("a{0}: &a{0} [*a{1}, *a{1}, *a{1}, *a{1}]\n", i, i - 1);
    deep += fmt::format("a{0}: &a{0} [*a{1}]\n", i, i - 1);
  }
  EXPECT_THAT(why_refused(wide), HasSubstr("too many values"));
  EXPECT_THAT(why_refused(deep), HasSubstr("32 levels"));
}

TEST(Yaml, SyntaxErrorsComeWithALineAndAdvice) {
  EXPECT_THAT(why_refused("a:\n\tb: 1\n"), AllOf(HasSubstr("run.yaml, line 2"), HasSubstr("not tabs")));
  EXPECT_THAT(why_refused("a: 1\ntrain: *.h5\n"), AllOf(HasSubstr("line 2"), HasSubstr("put it in quotes")));
  EXPECT_THAT(why_refused("a: 1\nb:\u00a0x\nc: 3\n"), HasSubstr("no-break space"));
  EXPECT_THAT(why_refused("# comment\ra: 1\r"), HasSubstr("not CR"));
  EXPECT_THAT(why_refused("a: 1\nb: c: d\n"), HasSubstr("near \"b: c: d\"\nfrom run.yaml, line 2"));
  EXPECT_THAT(why_refused("a: [1, 2\n"),
              HasSubstr("config: invalid YAML: a quote or a bracket is still open"));
  EXPECT_THAT(why_refused("a: \"x\nb: 2\n"), HasSubstr("a quote or a bracket is still open"));
  EXPECT_THAT(why_refused("a: 1\rb: 2\r"), HasSubstr("line ends"));
  EXPECT_THAT(why_refused("a: 1\n---\nb: 2\n"), AllOf(HasSubstr("first document"), HasSubstr("line 3")));
  EXPECT_THAT(why_refused(","), HasSubstr("first document"));
  EXPECT_THAT(why_refused("a: !include b.yaml"), HasSubstr("tag !include is not supported"));
  EXPECT_THAT(why_refused("[1]: 2"), HasSubstr("a key must be a name"));
  EXPECT_THAT(why_refused("- 1\n"), HasSubstr("run.yaml is not a YAML config"));
}

TEST(Yaml, FilesAsEditorsSaveThem) {
  for (const char* text : {"\uFEFFa: 1\r\nb: x\r\n", "---\na: 1\nb: x\n...\n", "a: 1\nb: x\n---\n",
                           "a:\t1 # note\nb: x  ", "{\n\t\"a\": 1,\n\t\"b\": \"x\"\n}"}) {
    const Settings settings = yaml(text);
    EXPECT_EQ(settings.require<int64_t>("a"), 1) << text;
    EXPECT_EQ(settings.require<std::string>("b"), "x") << text;
  }
  EXPECT_EQ(yaml("# nothing yet\n", {"a=1"}).require<int64_t>("a"), 1);
}

TEST(Yaml, FilesThatCannotBeConfigs) {
  const std::filesystem::path path = testing::TempDir() + fmt::format("lockstep-{}.yaml", getpid());
  EXPECT_THAT(refusal([&] { load_yaml(path); }), AllOf(HasSubstr(path.string()), HasSubstr("No such file")));
  EXPECT_THAT(refusal([&] { load_yaml(path.parent_path()); }), HasSubstr("Is a directory"));
  std::ofstream(path) << "a: 1\n";
  EXPECT_EQ(load_yaml(path).require<int64_t>("a"), 1);
  std::filesystem::resize_file(path, 3 << 20);
  EXPECT_THAT(refusal([&] { load_yaml(path); }), HasSubstr("is over 2 MiB"));
  std::filesystem::remove(path);
}

TEST(Overrides, ValuesInBracketsAreYaml) {
  const Settings settings = yaml("a: {x: 1, y: 2}\nb: 3\nc: [7]",
                                 {"a={y: 5}", "b=null", "c=[p, 'q,r']", "d.e.f=1", "d.e.f=2", "g='null'"});
  EXPECT_EQ(settings.section("a").require<int64_t>("x"), 1);
  EXPECT_EQ(settings.section("a").require<int64_t>("y"), 5);
  EXPECT_FALSE(settings.has("b"));
  EXPECT_THAT(settings.require<Texts>("c"), ElementsAre("p", "q,r"));
  EXPECT_EQ(settings.section("d").section("e").require<int64_t>("f"), 2);
  EXPECT_EQ(settings.require<std::string>("g"), "null");
}

TEST(Overrides, PathsAndGlobsStayText) {
  for (const std::string text : {"*.h5", "[ab]-*.h5", "part-[0-3]", "runs/a: b", "runs/a #2", "lr=1",
                                 "{a,b}.h5", "@x", "&y", "!z", "it's"}) {
    EXPECT_EQ(yaml("", {"a=" + text}).require<std::string>("a"), text);
  }
}

TEST(Overrides, MalformedOnesAreRefused) {
  for (const char* argument : {"steps", "=1", "a..b=1", "a.=1", "--lr=1"}) {
    EXPECT_THAT(why_refused("", {argument}), HasSubstr("is not an override: write key.path=value"))
        << argument;
  }
  EXPECT_THAT(why_refused("", {"a.b="}), HasSubstr("to unset it, write a.b=null"));
  EXPECT_THAT(why_refused("a: [1, 2]", {"a.0=3"}), HasSubstr("cannot set a.0, because a is not a mapping"));
  EXPECT_THAT(why_refused("", {"a=[*.h5]"}), AllOf(HasSubstr("'[*.h5]'"), HasSubstr("put it in quotes")));
}

std::string awkward_text(std::mt19937_64& random) {
  static const Texts kPieces{"null", "~",  "no", "y",      "1e5",    "010", "0.5",  " ",   ":",
                             ": ",   "#",  "*",  "&",      "- ",     "[",   "}",    ",",   "'",
                             "\"",   "\\", "é",  "\u00a0", "\u2028", "\n",  "\t",   "\r",  "a",
                             "/",    "<<", "!",  "%",      "|",      "?",   "\x01", "---", "語"};
  std::string text;
  for (uint64_t count = random() % 4; count > 0; --count) text += kPieces[random() % kPieces.size()];
  return text;
}

TEST(Yaml, WhatIsWrittenReadsBackTheSame) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const auto bits = std::bit_cast<double>(random());
    const double number = std::isfinite(bits) ? bits : 0;
    const auto integer = static_cast<int64_t>(random()) >> (random() % 64);
    const std::string text = awkward_text(random);
    const Texts texts{awkward_text(random), awkward_text(random)};

    const Settings written;
    written.record<double>("number", number);
    written.record<int64_t>("integer", integer);
    written.section("inner").record<std::string>("text", text);
    written.section("inner").record<Texts>("texts", texts);

    for (const Settings& read : {yaml(to_yaml(written)), Settings::from_json(written.to_json(), "a.json")}) {
      SCOPED_TRACE(to_yaml(written));
      ASSERT_EQ(read.require<double>("number"), number);
      ASSERT_EQ(read.require<int64_t>("integer"), integer);
      ASSERT_EQ(read.section("inner").require<std::string>("text"), text);
      ASSERT_EQ(read.section("inner").require<Texts>("texts"), texts);
    }
  }
}

}  // namespace
}  // namespace lockstep
