#include <lockstep/core/base/error.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/data/tokenizer/tokenizer.h>

namespace lockstep {
namespace {

class ByteTokenizer final : public Tokenizer {
 public:
  std::vector<std::vector<int32_t>> encode_bare(std::span<const std::string> texts) override {
    std::vector<std::vector<int32_t>> encoded;
    encoded.reserve(texts.size());
    for (const std::string& text : texts) {
      const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
      encoded.emplace_back(bytes, bytes + text.size());
    }
    return encoded;
  }

  std::vector<EncodedText> encode_texts(const TextBatch& batch, std::optional<int64_t> max_length) override {
    if (!batch.seconds.empty())
      fail(Category::config, "the byte tokenizer has no token to part two segments");
    std::vector<EncodedText> encoded;
    encoded.reserve(batch.texts.size());
    for (std::vector<int32_t>& ids : encode_bare(batch.texts)) {
      const bool is_truncated = max_length && std::ssize(ids) > *max_length;
      if (is_truncated) ids.resize(*max_length);
      encoded.push_back({.ids = std::move(ids), .is_truncated = is_truncated});
    }
    return encoded;
  }

  std::vector<EncodedChat> encode_chats(std::span<const std::string>) override { refuse_chat(); }
  std::vector<EncodedChat> encode_preferences(std::span<const std::string>) override {
    fail(Category::config, "the byte tokenizer has no token to end an answer\nGive --tokenizer a model.");
  }
  std::vector<int32_t> encode_chat_prompt(std::string_view) override { refuse_chat(); }

  std::string decode(std::span<const int32_t> ids) override {
    std::string bytes;
    for (const int32_t id : ids) bytes += id >= 0 && id < vocabulary() ? static_cast<char>(id) : '\xFF';
    return repaired_utf8(bytes);
  }

  TextFrame frame() const override { return {}; }
  std::optional<int32_t> end_of_text() const override { return std::nullopt; }
  std::string chat_template() const override { return {}; }
  int64_t vocabulary() const override { return 256; }
  std::string definition() override { return TokenizerFiles::of_bytes().contents.at("tokenizer.json"); }

 private:
  [[noreturn]] static void refuse_chat() {
    fail(Category::config, "the byte tokenizer has no chat template");
  }
};

}  // namespace

void TextBatch::add(std::string text) {
  bytes += text.size();
  texts.push_back(std::move(text));
}

void TextBatch::add(std::string text, std::string second) {
  add(std::move(text));
  bytes += second.size();
  seconds.push_back(std::move(second));
}

Tokenizer::Starting Tokenizer::start(const TokenizerFiles& files) {
  if (files.empty()) fail(Category::data, "there is no tokenizer, such as a tokenizer.json, to load");
  if (!files.is_bytes()) return start_python_tokenizer(files);
  return std::async(std::launch::deferred,
                    []() -> std::unique_ptr<Tokenizer> { return std::make_unique<ByteTokenizer>(); });
}

std::vector<int32_t> Tokenizer::encode(std::string_view text) {
  auto [ids, after] = frame();
  const std::string texts(text);
  const std::vector<int32_t> bare = std::move(encode_bare({&texts, 1}).front());
  ids.insert(ids.end(), bare.begin(), bare.end());
  ids.insert(ids.end(), after.begin(), after.end());
  return ids;
}

void Tokenizer::check_max_length(int64_t max_length, bool has_two_segments) {
  const TextBatch empty{.texts = {""}, .seconds = std::vector<std::string>(has_two_segments ? 1 : 0)};
  const int64_t special = std::ssize(encode_texts(empty, std::nullopt).front().ids);
  if (max_length > special) return;
  fail(Category::config, "a maximum length of {} leaves no room for text beside {} special tokens",
       max_length, special);
}

}  // namespace lockstep
