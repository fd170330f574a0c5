#include <algorithm>
#include <mutex>

#include <nlohmann/json.hpp>
#include <tokenizer_child.h>

#include <lockstep/core/base/error.h>
#include <lockstep/data/files/hasher.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/data/tokenizer/python_child.h>
#include <lockstep/data/tokenizer/tokenizer.h>

namespace lockstep {
namespace {

/// What the child has answered: see tokenizer_child.py.
struct TokenizerReply {
  template <class T = int32_t>
  std::vector<T> array(const nlohmann::json& place) const {
    const auto [first, count] = place.get<std::pair<size_t, size_t>>();
    expect(first <= words.size() && count <= words.size() - first, "an array lies within its reply");
    const std::span part = std::span(words).subspan(first, count);
    return {part.begin(), part.end()};
  }

  nlohmann::json result;
  std::vector<int32_t> words;
};

class PythonTokenizer final : public Tokenizer {
 public:
  explicit PythonTokenizer(const TokenizerFiles& files) : child_(kTokenizerChildModules) {
    nlohmann::json sizes = nlohmann::json::object();
    for (const auto& [name, bytes] : files.contents) {
      expect(TokenizerFiles::is_known_name(name), "a tokenizer has only files of known names");
      sizes[name] = bytes.size();
    }
    Hasher modules;
    for (const PythonModule& module : kTokenizerChildModules) modules.add(module.source);
    child_.send(nlohmann::json{{"files", sizes},
                               {"modules", modules.hex()},
                               {"model_type", repaired_utf8(files.model_type)}}
                    .dump() +
                '\n');
    for (const auto& [name, bytes] : files.contents) child_.send(bytes);
    child_.send("[\"describe\"]\n");
  }

  void wait_until_loaded() {
    const nlohmann::json facts = receive("load the tokenizer").result;
    facts.at("before").get_to(frame_.before);
    facts.at("after").get_to(frame_.after);
    facts.at("vocabulary").get_to(vocabulary_);
    facts.at("chat_template").get_to(chat_template_);
    if (!facts.at("end_of_text").is_null()) end_of_text_ = facts.at("end_of_text").get<int32_t>();
  }

  std::vector<std::vector<int32_t>> encode_bare(std::span<const std::string> texts) override {
    if (texts.empty()) return {};
    for (const std::string& text : texts) require_utf8(text);
    const TokenizerReply reply = call("encode the text", nlohmann::json::array({"encode", texts}));
    std::vector<std::vector<int32_t>> encoded;
    encoded.reserve(texts.size());
    for (const nlohmann::json& ids : reply.result) encoded.push_back(reply.array(ids));
    return encoded;
  }

  std::vector<EncodedText> encode_texts(const TextBatch& batch, std::optional<int64_t> max_length) override {
    if (batch.texts.empty()) return {};
    for (const std::string& text : batch.texts) require_utf8(text);
    for (const std::string& text : batch.seconds) require_utf8(text);
    const nlohmann::json limit = max_length ? nlohmann::json(*max_length) : nlohmann::json();
    std::vector<EncodedText> encoded;
    encoded.reserve(batch.texts.size());
    const TokenizerReply reply =
        call("encode the texts", nlohmann::json::array({"texts", batch.texts, batch.seconds, limit}));
    for (const nlohmann::json& text : reply.result)
      encoded.push_back({reply.array(text.at(0)), reply.array<uint8_t>(text.at(1)), text.at(2)});
    return encoded;
  }

  std::vector<EncodedChat> encode_chats(std::span<const std::string> chats) override {
    return chats_in(call("encode the chats", nlohmann::json::array({"chats", chats})));
  }

  std::vector<EncodedChat> encode_preferences(std::span<const std::string> pairs) override {
    return chats_in(call("encode the pairs", nlohmann::json::array({"preferences", pairs})));
  }

  std::vector<int32_t> encode_chat_prompt(std::string_view chat) override {
    if (!has_chat_template()) fail(Category::config, "the tokenizer has no chat template");
    require_utf8(chat);
    return call("apply the chat template", nlohmann::json::array({"prompt", chat})).result;
  }

  std::string decode(std::span<const int32_t> ids) override {
    return call("decode the tokens", nlohmann::json::array({"decode", ids})).result;
  }

  TextFrame frame() const override { return frame_; }
  std::optional<int32_t> end_of_text() const override { return end_of_text_; }
  std::string chat_template() const override { return chat_template_; }
  int64_t vocabulary() const override { return vocabulary_; }
  std::string definition() override {
    return call("describe the tokenizer", nlohmann::json::array({"definition"})).result;
  }

 private:
  static std::vector<EncodedChat> chats_in(const TokenizerReply& reply) {
    std::vector<EncodedChat> encoded;
    encoded.reserve(reply.result.size());
    for (const nlohmann::json& chat : reply.result) {
      EncodedChat& result = encoded.emplace_back();
      result.problem = terminal_safe_lines(chat.value("problem", ""));
      result.why_no_rows = chat.value("useless", "");
      if (!chat.contains("rows")) continue;
      for (const nlohmann::json& row : chat.at("rows"))
        result.rows.push_back({reply.array(row.at("ids")), reply.array<uint8_t>(row.at("mask"))});
      chat.at("ends").get_to(result.ends_of_turns);
    }
    return encoded;
  }

  static void require_utf8(std::string_view text) {
    const size_t valid = valid_utf8_bytes(text);
    if (valid == text.size()) return;
    fail(Category::data, "the text is not UTF-8 from {} on", quoted_excerpt(text.substr(valid)));
  }

  TokenizerReply call(std::string_view purpose, const nlohmann::json& request) {
    const std::string line = request.dump() + '\n';
    const std::scoped_lock lock(mutex_);
    child_.send(line);
    return receive(purpose);
  }

  TokenizerReply receive(std::string_view purpose) {
    const std::string line = child_.receive_line();
    nlohmann::json reply = nlohmann::json::parse(line, nullptr, false);
    if (reply.contains("result")) {
      std::vector<int32_t> words(reply.at("words").get<size_t>());
      const std::span bytes = std::as_writable_bytes(std::span(words));
      std::ranges::copy(child_.receive(bytes.size()), reinterpret_cast<char*>(bytes.data()));
      return {std::move(reply["result"]), std::move(words)};
    }
    if (reply.contains("missing")) child_.refuse_missing(purpose, reply["missing"].get<std::string>());
    fail(Category::data, "transformers cannot {}: {}", purpose,
         reply.contains("error") ? terminal_safe_lines(reply["error"].get<std::string>())
                                 : quoted_excerpt(line));
  }

  std::mutex mutex_;
  PythonChild child_;
  TextFrame frame_;
  std::optional<int32_t> end_of_text_;
  int64_t vocabulary_ = 0;
  std::string chat_template_;
};

}  // namespace

Tokenizer::Starting start_python_tokenizer(const TokenizerFiles& files) {
  return std::async(std::launch::deferred, [tokenizer = std::make_unique<PythonTokenizer>(files)]() mutable {
    tokenizer->wait_until_loaded();
    return std::unique_ptr<Tokenizer>(std::move(tokenizer));
  });
}

}  // namespace lockstep
