#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/data/tokenizer/tokenizer.h>
#include <lockstep/experiment/gguf/gguf_architecture.h>
#include <lockstep/experiment/gguf/gguf_tokenizer.h>
#include <lockstep/experiment/gguf/gguf_vocabulary.h>

namespace lockstep {
namespace {

using nlohmann::json;

// llama.cpp stops at these whether or not the file names them.
constexpr std::array<std::string_view, 7> kAlwaysEnds{
    "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>"};

// In a file that is named after Phi-3, llama.cpp drops the whitespace after every added token but these.
constexpr std::array<std::string_view, 3> kUnstrippedInPhi3{"<unk>", "<s>", "<|endoftext|>"};

template <class Names>
bool is_among(const Names& names, std::string_view token) {
  return std::ranges::find(names, token) != names.end();
}

/// What a file can say about the whitespace around added tokens.
struct GgufSpacing {
  bool strips_like_phi3 = false;
  bool adds_space = false;  ///< At the start, and after each added token.
};

class GgufTokenizer {
 public:
  GgufTokenizer(const TokenizerFiles& files, int64_t embeddings, GgufKeys& keys)
      : tokenizer_(Tokenizer::open(files)),
        definition_(json::parse(tokenizer_->definition())),
        vocabulary_(definition_, embeddings),
        chat_(definition_.value("sample_chat", "")),
        keys_(keys),
        warnings_(vocabulary_.warnings) {
    for (int32_t id = 0; id < embeddings; ++id) {
      if (vocabulary_.is_added(id)) added_.emplace_back(vocabulary_.tokens[id]);
    }
    std::ranges::stable_sort(added_, std::greater(), &std::string_view::size);
  }

  std::vector<std::string> add(const Settings& generation) && {
    vocabulary_.add_to(keys_);
    add_spacing();
    add_frame();
    add_ends(generation.find<std::vector<int64_t>>("eos_token_id").value_or(std::vector<int64_t>()));
    if (const auto id = token_for("unk")) keys_.add_count("tokenizer.ggml.unknown_token_id", *id);
    if (const auto id = token_for("pad")) keys_.add_count("tokenizer.ggml.padding_token_id", *id);
    if (tokenizer_->has_chat_template()) add_templates();
    return std::move(warnings_);
  }

 private:
  bool has_embedding(int64_t id) const { return id >= 0 && id < std::ssize(vocabulary_.tokens); }

  std::optional<int32_t> token_for(const char* role) const {
    const json id = definition_.value(json::json_pointer("/roles") / role, json());
    return id.is_null() || !has_embedding(id) ? std::nullopt : std::optional(id.get<int32_t>());
  }

  std::vector<int32_t> ids_of(const std::string& text) const {
    std::vector<int32_t> ids = tokenizer_->encode_bare({&text, 1}).front();
    if (const auto beyond = std::ranges::find_if_not(ids, [&](int32_t id) { return has_embedding(id); });
        beyond != ids.end())
      refuse_gguf(fmt::format("its chat template has the token {}, which is beyond its vocab_size", *beyond));
    return ids;
  }

  /// The text with the whitespace that the tokenizer adds or drops.
  std::string as_we_read(const std::string& text) const {
    const std::vector<int32_t> ids = ids_of(text);
    return vocabulary_.is_byte_level() ? tokenizer_->decode(ids) : vocabulary_.spelling_of(ids);
  }

  std::string as_llama_cpp_reads(std::string_view text, GgufSpacing spacing) const {
    std::string read;
    bool is_start = true;
    while (!text.empty()) {
      const auto token = std::ranges::find_if(added_, [&](auto added) { return text.starts_with(added); });
      const bool is_added = token != added_.end();
      if (is_start && !is_added && spacing.adds_space) read += ' ';
      is_start = is_added;
      const size_t length = is_added ? token->size() : 1;
      read += text.substr(0, length);
      text.remove_prefix(length);
      if (is_added && spacing.strips_like_phi3 && !is_among(kUnstrippedInPhi3, *token))
        text.remove_prefix(std::min(text.find_first_not_of(" \t\n\v\f\r"), text.size()));
    }
    return read;
  }

  bool has_token_with(const char* flag) const {
    return std::ranges::any_of(definition_.at("added_tokens"),
                               [&](const json& token) { return token.at(flag) == true; });
  }

  std::vector<GgufSpacing> possible_spacings() const {
    const auto has = [&](std::string_view token) { return vocabulary_.find(token).has_value(); };
    std::vector<GgufSpacing> spacings;
    for (const bool strips : {true, false}) {
      // llama.cpp fails to load such a file without these tokens.
      if (strips && !(has_token_with("rstrip") && has("</s>") && std::ranges::all_of(kUnstrippedInPhi3, has)))
        continue;
      spacings.push_back({strips, false});
      if (!vocabulary_.is_byte_level()) spacings.push_back({strips, true});
    }
    return spacings;
  }

