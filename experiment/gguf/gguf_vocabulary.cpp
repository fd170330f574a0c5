#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/experiment/gguf/gguf_architecture.h>
#include <lockstep/experiment/gguf/gguf_vocabulary.h>

namespace lockstep {
namespace {

using nlohmann::json;

constexpr std::string_view kSpaceMark = "▁";

// The patterns of published tokenizer.json files, for each of which llama.cpp has an equivalent built in.
constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kEachDigit = R"(\p{N})";
constexpr std::string_view kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2Words = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
                                         R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekkenWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
    R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kGpt4oWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

struct NamedPreTokenizer {
  const char* name;
  std::vector<std::string_view> patterns;
  bool ignores_merges = false;  ///< A word that is a token is taken whole.
  bool is_approximate = false;
};

const std::vector<NamedPreTokenizer>& named_pre_tokenizers() {
  static const std::vector<NamedPreTokenizer> kAll{{"gpt-2", {kGpt2Words}},
                                                   {"smollm", {kEachDigit, kGpt2Words}},
                                                   {"llama-bpe", {kLlama3Words}, true},
                                                   {"dbrx", {kLlama3Words}},
                                                   {"qwen2", {kQwen2Words}},
                                                   {"tekken", {kTekkenWords}, true, true},
                                                   {"gpt-4o", {kGpt4oWords}, false, true}};
  return kAll;
}

/// The steps of a normalizer or a pre-tokenizer, with sequences undone.
std::vector<json> tokenizer_steps(const json& stage) {
  if (stage.is_null()) return {};
  if (stage.at("type") != "Sequence") return {stage};
  std::vector<json> steps;
  for (const json& part : stage.at(stage.contains("normalizers") ? "normalizers" : "pretokenizers"))
    std::ranges::move(tokenizer_steps(part), std::back_inserter(steps));
  return steps;
}

[[noreturn]] void refuse_tokenizer_step(const char* stage, const json& step) {
  refuse_gguf(fmt::format("llama.cpp has nothing like its tokenizer's {} {}", stage, step.dump()));
}

/// Those by which a byte-level pre-tokenizer cuts a text, one after the other.
std::vector<std::string> word_patterns_of(const std::vector<json>& steps) {
  std::vector<std::string> patterns;
  for (const json& step : steps) {
    const json& type = step.at("type");
    if (type == "ByteLevel" && step.at("add_prefix_space") == false && &step == &steps.back()) {
      if (step.at("use_regex") == true) patterns.emplace_back(kGpt2Words);
    } else if (type == "Digits" && step.at("individual_digits") == true) {
      patterns.emplace_back(kEachDigit);
    } else if (type == "Split" && step.at("pattern").contains("Regex") &&
               step.at("behavior") == (step.at("invert") == true ? "Removed" : "Isolated")) {
      patterns.push_back(step.at("pattern").at("Regex"));
    } else {
      refuse_tokenizer_step("pre-tokenizer", step);
    }
  }
  return patterns;
}

// Whether a space goes before a text is settled later, on samples.
void check_only_marks_spaces(const json& definition) {
  bool marks_spaces = false;
  for (const json& step : tokenizer_steps(definition.value("normalizer", json()))) {
    if (step == json{{"type", "Prepend"}, {"prepend", kSpaceMark}}) continue;
    if (step != json{{"type", "Replace"}, {"pattern", {{"String", " "}}}, {"content", kSpaceMark}})
      refuse_tokenizer_step("normalizer", step);
    marks_spaces = true;
  }
  for (const json& step : tokenizer_steps(definition.at("pre_tokenizer"))) {
    // Gemma's splits at spaces, of which none is left.
    if (marks_spaces && step.value("pattern", json()) == json{{"String", " "}} && step.at("invert") == false)
      continue;
    if (step.at("type") != "Metaspace" || step.at("replacement") != kSpaceMark || step.at("split") == true)
      refuse_tokenizer_step("pre-tokenizer", step);
    marks_spaces = true;
  }
  const json& model = definition.at("model");
  if (!marks_spaces || !model.value("byte_fallback", false) || model.value("ignore_merges", false))
    refuse_gguf("its tokenizer is neither byte-level nor like SentencePiece's BPE with byte fallback");
}

std::optional<char> fallback_byte_of(const std::string& token) {
  const bool is_byte = token.size() == 6 && token.starts_with("<0x") && token.ends_with('>') &&
                       token.find_first_not_of("0123456789ABCDEF", 3) == 5;
  if (!is_byte) return std::nullopt;
  return static_cast<char>(std::stoi(token.substr(3, 2), nullptr, 16));
}

}  // namespace

GgufVocabulary::GgufVocabulary(const json& definition, int64_t size) : tokens(size), types(size, unused) {
  const json& model = definition.at("model");
  if (model.at("type") != "BPE")
    refuse_gguf(fmt::format("its tokenizer is {}, and not BPE", model.at("type").get<std::string>()));
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    if (const json value = model.value(key, json()); !value.is_null() && value != json("") && value != 0)
      refuse_gguf(fmt::format("its tokenizer has a {}, which llama.cpp's lack", key));
  }
  read_tokens(definition);
  const std::vector<json> steps = tokenizer_steps(definition.at("pre_tokenizer"));
  if (std::ranges::any_of(steps, [](const json& step) { return step.at("type") == "ByteLevel"; })) {
    read_byte_level(definition);
  } else {
    read_sentencepiece(definition);
  }
}

