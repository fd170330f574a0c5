#include <nlohmann/json.hpp>

#include <lockstep/data/datasets/tokens/text_lines.h>
#include <lockstep/data/prepare/prepare.h>
#include <lockstep/data/readers/json_records.h>
#include <lockstep/data/readers/line_reader.h>
#include <lockstep/data/tokenizer/long_text.h>

#include "support.h"

namespace lockstep {
namespace {

using TextInputTest = InTemporaryFolder;

/// The byte tokenizer, which also counts the bytes that it is given. Bare texts lose their spaces, as with
/// BERT.
class CountingTokenizer final : public Tokenizer {
 public:
  std::vector<std::vector<int32_t>> encode_bare(std::span<const std::string> texts) override {
    for (const std::string& text : texts) bytes += text.size();
    std::vector<Tokens> encoded = inner_->encode_bare(texts);
    for (Tokens& ids : encoded) std::erase(ids, ' ');
    return encoded;
  }

  std::vector<EncodedText> encode_texts(const TextBatch& batch, std::optional<int64_t> max_length) override {
    for (const std::string& text : batch.texts) bytes += text.size();
    return inner_->encode_texts(batch, max_length);
  }

  std::vector<EncodedChat> encode_chats(std::span<const std::string> chats) override {
    return inner_->encode_chats(chats);
  }
  std::vector<EncodedChat> encode_preferences(std::span<const std::string> pairs) override {
    return inner_->encode_preferences(pairs);
  }
  std::vector<int32_t> encode_chat_prompt(std::string_view text) override {
    return inner_->encode_chat_prompt(text);
  }
  std::string definition() override { return inner_->definition(); }
  std::string decode(std::span<const int32_t> ids) override { return inner_->decode(ids); }
  TextFrame frame() const override { return {}; }
  std::optional<int32_t> end_of_text() const override { return std::nullopt; }
  std::string chat_template() const override { return ""; }
  int64_t vocabulary() const override { return 256; }

  size_t bytes = 0;

 private:
  std::unique_ptr<Tokenizer> inner_ = Tokenizer::open(TokenizerFiles::of_bytes());
};

TEST_F(TextInputTest, WhatIsNoUtf8TextIsRefusedByTheByteTokenizerToo) {
  using namespace std::string_literals;
  for (const auto& [content, cause] : std::vector<std::pair<std::string, std::string>>{
           {"\xFF\xFEH\0i\0"s, "UTF-16"},
           {"H\0i\0"s, "UTF-16"},
           {"%PDF-1.7\n1 0 obj", "PDF"},
           {"\x05\0\x11\x01"s, "token ids"},
           {"\x50\xC4\x11\x01", "not UTF-8"},
           {"ok\ncaf\xE9", "line 2"},
           {std::string(InputStream::kPieceBytes, 'a') + "\0\0"s, "zero bytes"},
           {"{\\rtf1\\ansi Hi}", "RTF"},
           {"\xD0\xCF\x11\xE0\xA1", "Office"},
           {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"}}) {
    write_text("a.txt", content);
    EXPECT_TRUE(fails(Category::data, {"a.txt", cause}, [] { prepare_text({"a.txt"}, "a.h5"); }));
  }
  write_text("a.txt", "\xEF\xBB\xBFHi");
  EXPECT_EQ(prepare_text({"a.txt"}, "a.h5").train.count, 2);
}

TEST_F(TextInputTest, JoinedFilesOfLinesOrRecordsLoseTheirByteOrderMarks) {
  const std::string record = "\xEF\xBB\xBF{\"text\": \"abc\"}\r\n";
  write_text("a.jsonl", record + record);
  EXPECT_EQ(prepare_text({"a.jsonl"}, "a.h5").train.count, 6);
  EXPECT_EQ(prepare_sentences({"a.jsonl"}, "b.h5", {}, {}, {}).train.count, 2);
  InputStream input("a.jsonl");
  LineReader lines(input);
  for (std::string line; lines.next(line);) EXPECT_EQ(line, R"({"text": "abc"})");
}

TEST(JsonParser, GivesWhatTheLibraryGives) {
  for (
      const char* text :
      {R"({"z": [1, -2, 3.5, [], {}, [{"b": null, "a": true}]], "": {"z": "\u00e9"}, "a": 18446744073709551615})",
       "{}"})
    EXPECT_EQ(parse_record(text).dump(), JsonRecord::parse(text).dump());
}

TEST(JsonParser, RefusesAKeyWhoseFirstValueWouldBeLost) {
  EXPECT_TRUE(fails(Category::data, {"\"text\" twice"},
                    [] { parse_record(R"({"a": {"text": 1, "b": 2, "text": 3}})"); }));
}

// To compare each key with all before it would take 10^11 steps.
TEST(JsonParser, TakesAnObjectOfVeryManyKeys) {
  constexpr int kKeys = 500'000;
  std::string text = "{";
  for (int key = kKeys; key-- > 0;) text += fmt::format("\"{}\":0{}", key, key > 0 ? ',' : '}');
  const JsonRecord record = parse_record(text);
  EXPECT_EQ(record.size(), kKeys);
  EXPECT_EQ(record.begin().key(), "499999");
}

TEST_F(TextInputTest, OnlyTheEndsOfAHugeTextAreEncoded) {
  const std::string text = "b" + std::string(11'000'000, 'a');
  CountingTokenizer tokenizer;
  EXPECT_TRUE(is_far_longer_than(512, text, tokenizer));
  EXPECT_FALSE(is_far_longer_than(std::ssize(text), text, tokenizer));
  write_text("a.txt", text);
  const TextLines lines("a.txt", tokenizer, 3, 256);
  Tokens ids(3);
  lines.all().texts->read_words(0, ids, {}, std::nullopt);
  EXPECT_EQ(ids, (Tokens{'b', 'a', 'a'}));
  EXPECT_EQ(lines.truncated(), 1);
  EXPECT_LT(tokenizer.bytes, 100'000);
}

TEST(LongText, AStretchWithNoPlaceToJoinIsNotEncodedAgainForEachPiece) {
  CountingTokenizer tokenizer;
  LongText text(tokenizer, "a.txt");
  const std::string spaces(40, ' ');
  for (int piece = 0; piece < 200; ++piece) EXPECT_EQ(text.append(spaces), Tokens{});
  EXPECT_EQ(text.finish("a"), Tokens{'a'});
  EXPECT_LT(tokenizer.bytes, spaces.size() * 200 * 4);
}

TEST_F(TextInputTest, TooManyLinesAreRefusedBeforeAnyIsEncoded) {
  write_text("a.txt", "a" + std::string(TextLines::kMaxLines + 1, '\n'));
  CountingTokenizer tokenizer;
  EXPECT_TRUE(fails(Category::data, {"more than 16777216 lines", "split -l"},
                    [&] { TextLines("a.txt", tokenizer, 8, 256); }));
  EXPECT_EQ(tokenizer.bytes, 0);
}

}  // namespace
}  // namespace lockstep