  // One setting serves chats and plain prompts. If they need different ones, chats come first.
  void add_spacing() {
    const auto that_suit = [&](const std::string& text, std::vector<GgufSpacing> spacings) {
      const std::string ours = as_we_read(text);
      std::erase_if(spacings, [&](GgufSpacing spacing) { return as_llama_cpp_reads(text, spacing) != ours; });
      return spacings;
    };
    const std::vector<GgufSpacing> for_chats = that_suit(chat_, possible_spacings());
    const std::vector<GgufSpacing> for_both = that_suit("Two words", for_chats);
    if (for_chats.empty())
      refuse_gguf(
          "llama.cpp would put other whitespace than its tokenizer around the special tokens of a chat");
    if (for_both.empty() && chat_.empty())
      refuse_gguf("its tokenizer changes a text in a way that llama.cpp does not");
    if (for_both.empty()) {
      warnings_.emplace_back(
          "llama.cpp cannot put a space before plain prompts alone, as this tokenizer does\n"
          "Chats are right. Begin any other prompt with a space.");
    }
    const GgufSpacing spacing = (for_both.empty() ? for_chats : for_both).front();
    keys_.add_flag("tokenizer.ggml.add_space_prefix", spacing.adds_space);
    if (spacing.strips_like_phi3) keys_.add_text("general.name", "phi3");
    if (has_token_with("lstrip") || has_token_with("single_word") ||
        (has_token_with("rstrip") && !spacing.strips_like_phi3)) {
      warnings_.emplace_back(
          "llama.cpp ignores lstrip, rstrip and single_word on added tokens, so text beside one can get "
          "other ids");
    }
  }

  // llama.cpp puts the frame around chats too, whereas transformers leaves those to the template.
  void add_frame() {
    const auto [before, after] = tokenizer_->frame();
    const std::optional<int32_t> start = token_for("bos");
    if ((!before.empty() && before != std::vector{start.value_or(-1)}) ||
        (!after.empty() && after != std::vector{tokenizer_->end_of_text().value_or(-1)}))
      refuse_gguf("its tokenizer puts other tokens around a text than its bos_token and its eos_token");
    const bool adds_start = !before.empty() && (chat_.empty() || ids_of(chat_).front() == start);
    if (!before.empty() && !adds_start) {
      warnings_.push_back(
          fmt::format("the chat template does not begin with {0}, so llama.cpp will not add it\nBegin any "
                      "other prompt with {0}.",
                      vocabulary_.tokens[before.front()]));
    }
    if (start) keys_.add_count("tokenizer.ggml.bos_token_id", *start);
    keys_.add_flag("tokenizer.ggml.add_bos_token", adds_start);
    keys_.add_flag("tokenizer.ggml.add_eos_token", !after.empty() && chat_.empty());
  }

  void add_ends(const std::vector<int64_t>& generation_ends) {
    // A template's eos_token is the first. The ends of turns are the last that generation has.
    std::vector<int64_t> ends;
    const auto add_end = [&](int64_t id) {
      if (has_embedding(id) && std::ranges::find(ends, id) == ends.end()) ends.push_back(id);
    };
    add_end(tokenizer_->end_of_text().value_or(-1));
    std::for_each(generation_ends.rbegin(), generation_ends.rend(), add_end);
    // Given none, llama.cpp stops at an ordinary token. No UTF-8 has the byte 255.
    if (ends.empty()) add_end(vocabulary_.find(vocabulary_.is_byte_level() ? "ÿ" : "<0xFF>").value_or(-1));
    if (ends.empty()) refuse_gguf("it has no eos_token_id, and llama.cpp would stop at an ordinary token");

    constexpr std::array kEndKeys{"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                  "tokenizer.ggml.eom_token_id"};
    const auto needs_key = [&](int64_t id) { return !is_among(kAlwaysEnds, vocabulary_.tokens[id]); };
    const auto needed = std::stable_partition(ends.begin() + 1, ends.end(), needs_key) - ends.begin();
    if (needed > std::ssize(kEndKeys))
      refuse_gguf(fmt::format("it stops at {} tokens, and a file can name only {}", needed, kEndKeys.size()));
    for (size_t i = 0; i < std::min(ends.size(), kEndKeys.size()); ++i) keys_.add_count(kEndKeys[i], ends[i]);
  }

  void add_templates() {
    const std::string source = tokenizer_->chat_template();
    json by_name = json::parse(source, nullptr, /*allow_exceptions=*/false);
    if (!by_name.is_object()) by_name = {{"default", source}};
    std::vector<std::string> other_names;
    for (const auto& [name, value] : by_name.items()) {
      std::string text = value;
      // llama.cpp would take an ordinary token for one that the tokenizer lacks.
      if (!token_for("bos") && text.find("bos_token") != std::string::npos)
        text.insert(0, "{% set bos_token = '' %}\n");
      if (!tokenizer_->end_of_text() && text.find("eos_token") != std::string::npos)
        text.insert(0, "{% set eos_token = '' %}\n");
      keys_.add_text(name == "default" ? "tokenizer.chat_template" : "tokenizer.chat_template." + name, text);
      if (name != "default") other_names.push_back(name);
    }
    if (!other_names.empty()) keys_.add_list("tokenizer.chat_templates", other_names);
  }

  std::unique_ptr<Tokenizer> tokenizer_;
  json definition_;
  GgufVocabulary vocabulary_;
  std::string chat_;                     // empty without a template
  std::vector<std::string_view> added_;  // the longest first
  GgufKeys& keys_;
  std::vector<std::string> warnings_;
};

}  // namespace

std::vector<std::string> add_gguf_tokenizer(const ModelMetadata& metadata, int64_t embeddings,
                                            GgufKeys& keys) {
  if (metadata.tokenizer.empty())
    refuse_gguf("it has no tokenizer, since neither model.from nor its training data had one");
  return GgufTokenizer(metadata.tokenizer, embeddings, keys)
      .add(Settings::from_json(metadata.generation, ModelMetadata::kFileName));
}

}  // namespace lockstep