void GgufVocabulary::read_tokens(const json& definition) {
  for (const auto& [token, number] : definition.at("model").at("vocab").items()) {
    const auto id = number.get<size_t>();
    if (id >= tokens.size())
      refuse_gguf(fmt::format("its tokenizer has the token {}, but its vocab_size is {}", id, tokens.size()));
    tokens[id] = token;
    types[id] = normal;
  }
  for (const json& token : definition.at("added_tokens")) {
    const auto id = token.at("id").get<size_t>();
    if (id >= tokens.size()) continue;  // such as the image token of a text-only Gemma
    tokens[id] = token.at("content");
    // Gemma's runs of spaces come from merges, and llama.cpp prints only a normal token's marks as spaces.
    const bool is_merged = types[id] == normal && tokens[id].starts_with(kSpaceMark);
    types[id] = token.at("special") == true ? control : is_merged ? normal : user_defined;
  }
  // llama.cpp needs a token for each embedding, and no two alike.
  std::unordered_set<std::string_view> seen;
  for (size_t id = 0; id < tokens.size(); ++id) {
    if (types[id] == unused) tokens[id] = fmt::format("[PAD{}]", id);
    if (!seen.insert(tokens[id]).second)
      refuse_gguf(fmt::format("its tokenizer has two tokens {}", json(tokens[id]).dump()));
  }
}

void GgufVocabulary::read_byte_level(const json& definition) {
  for (const json& step : tokenizer_steps(definition.value("normalizer", json()))) {
    if (step.at("type") != "NFC") refuse_tokenizer_step("normalizer", step);
    warnings.emplace_back("llama.cpp does not normalise text as this tokenizer does, so give it text in NFC");
  }
  const json& model = definition.at("model");
  for (const json& pair : model.at("merges"))
    merges.push_back(pair.at(0).get<std::string>() + " " + pair.at(1).get<std::string>());
  const std::vector<std::string> patterns = word_patterns_of(tokenizer_steps(definition.at("pre_tokenizer")));
  const bool ignores_merges = model.value("ignore_merges", false);
  const auto known = std::ranges::find_if(named_pre_tokenizers(), [&](const NamedPreTokenizer& named) {
    // Without merges, it does not matter where words end.
    return named.ignores_merges == ignores_merges &&
           ((merges.empty() && !ignores_merges) || std::ranges::equal(named.patterns, patterns));
  });
  if (known == named_pre_tokenizers().end()) {
    refuse_gguf(fmt::format("no pre-tokenizer of llama.cpp is known to cut words at {}{}",
                            json(patterns).dump(), ignores_merges ? " with ignore_merges" : ""));
  }
  pre_tokenizer = known->name;
  if (known->is_approximate) {
    warnings.emplace_back(
        "llama.cpp can cut words otherwise than this tokenizer, at combining marks and at capitals beyond "
        "ASCII");
  }
}

// llama.cpp joins any two neighbours that make a token, the one with the highest score first. That is BPE
// only if all such pairs are merges, as they are in a tokenizer that was converted from SentencePiece.
void GgufVocabulary::read_sentencepiece(const json& definition) {
  check_only_marks_spaces(definition);
  std::unordered_map<std::string_view, size_t> ids;
  for (size_t id = 0; id < tokens.size(); ++id) {
    ids[tokens[id]] = id;
    if (types[id] == normal && fallback_byte_of(tokens[id])) types[id] = byte;
  }
  const json& pairs = definition.at("model").at("merges");
  const auto lowest = -static_cast<float>(pairs.size());
  scores.assign(tokens.size(), lowest);
  std::vector<int> merges_into(tokens.size());
  for (int64_t rank = 0; const json& pair : pairs) {
    const size_t id = ids.at(pair.at(0).get<std::string>() + pair.at(1).get<std::string>());
    if (merges_into[id]++ == 0) scores[id] = static_cast<float>(-rank);
    ++rank;
  }
  const auto is_piece = [&](std::string_view text) {
    return ids.contains(text) && types[ids[text]] == normal;
  };
  for (size_t id = 0; id < tokens.size(); ++id) {
    const std::string_view token = tokens[id];
    int splits = 0;
    for (size_t cut = 1; types[id] == normal && cut < token.size(); ++cut)
      splits += is_piece(token.substr(0, cut)) && is_piece(token.substr(cut)) ? 1 : 0;
    if (splits > merges_into[id]) {
      refuse_gguf(fmt::format("llama.cpp would make the token {} of pairs that its tokenizer never merges",
                              json(token).dump()));
    }
  }
}

void GgufVocabulary::add_to(GgufKeys& keys) const {
  keys.add_text("tokenizer.ggml.model", is_byte_level() ? "gpt2" : "llama");
  keys.add_text("tokenizer.ggml.pre", is_byte_level() ? pre_tokenizer : "default");
  keys.add_list("tokenizer.ggml.tokens", tokens);
  keys.add_list("tokenizer.ggml.token_type", types);
  if (is_byte_level()) {
    keys.add_list("tokenizer.ggml.merges", merges);
  } else {
    keys.add_list("tokenizer.ggml.scores", scores);
  }
}

std::optional<int32_t> GgufVocabulary::find(std::string_view token) const {
  const auto found = std::ranges::find(tokens, token);
  if (found == tokens.end()) return std::nullopt;
  return static_cast<int32_t>(found - tokens.begin());
}

std::string GgufVocabulary::spelling_of(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) {
    std::string token = types.at(id) == byte ? std::string{fallback_byte_of(tokens[id]).value()} : tokens[id];
    for (size_t at = 0; !is_added(id) && (at = token.find(kSpaceMark, at)) != std::string::npos;)
      token.replace(at, kSpaceMark.size(), " ");
    text += token;
  }
  return text;
}

}  // namespace lockstep
