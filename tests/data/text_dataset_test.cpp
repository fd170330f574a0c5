#include <bit>

#include <lockstep/core/base/random.h>
#include <lockstep/data/datasets/tokens/text_dataset.h>
#include <lockstep/data/datasets/tokens/text_lines.h>
#include <lockstep/data/inspect/file_survey.h>
#include <lockstep/data/prepare/prepare.h>

#include "support.h"

namespace lockstep {
namespace {

using TextDatasetTest = InTemporaryFolder;
using TextLinesTest = InTemporaryFolder;

constexpr int32_t kEnded = kNoToken;
const DataNeeds kPlainTexts{DataNeeds::Inputs::text, DataNeeds::Targets::none, 0, 100, 2};
const DataNeeds kMaskedTexts{DataNeeds::Inputs::text, DataNeeds::Targets::tokens, 0, 100, 2};
const DataNeeds kLabelledTexts{DataNeeds::Inputs::text, DataNeeds::Targets::label, 3, 100, 2};
const DataNeeds kPairedTexts{DataNeeds::Inputs::text_pair, DataNeeds::Targets::none, 0, 100, 2};

TextSource texts_in(const std::string& file, const std::string& options = "{}",
                    std::optional<int64_t> seq_len = std::nullopt) {
  return {.files = {file},
          .seq_len = seq_len,
          .options = TextOptions::read(Settings::from_json(options, "data.json"))};
}

Sample text_sample(const Dataset& dataset, int64_t index, std::optional<Draw> draw = std::nullopt) {
  Sample sample{Tokens(dataset.format().input_words(), 77), Tokens(dataset.format().target_words(), 77)};
  dataset.read_words(index, sample.inputs, sample.targets, draw);
  return sample;
}

testing::AssertionResult texts_fail(const TextSource& source, std::initializer_list<std::string> parts,
                                    const DataNeeds& needs = kPlainTexts,
                                    Category category = Category::data) {
  return fails(category, parts, [&] {
    const auto dataset = open_texts(source, needs);
    for (int64_t index = 0; index < dataset->samples(); ++index) text_sample(*dataset, index);
  });
}

/// Gives /tokens a BERT tokenizer as `prepare` would: [PAD], [UNK], [CLS], [SEP] and [MASK] are 0 to 4.
void record_bert_tokenizer(const std::string& path) {
  const std::string vocabulary = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\n";
  write_array(path, {.name = "tokenizer/vocab.txt",
                     .values = {vocabulary.begin(), vocabulary.end()},
                     .type = H5T_STD_U8LE});
  const Hdf5Id tokens = edit_array(path, "tokens");
  const auto set = [&](const char* name, hid_t type, const void* value) {
    const Hdf5Id space(H5Screate(H5S_SCALAR));
    EXPECT_GE(H5Awrite(Hdf5Id(H5Acreate2(tokens, name, type, space, H5P_DEFAULT, H5P_DEFAULT)), type, value),
              0);
  };
  const int format = 1;
  set("lockstep_format", H5T_NATIVE_INT, &format);
  const Hdf5Id text(H5Tcopy(H5T_C_S1));
  H5Tset_size(text, 5);
  set("tokenizer", text, "bert");
}

TEST_F(TextDatasetTest, PaddedRowsEndWhereTheirMaskDoes) {
  write_array("a.h5", {.values = {5, 6, 7, 8, 9, 0, -100, 999}, .shape = {2, 4}});
  write_array("a.h5", {.name = "attention_mask", .values = {1, 1, 1, 1, 1, 1, 0, 0}, .shape = {2, 4}});
  write_array("a.h5", {.name = "token_type_ids", .values = {0, 0, 1, 1, 0, 1, 9, 9}, .shape = {2, 4}});
  write_array("a.h5", {.name = "labels", .values = {3, 1}});
  TextSource source = texts_in("a.h5");
  source.label_offset = 1;
  const auto dataset = open_texts(source, kLabelledTexts);
  EXPECT_EQ(dataset->format(), (SampleFormat{{DType::i32, {1, 4}}, {DType::i32, {}}, true}));
  EXPECT_EQ(dataset->description(), "2 samples of up to 4 tokens in a.h5");
  EXPECT_EQ(text_sample(*dataset, 0).targets, Tokens{2});
  EXPECT_EQ(text_sample(*dataset, 1).inputs, (Tokens{9, 0, kEnded, kEnded, 0, 1, 0, 0}));

  DataNeeds regression = kLabelledTexts;
  regression.targets = DataNeeds::Targets::values;
  regression.outputs = 1;
  const Sample longer =
      text_sample(*open_texts(texts_in("a.h5", R"({"token_types": "none"})", 5), regression), 0);
  EXPECT_EQ(longer.inputs, (Tokens{5, 6, 7, 8, kEnded}));
  EXPECT_EQ(longer.targets, Tokens{std::bit_cast<int32_t>(3.0F)});
  EXPECT_TRUE(texts_fail(texts_in("a.h5", R"({"attention_mask": "none", "token_types": "none"})"),
                         {"token -100", "a.h5, dataset /tokens, row 1, column 2", "attention mask"}));
}

TEST_F(TextDatasetTest, PairsAreNumberedThroughFilesOfAnyForm) {
  write_rows("part-2.h5", "tokens", {{1}, {2, 3}});
  write_rows("part-2.h5", "pair_tokens", {{4, 5, 6}, {7}});
  write_rows("part-2.h5", "few", {{1}});
  write_array("part-10.h5", {.values = {8, 9}, .shape = {1, 2}});
  write_array("part-10.h5", {.name = "token_type_ids", .values = {0, 1}, .shape = {1, 2}});
  EXPECT_TRUE(texts_fail(texts_in("part-10.h5"), {"/pair_tokens", "data.pairs"}, kPairedTexts));
  write_array("part-10.h5", {.name = "pair_tokens", .values = {10, 0, 0, 0}, .shape = {1, 4}});
  write_array("part-10.h5", {.name = "pair_attention_mask", .values = {1, 0, 0, 0}, .shape = {1, 4}});

  const auto dataset = open_texts(texts_in("part-*.h5", "{}", 3), kPairedTexts);
  EXPECT_EQ(dataset->format(), (SampleFormat{{DType::i32, {2, 3}}, {DType::i32, {0}}, true}));
  EXPECT_EQ(text_sample(*dataset, 0).inputs, (Tokens{1, kEnded, kEnded, 4, 5, 6, 0, 0, 0, 0, 0, 0}));
  EXPECT_EQ(text_sample(*dataset, 2).inputs, (Tokens{8, 9, kEnded, 10, kEnded, kEnded, 0, 1, 0, 0, 0, 0}));
  EXPECT_TRUE(texts_fail(texts_in("part-2.h5"), {"data.seq_len"}, kPairedTexts, Category::config));
  EXPECT_TRUE(texts_fail(texts_in("part-2.h5", R"({"pairs": "few"})", 3), {"/few has 1 rows"}, kPairedTexts));
}

TEST_F(TextDatasetTest, AStreamIsCutWithoutOverlap) {
  write_array("a.h5", {.values = count_up(11), .chunk = {3}, .configure = gzip});
  const auto dataset = open_texts(texts_in("a.h5", "{}", 4), kPlainTexts);
  EXPECT_EQ(dataset->samples(), 2);
  EXPECT_EQ(text_sample(*dataset, 1).inputs, (Tokens{4, 5, 6, 7}));
  EXPECT_TRUE(texts_fail(texts_in("a.h5", "{}", 12), {"no sample of 12 tokens", "[11]"}));
  EXPECT_TRUE(texts_fail(texts_in("a.h5"), {"data.seq_len"}, kPlainTexts, Category::config));
  EXPECT_TRUE(texts_fail(texts_in("a.h5", "{}", 4), {"stream", "prepare sentences"}, kLabelledTexts));
}

TEST_F(TextDatasetTest, BadRowsAreNamedWithTheirCause) {
  write_array("a.h5", {.values = {1, 2, 3, 4, 5, 100}, .shape = {2, 3}});
  EXPECT_TRUE(texts_fail(texts_in("a.h5"), {"token 100", "a.h5, dataset /tokens, row 1, column 2"}));
  const auto with = [](const std::string& key, const std::string& name, const Values& values) {
    write_array("a.h5", {.name = name, .values = values, .shape = {2, std::ssize(values) / 2}});
    return texts_in("a.h5", fmt::format(R"({{"{}": "{}"}})", key, name));
  };
  EXPECT_TRUE(texts_fail(with("attention_mask", "hole", {1, 0, 1, 1, 1, 0}), {"a hole", "row 0, column 2"}));
  EXPECT_TRUE(
      texts_fail(with("attention_mask", "left", {1, 1, 1, 0, 1, 1}), {"on the left", "/left, row 1"}));
  EXPECT_TRUE(texts_fail(with("attention_mask", "zero", {1, 1, 1, 0, 0, 0}), {"sample 1", "empty", "all 0"}));
  EXPECT_TRUE(texts_fail(with("attention_mask", "two", {1, 2, 2, 1, 1, 0}), {"holds 2", "row 0, column 1"}));
  EXPECT_TRUE(texts_fail(with("attention_mask", "short", {1, 1, 1, 1}), {"[2, 2]", "[2, 3]"}));
  EXPECT_TRUE(
      texts_fail(with("token_types", "types", {0, 1, 2, 0, 0, 0}), {"type 2", "/types, row 0, column 2"}));

  write_rows("b.h5", "tokens", {{1, 2}, {}});
  EXPECT_TRUE(texts_fail(texts_in("b.h5", "{}", 2), {"sample 1", "empty"}));
  write_rows("b.h5", "token_type_ids", {{0}, {}});
  EXPECT_TRUE(texts_fail(texts_in("b.h5", "{}", 2), {"row 0", "/token_type_ids has 1 elements"}));
}

TEST_F(TextDatasetTest, TruncationKeepsAFinalSpecialToken) {
  write_rows("a.h5", "tokens", {{2, 10, 11, 12, 3}, {2, 10, 11, 12}, {2, 3}});
  write_rows("a.h5", "token_type_ids", {{0, 0, 0, 0, 1}, {0, 0, 0, 1}, {0, 0}});
  TextSource source = texts_in("a.h5", "{}", 3);
  EXPECT_TRUE(texts_fail(source, {"row 0", "5 tokens", "data.truncate"}));
  source.truncate = true;
  EXPECT_EQ(text_sample(*open_texts(source, kPlainTexts), 0).inputs, (Tokens{2, 10, 11, 0, 0, 0}));
  record_bert_tokenizer("a.h5");
  const auto dataset = open_texts(source, kPlainTexts);
  EXPECT_EQ(dataset->tokenizer(), "bert");
  EXPECT_EQ(text_sample(*dataset, 0).inputs, (Tokens{2, 10, 3, 0, 0, 1}));
  EXPECT_EQ(text_sample(*dataset, 1).inputs, (Tokens{2, 10, 11, 0, 0, 0}));
  EXPECT_EQ(text_sample(*dataset, 2).inputs, (Tokens{2, 3, kEnded, 0, 0, 0}));

  write_array("b.h5", {.values = count_up(4), .shape = {1, 4}});
  EXPECT_TRUE(fails(Category::data, {"each row", "4 tokens"},
                    [] { open_texts(texts_in("b.h5", "{}", 3), kPlainTexts); }));
}

TEST_F(TextDatasetTest, PaddingWithoutAMaskIsRefusedInAnyFile) {
  write_array("a.h5", {.values = {5, 6, 0, 0, 0, 5, 6, 7, 8, 9, 5, 0, 0, 0, 0}, .shape = {3, 5}});
  write_array("b.h5", {.values = {5, 6, 7, 7, 7, 5, 6, 7, 8, 3, 5, 6, 7, 3, 0}, .shape = {3, 5}});
  EXPECT_EQ(open_texts(texts_in("a.h5", R"({"attention_mask": "none"})"), kPlainTexts)->samples(), 3);
  TextSource source = texts_in("b.h5");
  EXPECT_EQ(open_texts(source, kPlainTexts)->samples(), 3);
  DataNeeds knows_its_padding = kPlainTexts;
  knows_its_padding.padding = 0;
  EXPECT_TRUE(texts_fail(source, {"b.h5", "padded with token 0"}, knows_its_padding));
  source.files.emplace_back("a.h5");
  EXPECT_TRUE(texts_fail(source, {"a.h5", "padded with token 0", "data.attention_mask"}));
}

TEST_F(TextDatasetTest, MaskingHasBertsRatesAndSparesSpecialTokens) {
  constexpr int64_t kWords = 200;
  constexpr int64_t kDraws = 200;
  Values row(kWords, 50);
  row.insert(row.begin(), {2, 1});
  row.push_back(3);
  write_rows("a.h5", "tokens", {row, row});
  record_bert_tokenizer("a.h5");
  const auto dataset = open_texts(texts_in("a.h5", "{}", kWords + 5), kMaskedTexts);
  double chosen = 0;
  double masked = 0;
  double kept = 0;
  for (int64_t position = 0; position < kDraws; ++position) {
    const auto [inputs, targets] = text_sample(*dataset, 0, Draw{7, position});
    for (size_t index = 0; index < inputs.size(); ++index) {
      const int64_t token = index < row.size() ? row[index] : kEnded;
      if (targets[index] == kNoTarget) {
        ASSERT_EQ(inputs[index], token);
        continue;
      }
      ASSERT_TRUE(token == 50 && targets[index] == 50 && inputs[index] >= 0 && inputs[index] < 100);
      ++chosen;
      masked += inputs[index] == 4 ? 1 : 0;
      kept += inputs[index] == 50 ? 1 : 0;
    }
  }
  // Four standard deviations. One random token in 100 is the mask or the original.
  EXPECT_NEAR(chosen / (kWords * kDraws), 0.15, 0.0072);
  EXPECT_NEAR(masked / chosen, 0.801, 0.021);
  EXPECT_NEAR(kept / chosen, 0.101, 0.016);

  const auto inputs = [&](int64_t sample, std::optional<Draw> draw) {
    return text_sample(*dataset, sample, draw).inputs;
  };
  EXPECT_EQ(inputs(0, Draw{7, 1}), inputs(1, Draw{7, 1}));
  EXPECT_NE(inputs(0, Draw{7, 1}), inputs(0, Draw{8, 1}));
  EXPECT_NE(inputs(0, Draw{7, 1}), inputs(0, Draw{7, (int64_t{1} << 32) + 1}));
  EXPECT_EQ(inputs(1, std::nullopt), inputs(1, std::nullopt));
  EXPECT_NE(inputs(1, std::nullopt), inputs(0, std::nullopt));
}

// The rule as docs/reference/sampling.md states it. Runs that were begun before a change would resume with
// other masks.
TEST_F(TextDatasetTest, MaskingIsALastingFormat) {
  write_array("a.h5", {.values = count_up(90, 10)});
  const auto dataset =
      open_texts(texts_in("a.h5", R"({"mask_probability": 0.75, "mask_token": 9, "special_tokens": []})", 45),
                 kMaskedTexts);
  for (const bool is_drawn : {true, false}) {
    const Sample sample = text_sample(*dataset, 1, is_drawn ? std::optional(Draw{3, 5}) : std::nullopt);
    for (uint32_t index = 0; index < 45; ++index) {
      const Words4 random = is_drawn ? philox(0x4D41534B494E4721 ^ 3, {{index, 0, 5, 0}})
                                     : philox(0x4D41534B494E4721, {{index, 1, 1, 0}});
      const auto u = [&](int word) { return random.word[word] / 4294967296.0; };
      const int token = 55 + static_cast<int>(index);
      const int changed = u(1) < 0.8 ? 9 : u(1) < 0.9 ? static_cast<int>(u(2) * 100) : token;
      EXPECT_EQ(sample.inputs[index], u(0) < 0.75 ? changed : token);
      EXPECT_EQ(sample.targets[index], u(0) < 0.75 ? token : kNoTarget);
    }
  }
}

TEST_F(TextDatasetTest, MaskingOptionsMustFitTheFileAndTheTask) {
  write_array("a.h5", {.values = count_up(40), .shape = {2, 20}});
  const auto refused = [](const std::string& options, const std::string& part, const DataNeeds& needs) {
    return texts_fail(texts_in("a.h5", options), {part}, needs, Category::config);
  };
  EXPECT_TRUE(refused("{}", "data.mask_token", kMaskedTexts));
  EXPECT_TRUE(refused(R"({"mask_token": 100})", "only 100 tokens", kMaskedTexts));
  EXPECT_TRUE(refused(R"({"mask_probability": 0.2})", "only the masked_lm task", kLabelledTexts));
  EXPECT_TRUE(refused(R"({"pairs": "tokens"})", "only the embedding task", kLabelledTexts));
  EXPECT_TRUE(refused(R"({"pairs": "none"})", "second text", kPairedTexts));
  EXPECT_TRUE(refused(R"({"mask_token": 99})", "data.special_tokens is needed", kMaskedTexts));

  const auto dataset =
      open_texts(texts_in("a.h5", R"({"mask_token": 1, "special_tokens": [3, 0], "mask_probability": 1})"),
                 kMaskedTexts);
  const Tokens targets = text_sample(*dataset, 0).targets;
  EXPECT_EQ(Tokens(targets.begin(), targets.begin() + 5), (Tokens{kNoTarget, kNoTarget, 2, kNoTarget, 4}));

  const Settings data = Settings::from_json("{}", "data.json");
  TextOptions::read(data);
  EXPECT_EQ(data.to_json().find("mask"), std::string::npos);
}

TEST_F(TextDatasetTest, InputsThatAreMaskedAlreadyKeepTheirLabels) {
  write_rows("a.h5", "tokens", {{2, 4, 3}, count_up(20)});
  write_rows("a.h5", "hidden", {{-100, 50, -100}, Values(20, -1)});
  write_rows("a.h5", "copy", {{2, 4, 3}, count_up(20)});
  TextSource source = texts_in("a.h5", "{}", 20);
  source.targets = "hidden";
  Tokens targets(20, kNoTarget);
  targets[1] = 50;
  EXPECT_EQ(text_sample(*open_texts(source, kMaskedTexts), 0).targets, targets);
  EXPECT_TRUE(texts_fail(source, {"target -1", "/hidden, row 1, column 0"}, kMaskedTexts));
  source.targets = "copy";
  EXPECT_TRUE(texts_fail(source, {"/copy", "not masked"}, kMaskedTexts));
}

TEST_F(TextDatasetTest, SpecialTokensAreFoundHoweverTheyAreSaved) {
  const auto special = [](const std::map<std::string, std::string>& contents) {
    const SpecialTokens found = TokenizerFiles{contents}.special_tokens();
    return std::pair(found.mask.value_or(-1), found.all);
  };
  EXPECT_EQ(special({{"vocab.txt", "a\n[MASK]\n[unused0]\n[SEP]\n"}}), std::pair(1, Tokens{1, 3}));
  EXPECT_EQ(special({{"vocab.txt", "[MASK]\n<m>\n<x>\n"},
                     {"special_tokens_map.json",
                      R"({"mask_token": {"content": "<m>"}, "additional_special_tokens": ["<x>"]})"}}),
            std::pair(1, Tokens{1, 2}));
  EXPECT_EQ(special({{"tokenizer.json", R"({"model": {"vocab": {"a": 0}}, "added_tokens": [
                          {"id": 1, "content": "word", "special": false},
                          {"id": 2, "content": "<mask>", "special": true}]})"}}),
            std::pair(2, Tokens{2}));
  EXPECT_EQ(special(TokenizerFiles::of_bytes().contents), std::pair(-1, Tokens{}));
}

TEST_F(TextDatasetTest, PreparedSentencesNeedNoOptions) {
  write_text("a.csv", "text,mood\nab,sad\n\"c,d\",glad\n");
  write_text("b.csv", "text,mood\nab,sad\n");
  prepare_sentences({"a.csv"}, "a.h5", {}, {}, {.label = "mood"});
  prepare_sentences({"b.csv"}, "b.h5", {}, {}, {.label = "mood"});
  DataNeeds needs = kLabelledTexts;
  EXPECT_TRUE(texts_fail(texts_in("a.h5"), {"vocabulary of 256"}, needs));
  needs.vocabulary = 256;
  needs.classes = classes_in_files({"b.h5", "a.h5"}, "labels");
  const auto dataset = open_texts(texts_in("?.h5"), needs);
  EXPECT_EQ(needs.classes.list, (std::vector<std::string>{"glad", "sad"}));
  EXPECT_EQ(text_sample(*dataset, 0).inputs, (Tokens{'a', 'b', kEnded}));
  EXPECT_EQ(text_sample(*dataset, 0).targets, Tokens{1});
  EXPECT_EQ(text_sample(*dataset, 2).targets, Tokens{1});  // b.h5 calls it class 0
}

TextLines byte_lines(const std::string& text, int64_t max_length = 40, int64_t vocabulary = 256) {
  write_text("a.txt", text);
  return {"a.txt", *Tokenizer::open(TokenizerFiles::of_bytes()), max_length, vocabulary};
}

TEST_F(TextLinesTest, EveryLineIsInTheGroupOfItsLength) {
  const TextLines lines = byte_lines("\xEF\xBB\xBFxy\r\n" + std::string(17, 'a') + "\n\n" +
                                     std::string(41, 'b') + "\r" + std::string(16, 'c') + "\n");
  EXPECT_EQ(lines.size(), 5);
  EXPECT_EQ(lines.truncated(), 1);
  const std::vector<TextLines::Group> groups = lines.groups();
  ASSERT_EQ(groups.size(), 3);
  EXPECT_EQ(groups[0].lines, (Values{0, 2, 4}));
  EXPECT_EQ(groups[1].lines, Values{1});
  EXPECT_EQ(groups[1].texts->format(), (SampleFormat{{DType::i32, {1, 17}}, {DType::i32, {0}}}));
  EXPECT_EQ(text_sample(*groups[2].texts, 0).inputs, Tokens(40, 'b'));
  const auto padded = [](Tokens ids) {
    ids.resize(16, kEnded);
    return ids;
  };
  EXPECT_EQ(text_sample(*groups[0].texts, 0).inputs, padded({'x', 'y'}));
  EXPECT_EQ(text_sample(*groups[0].texts, 1).inputs, padded({0}));
  EXPECT_EQ(byte_lines("a\nb").size(), 2);
  EXPECT_EQ(byte_lines(std::string(3000, '\n')).groups().front().lines, count_up(3000));
}

TEST_F(TextLinesTest, BadFilesAreRefused) {
  EXPECT_TRUE(fails(Category::data, {"a.txt is empty"}, [] { byte_lines("\xEF\xBB\xBF"); }));
  EXPECT_TRUE(fails(Category::data, {"a.txt, line 2", "not UTF-8"}, [] { byte_lines("a\ncaf\xE9\n"); }));
  EXPECT_TRUE(fails(Category::data, {"line 2", "token 122"}, [] { byte_lines("a\nz", 40, 100); }));
  EXPECT_TRUE(fails(Category::config, {"no room"}, [] { byte_lines("a", 0); }));
  EXPECT_TRUE(
      fails(Category::data, {"line 1", "16 MiB"}, [] { byte_lines(std::string((1 << 24) + 1, 'a')); }));
}

}  // namespace
}  // namespace lockstep
