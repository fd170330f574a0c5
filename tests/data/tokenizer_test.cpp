#include <lockstep/data/inspect/describe_file.h>
#include <lockstep/data/prepare/prepare.h>
#include <lockstep/data/tokenizer/tokenizer.h>

#include "support.h"

namespace lockstep {
namespace {

using TokenizerTest = InTemporaryFolder;
using DescribeFileTest = InTemporaryFolder;

// The fixtures stand for files that users keep: never make them again. Their tokenizer has the words
// <s>, </s>, user, assistant, hi, there and you as ids 0 to 6. It starts a text with <s>, and its template is
// "<s>" and then "ROLE CONTENT </s>" for each message.
constexpr const char* kTextFixture = LOCKSTEP_DATA_FIXTURES "/prepared-text.h5";  // "hi there", "you"
constexpr const char* kChatFixture =
    LOCKSTEP_DATA_FIXTURES "/prepared-chat.h5";  // "hi", answered by "hi you"
constexpr const char* kTableFixture =
    LOCKSTEP_DATA_FIXTURES "/prepared-table.h5";  // 1.5,2,rose and -3,4,iris

testing::AssertionResult has_all_of(const std::string& text, std::initializer_list<std::string> parts) {
  for (const std::string& part : parts) {
    if (text.find(part) == std::string::npos)
      return testing::AssertionFailure() << part << " is not in\n" << text;
  }
  return testing::AssertionSuccess();
}

TEST_F(TokenizerTest, BytesSurviveAFolderAndDecodeAsPythonDoes) {
  TokenizerFiles::of_bytes().write_to("model");
  write_text("model/config.json", R"({"model_type": "gpt2"})");
  const TokenizerFiles files = TokenizerFiles::of_folder("model");
  EXPECT_TRUE(files.is_bytes());
  EXPECT_EQ(files.identity(), "bytes");

  const auto tokenizer = Tokenizer::open(files);
  EXPECT_EQ(tokenizer->encode("aé"), (Tokens{'a', 0xC3, 0xA9}));
  EXPECT_EQ(tokenizer->decode(Tokens{0xC3, 0xA9, 0xE2, 0x82, 'a', 0xED, 0xA0, 256}),
            "é\uFFFDa\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(tokenizer->end_of_text(), std::nullopt);
  EXPECT_TRUE(fails(Category::config, {"no chat template"}, [&] { tokenizer->encode_chat_prompt("a"); }));
}

TEST_F(TokenizerTest, TheIdentityIsThatOfTheIdsHoweverTheyAreSaved) {
  using Contents = std::map<std::string, std::string>;
  const auto identity_of = [](const Contents& contents) { return TokenizerFiles{contents}.identity(); };
  const std::string identity = identity_of({{"vocab.json", R"({"a": 0, "b": 1, "<s>": 2})"}});
  for (const Contents& contents : std::vector<Contents>{
           {{"tokenizer.json",
             R"({"model": {"vocab": {"b": 1, "a": 0}}, "added_tokens": [{"id": 2, "content": "<s>"}]})"}},
           {{"tokenizer.json", R"({"model": {"vocab": [["a", -1.0], ["b", -2.0], ["<s>", 0]]}})"}},
           {{"vocab.txt", "a\r\nb\r\n"}, {"added_tokens.json", R"({"<s>": 2})"}},
           {{"tokenizer.model", "\n\3\n\1a\n\5\n\1b\30\1\22\1x"},
            {"tokenizer_config.json", R"({"added_tokens_decoder": {"2": {"content": "<s>"}}})"}}}) {
    EXPECT_EQ(identity_of(contents), identity) << contents.begin()->second;
  }
  EXPECT_NE(identity_of({{"vocab.json", R"({"a": 1, "b": 0, "<s>": 2})"}}), identity);
  EXPECT_EQ(identity_of({}), "");
  EXPECT_TRUE(fails(Category::data, {"tokenizer.json"}, [&] { identity_of({{"tokenizer.json", "{"}}); }));
}

TEST_F(TokenizerTest, AnOlderFolderGetsTheClassThatItsModelImplies) {
  write_text("config.json", R"({"model_type": "gpt2"})");
  EXPECT_TRUE(TokenizerFiles::of_folder(".").empty());
  write_text("tokenizer_config.json", R"({"model_max_length": 1024})");
  EXPECT_EQ(TokenizerFiles::of_folder(".").contents.at("tokenizer_config.json"),
            R"({"tokenizer_class": "GPT2Tokenizer", "model_max_length": 1024})");
}

TEST_F(TokenizerTest, APreparedFileGivesOnlyItsOwnFilesOfKnownNames) {
  std::filesystem::copy_file(kTextFixture, "a.h5");
  write_array("a.h5", {.name = "tokenizer/config.json", .values = {'{'}, .type = H5T_STD_U8LE});
  write_array("a.h5", {.name = "other", .values = {1}});
  const TokenizerFiles files = TokenizerFiles::of_prepared_file("a.h5", "tokens");
  files.write_to("model");
  EXPECT_EQ(files_in("model"),
            (std::vector<std::string>{"chat_template.jinja", "tokenizer.json", "tokenizer_config.json"}));
  EXPECT_TRUE(
      has_all_of(describe_data_file("a.h5", {.dataset = "other"}), {"tokenizer: " + files.identity()}));
  EXPECT_TRUE(TokenizerFiles::of_prepared_file("a.h5", "other").empty());
  EXPECT_TRUE(TokenizerFiles::of_prepared_file(LOCKSTEP_DATA_FIXTURES "/version-1.h5", "tokens").is_bytes());

  const auto outside = [](hid_t creation) { H5Pset_external(creation, "private", 0, 1); };
  write_array("a.h5",
              {.name = "tokenizer/merges.txt", .values = {'a'}, .type = H5T_STD_U8LE, .configure = outside});
  EXPECT_TRUE(fails(Category::data, {"merges.txt", "not stored in the file"},
                    [] { TokenizerFiles::of_prepared_file("a.h5", "tokens"); }));
}

TEST_F(TokenizerTest, AnEmbeddedTokenizerEncodesAndDecodes) {
  std::unique_ptr<Tokenizer> tokenizer;
  try {
    tokenizer = Tokenizer::open(TokenizerFiles::of_prepared_file(kChatFixture, "tokens"));
  } catch (const Error& error) {
    if (!has_all_of(error.message, {"pip install"})) throw;
    GTEST_SKIP() << error.message;
  }
  EXPECT_EQ(tokenizer->encode("hi there"), (Tokens{0, 4, 5}));
  const char* chat = R"({"messages": [{"role": "user", "content": "hi"}]})";
  EXPECT_EQ(tokenizer->encode_chat_prompt(chat), (Tokens{0, 2, 4, 1, 3}));
  EXPECT_EQ(tokenizer->decode(Tokens{0, 4, 1, 99, 6}), "<s> hi </s>\uFFFDyou");
  EXPECT_EQ(tokenizer->end_of_text(), 1);
  EXPECT_TRUE(fails(Category::data, {"not UTF-8"}, [&] { tokenizer->encode("\xFF"); }));
  EXPECT_TRUE(has_all_of(describe_data_file(kChatFixture), {"<s> user hi </s> assistant⟦ hi you </s>⟧"}));
}

TEST_F(DescribeFileTest, ShowsEachKindOfPreparedFile) {
  EXPECT_TRUE(has_all_of(
      describe_data_file(kTextFixture, {.tokenizer = "bytes"}),
      {"/tokens: uint8 [7], contiguous, 7 bytes", "end_of_text: 1", "vocabulary: 7", "/tokenizer: group",
       R"(\u0000⟦\u0004\u0005\u0001\u0000\u0006\u0001⟧)", "another tokenizer"}));
  EXPECT_TRUE(has_all_of(
      describe_data_file(kChatFixture, {.tokenizer = "bytes"}),
      {"/loss_mask: variable-length uint8 [1]", "longest_row: 8", R"(\u0003⟦\u0004\u0006\u0001⟧)"}));
  EXPECT_TRUE(
      has_all_of(describe_data_file(kTableFixture, {.sample = 1}),
                 {"/inputs: float32 [2, 2]", "/labels: int64 [2]", "classes: iris, rose", "\n  -3 4"}));
}

TEST_F(DescribeFileTest, MarksTheLossOfASampleOfAStream) {
  write_array("a.h5", {.values = count_up(10, 'a'), .type = H5T_STD_I16BE, .chunk = {4}, .configure = gzip});
  write_array("a.h5", {.name = "keep", .values = {1, 1, 1, 1, 1, 1, 0, 1, 1, 1}});
  InspectOptions options{.mask = "keep", .sample = 1, .seq_len = 4};
  EXPECT_TRUE(has_all_of(describe_data_file("a.h5", options),
                         {"big-endian int16 [10], chunks of [4]", "gzip", "101 ⟦102⟧ 103 ⟦104 105⟧"}));
  options.tokenizer = "bytes";
  EXPECT_TRUE(has_all_of(describe_data_file("a.h5", options), {"Sample 1 of 2", "e⟦f⟧g⟦hi⟧"}));
  options.sample = 2;
  EXPECT_TRUE(fails(Category::config, {"no sample 2"}, [&] { describe_data_file("a.h5", options); }));
  EXPECT_TRUE(
      fails(Category::data, {"/keep, /tokens"}, [] { describe_data_file("a.h5", {.dataset = "ids"}); }));
}

TEST_F(DescribeFileTest, NothingInAFileSteersTheTerminal) {
  write_text("a.txt", "a\x1B[2J\r\xC2\x9B\xE2\x80\xAE⟧");
  prepare_text({"a.txt"}, "a.h5");
  write_array("a.h5", {.name = "\x1B[H\n", .shape = {3}});
  const std::string text = describe_data_file("a.h5");
  EXPECT_TRUE(
      has_all_of(text, {"a⟦\\u001b[2J\\r\\u009b\\u202e\\u27e7⟧", "/\\u001b[H\\n: ", "never written"}));
  EXPECT_EQ(text.find_first_of("\x1B\r"), std::string::npos);
}

}  // namespace
}  // namespace lockstep
