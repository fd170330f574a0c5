#include <optional>
#include <sstream>

#include <nlohmann/json.hpp>
#include <xxhash.h>

#include <lockstep/core/base/error.h>
#include <lockstep/data/tokenizer/tokenizer_files.h>

// transformers saves one vocabulary in different files from version to version, so each is read into one map.

namespace lockstep {
namespace {

using TokensById = std::map<int64_t, std::string>;

void add_token_map(const nlohmann::json& ids, TokensById& tokens) {
  for (const auto& [token, id] : ids.get_ref<const nlohmann::json::object_t&>())
    tokens[id.get<int64_t>()] = token;
}

void add_tokenizer_json(const nlohmann::json& tokenizer, TokensById& tokens) {
  const nlohmann::json& vocabulary = tokenizer.at("model").at("vocab");
  if (vocabulary.is_array()) {  // Unigram lists tokens with their scores
    int64_t id = 0;
    for (const nlohmann::json& entry : vocabulary) tokens[id++] = entry.at(0);
  } else {
    add_token_map(vocabulary, tokens);
  }
  if (!tokenizer.contains("added_tokens")) return;
  for (const nlohmann::json& added : tokenizer["added_tokens"])
    tokens[added.at("id").get<int64_t>()] = added.at("content");
}

void add_configured_tokens(const nlohmann::json& config, TokensById& tokens) {
  if (!config.contains("added_tokens_decoder")) return;
  for (const auto& added : config["added_tokens_decoder"].items()) {
    tokens[nlohmann::json::parse(added.key()).get<int64_t>()] = added.value().at("content");
  }
}

// Takes field 1 off the front of a protocol buffer, if that comes next.
std::optional<std::string_view> take_first_field(std::string_view& message) {
  if (!message.starts_with('\x0A')) return std::nullopt;
  size_t length = 0;
  for (size_t index = 1; index < std::min<size_t>(message.size(), 5); ++index) {
    const auto byte = static_cast<uint8_t>(message[index]);
    length |= size_t{byte & 0x7FU} << (7 * (index - 1));
    if (byte >= 0x80) continue;
    const std::string_view field = message.substr(index + 1, length);
    message.remove_prefix(index + 1 + field.size());
    return field;
  }
  return std::nullopt;
}

// A SentencePiece model starts with its pieces, and each piece with its text.
void add_sentence_pieces(std::string_view model, TokensById& tokens) {
  int64_t id = 0;
  while (auto piece = take_first_field(model)) tokens[id++] = take_first_field(*piece).value_or("");
}

void add_token_lines(const std::string& text, TokensById& tokens) {
  std::istringstream lines(text);
  int64_t id = 0;
  for (std::string line; std::getline(lines, line);) tokens[id++] = line.substr(0, line.find('\r'));
}

}  // namespace

TokensById TokenizerFiles::tokens() const {
  TokensById tokens;
  const auto add_json = [&](const char* name, void (*add)(const nlohmann::json&, TokensById&)) {
    if (!contents.contains(name)) return;
    try {
      add(nlohmann::json::parse(contents.at(name)), tokens);
    } catch (const nlohmann::json::exception&) {
      fail(Category::data, "the tokenizer's {} is not JSON that gives tokens their ids\n{}", name,
           contents.at(name).starts_with("version https://git-lfs")
               ? "It is a Git LFS pointer: run `git lfs pull`."
               : "Was it copied or downloaded in full?");
    }
  };
  add_json("tokenizer.json", add_tokenizer_json);
  if (tokens.empty()) add_json("vocab.json", add_token_map);
  if (tokens.empty() && contents.contains("vocab.txt")) add_token_lines(contents.at("vocab.txt"), tokens);
  for (const auto& [name, bytes] : contents) {
    if (!tokens.empty() || !name.ends_with(".model")) continue;
    add_sentence_pieces(bytes, tokens);
    if (tokens.empty()) tokens[0] = bytes;  // of another format, such as tiktoken's
  }
  add_json("added_tokens.json", add_token_map);
  add_json("tokenizer_config.json", add_configured_tokens);
  return tokens;
}

std::string TokenizerFiles::identity() const {
  if (empty()) return "";
  const TokensById own = tokens();
  if (own == of_bytes().tokens()) return "bytes";
  std::string listing;
  for (const auto& [id, token] : own) listing += fmt::format("{} {} {}\n", id, token.size(), token);
  return fmt::format("{:016x}", XXH64(listing.data(), listing.size(), 0));
}

}  // namespace lockstep
