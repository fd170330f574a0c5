#include <gmock/gmock.h>

#include <lockstep/core/settings/settings.h>
#include <lockstep/core/settings/text.h>
#include <lockstep/core/settings/tree.h>
#include <lockstep/core/settings/yaml.h>

#include "experiment/refusal.h"
#include "experiment/yaml_text.h"

namespace lockstep {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

Settings over_folder(const Settings& root, const std::string& json) {
  Settings model = root.section("model");
  model.inherit(Settings::from_json(json, "config.json"));
  return model;
}

TEST(Scalars, WholeNumbersInTheirUsualSpellings) {
  const std::vector<std::pair<std::string, int64_t>> cases{
      {"1e5", 100000}, {"1_000", 1000}, {"010", 10},      {"08", 8},    {"+7", 7},
      {"-3", -3},      {"2.5E3", 2500}, {"2000.0", 2000}, {"0x10", 16}, {"9223372036854775807", INT64_MAX}};
  for (const auto& [text, value] : cases) EXPECT_EQ(parse_integer(text), value) << text;
  for (const char* text : {"1.5", "", "1e-1", "9223372036854775808", "1e30", "1,000", "2.000", "_1", "1__0",
                           "+-1", "0x-1", "12abc", "1 000", "nan", "true"}) {
    EXPECT_FALSE(parse_integer(text)) << text;
  }
}

// To look for each key among the others would take 10^10 steps.
TEST(Overlay, TakesAMappingOfVeryManyKeys) {
  constexpr size_t kKeys = 150'000;
  Setting top{.kind = Setting::Kind::mapping};
  for (size_t key = 0; key < kKeys; ++key)
    top.children.push_back({.kind = Setting::Kind::scalar, .key = std::to_string(key), .text = "new"});
  Setting base;
  base["7"].text = "old";
  base["other"].text = "old";
  base.overlay(top);
  EXPECT_EQ(base.children.size(), kKeys + 1);
  EXPECT_EQ(base["7"].text, "new");
  EXPECT_EQ(base["other"].text, "old");
}

TEST(Scalars, NumbersAreFinite) {
  EXPECT_EQ(parse_number("1e-4"), 0.0001);
  EXPECT_EQ(parse_number(".5"), 0.5);
  EXPECT_EQ(parse_number("+1_000.25"), 1000.25);
  for (const char* text : {".nan", "nan", ".inf", "-inf", "1e999", "1e-999", "0,5", "5%", "1e"}) {
    EXPECT_FALSE(parse_number(text)) << text;
  }
}

TEST(Scalars, Booleans) {
  for (const char* text : {"true", "True", "YES", "on", "y", "1"}) EXPECT_EQ(parse_bool(text), true) << text;
  for (const char* text : {"false", "FALSE", "No", "off", "n", "0"})
    EXPECT_EQ(parse_bool(text), false) << text;
  EXPECT_FALSE(parse_bool("2").has_value());
}

TEST(Settings, TheReaderGivesTheType) {
  const Settings settings = yaml("a: 12\nb: '12'\nc: [1, 2]\nd:\n");
  EXPECT_EQ(settings.require<std::string>("a"), "12");
  EXPECT_EQ(settings.require<double>("a"), 12.0);
  EXPECT_EQ(settings.require<int64_t>("b"), 12);
  EXPECT_THAT(settings.require<std::vector<int64_t>>("a"), testing::ElementsAre(12));
  EXPECT_THAT(settings.require<std::vector<double>>("c"), testing::ElementsAre(1, 2));
  EXPECT_FALSE(settings.has("d"));
  EXPECT_EQ(settings.get<int64_t>("d", 5), 5);
  EXPECT_FALSE(settings.find<double>("absent"));
}

TEST(Settings, RefusalsNameTheKeyTheValueAndItsOrigin) {
  const Settings model = yaml("model:\n  n: 0\n  p: [0.5, 1]\n  m: {a: b}\n", {"model.q=x"}).section("model");
  EXPECT_EQ(refusal([&] { model.find<int64_t>("n", at_least(1)); }),
            "config: model.n is 0, but must be at least 1\nfrom run.yaml, line 2");
  EXPECT_THAT(refusal([&] { model.find<double>("n", above(0)); }), HasSubstr("must be above 0"));
  EXPECT_THAT(refusal([&] { model.find<std::vector<double>>("p", at_least(0).below(1)); }),
              HasSubstr("model.p is [0.5, 1], but item 2 must be below 1"));
  EXPECT_THAT(refusal([&] { model.find<std::string>("m"); }), HasSubstr("is {a: 'b'}, but must be text"));
  EXPECT_EQ(refusal([&] { model.find<bool>("q"); }),
            "config: model.q is 'x', but must be true or false\nfrom the command line");
  EXPECT_THAT(refusal([&] { model.section("n"); }), HasSubstr("model.n is 0, but must be a mapping"));

  model.get<int64_t>("heads", 12);
  EXPECT_EQ(refusal([&] { model.refuse("heads", "must divide 100"); }),
            "config: model.heads is 12 by default, but must divide 100");
  EXPECT_EQ(refusal([&] { model.require<int64_t>("width"); }),
            "config: model.width is required, but run.yaml does not set it");
}

TEST(Settings, ChoicesIgnoreLetterCase) {
  const Settings settings = yaml("a: ReLU\nb: tanh\n");
  const Settings::Options<int> options{{"gelu", 1}, {"relu", 2}};
  EXPECT_EQ(settings.choice<int>("a", options), 2);
  EXPECT_EQ(settings.choice<int>("c", options, 1), 1);
  EXPECT_EQ(to_yaml(settings), "a: relu\nc: gelu\n");
  EXPECT_THAT(refusal([&] { settings.choice<int>("b", options, 1); }),
              HasSubstr("must be one of gelu, relu"));
  EXPECT_THAT(refusal([&] { settings.choice<int>("absent", options); }), HasSubstr("absent is required"));
}

TEST(Settings, AliasesAgreeWithinASourceAndOverrideAcrossSources) {
  const Key width{"n_embd", "hidden_size"};
  EXPECT_EQ(yaml("hidden_size: 8").require<int64_t>(width), 8);
  EXPECT_EQ(yaml("hidden_size: 10\nn_embd: 1e1").require<int64_t>(width), 10);
  EXPECT_EQ(yaml("n_embd: 8", {"hidden_size=16"}).require<int64_t>(width), 16);
  EXPECT_EQ(yaml("n_embd: 8", {"hidden_size=null"}).get<int64_t>(width, 4), 4);
  EXPECT_EQ(over_folder(yaml("model: {hidden_size: 16}"), R"({"n_embd": 8})").require<int64_t>(width), 16);
  EXPECT_EQ(refusal([&] { yaml("n_embd: 8\nhidden_size: 16").find<int64_t>(width); }),
            "config: n_embd and hidden_size are two names for one key, and differ: keep one\n"
            "n_embd is 8, from run.yaml, line 1\nhidden_size is 16, from run.yaml, line 2");
}

TEST(Settings, AMisspeltKeyIsReportedRatherThanTheMissingOne) {
  EXPECT_EQ(
      refusal([] { yaml("model_tpye: llama").require<std::string>("model_type"); }),
      "config: unknown key model_tpye\nfrom run.yaml, line 1\nDid you mean model_type, which is required?");
}

TEST(Settings, UnknownKeysOfAConfigJsonMayPassButTheUsersMayNot) {
  const std::string json = R"({"n_layer": 2, "novelty": 1, "rope": {"factor": 2, "extra": 3}})";
  const auto read = [&](const std::vector<std::string>& overrides) {
    Settings model = over_folder(yaml("", overrides), json);
    model.find<int64_t>("n_layer");
    model.section("rope").find<double>("factor");
    return model;
  };
  EXPECT_NO_THROW(read({}).check_unknown_outside_json());
  EXPECT_THAT(refusal([&] { read({}).check_unknown(); }), HasSubstr("unknown key model.novelty"));
  EXPECT_THAT(refusal([&] { read({"model.novelty=2"}).check_unknown_outside_json(); }),
              HasSubstr("unknown key model.novelty\nfrom the command line"));
  EXPECT_THAT(refusal([&] { read({"model.rope.facter=4"}).check_unknown_outside_json(); }),
              HasSubstr("Did you mean model.rope.factor?"));
}

TEST(Settings, FaultsOfAConfigJsonAreDataErrors) {
  const auto json = [](const std::string& text) { return Settings::from_json(text, "config.json"); };
  EXPECT_THAT(refusal([&] { json("{\n\"a\": }"); }),
              StartsWith("data: config.json is not valid JSON: parse error at line 2"));
  EXPECT_THAT(refusal([&] { json("[1]"); }), StartsWith("data: config.json must hold a JSON object"));
  EXPECT_THAT(refusal([&] { json("{\"a\":" + std::string(5000, '[') + std::string(5000, ']') + "}"); }),
              StartsWith("data: config.json nests more than 32 levels"));
  EXPECT_EQ(refusal([&] { json(R"({"n": 1.5})").find<int64_t>("n"); }),
            "data: n is 1.5, but must be a whole number\nfrom config.json");
  EXPECT_EQ(refusal([&] { over_folder(yaml("model: {}"), "{}").require<int64_t>("n"); }),
            "data: model.n is required, but config.json does not set it");
}

TEST(Settings, TheResolvedTreeGivesBothConfigJsonAndConfigYaml) {
  const Settings root = yaml("model: {from: base, hidden_size: 1e1, rope: null, use_cache: True, note: '7'}");
  const Settings model = over_folder(root, R"({"n_embd": 8, "eos": [1, 2], "rope": {"factor": 2}})");
  model.find<std::string>("from");
  model.find<int64_t>({"n_embd", "hidden_size"});
  model.get<double>("eps", 1e-5);
  model.get<double>("theta", 10000);
  model.section("rope").find<double>("factor");
  model.section("absent").find<double>("factor");
  model.accept({"use_cache", "note", "not_given"});
  model.record<std::string>("dtype", "float32");

  EXPECT_EQ(model.to_json({"from"}), R"({
  "dtype": "float32",
  "eos": [
    1,
    2
  ],
  "eps": 1e-05,
  "n_embd": 10,
  "note": "7",
  "rope": null,
  "theta": 10000.0,
  "use_cache": true
}
)");
  EXPECT_EQ(to_yaml(root), R"(model:
  from: base
  n_embd: 10
  eps: 1.0e-05
  theta: 10000.0
  rope: ~
  use_cache: True
  note: "7"
  dtype: float32
)");
}

}  // namespace
}  // namespace lockstep
