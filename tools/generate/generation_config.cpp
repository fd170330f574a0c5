#include <lockstep/core/settings/tree.h>
#include <lockstep/experiment/hugging_face/folder_keys.h>
#include <lockstep/experiment/hugging_face/model_folder.h>
#include <lockstep/tools/generate/generation_config.h>

namespace lockstep {
namespace {

constexpr int64_t kUsualNewTokens = 100;

Sampling read_sampling(const Settings& stored, const GenerationChoices& choices) {
  const bool folder_samples = stored.get<bool>("do_sample", false);
  if (!folder_samples || choices.temperature == 0) {  // then these do nothing in transformers either
    stored.accept(
        {"temperature", "top_k", "top_p", "min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff"});
  }
  const Settings defaults = folder_samples ? stored : Settings();
  const bool samples = folder_samples || choices.top_k || choices.top_p;
  return {choices.temperature.value_or(defaults.get<double>("temperature", samples ? 1 : 0, at_least(0))),
          choices.top_k.value_or(defaults.get<int64_t>("top_k", folder_samples ? 50 : 0, at_least(0))),
          choices.top_p.value_or(defaults.get<double>("top_p", 1, above(0).at_most(1))),
          defaults.get<double>("min_p", 0, at_least(0).at_most(1))};
}

std::vector<std::vector<int64_t>> read_bad_words(const Settings& stored, Bounds tokens) {
  const char* key = "bad_words_ids";
  stored.accept({key});
  std::vector<std::vector<int64_t>> words;
  if (!stored.has(key)) return words;
  const Setting& written = *stored.as_written(key);
  if (written.kind != Setting::Kind::list) stored.refuse(key, "must be a list of lists of tokens");
  for (const Setting& word : written.children) {
    Setting alone;  // Settings reads no lists of lists
    alone[key].assign(word);
    words.push_back(Settings(alone).require<std::vector<int64_t>>(key, tokens));
    if (words.back().empty()) stored.refuse(key, "a word needs a token");
  }
  return words;
}

}  // namespace

CompletionRules read_generation_config(const std::filesystem::path& folder, const GenerationChoices& choices,
                                       int64_t vocabulary) {
  using Tokens = std::vector<int64_t>;
  const Settings stored = read_generation_settings(folder);
  const Bounds tokens = at_least(0).below(static_cast<double>(vocabulary));
  CompletionRules rules{
      .sampling = read_sampling(stored, choices),
      .penalties = {.repetition = choices.repetition_penalty.value_or(
                        stored.get<double>("repetition_penalty", 1, above(0).at_most(1e6))),
                    .unique_ngram = stored.get<int64_t>("no_repeat_ngram_size", 0, at_least(0)),
                    .bad_words = read_bad_words(stored, tokens),
                    .never = stored.get<Tokens>("suppress_tokens", {}, tokens),
                    .never_first = stored.get<Tokens>("begin_suppress_tokens", {}, tokens)},
      .max_tokens = choices.max_tokens.value_or(
          stored.get<int64_t>("max_new_tokens", kUsualNewTokens, at_least(1).at_most(1 << 24))),
      .min_tokens = stored.get<int64_t>("min_new_tokens", 0, at_least(0)),
      .min_length = stored.get<int64_t>("min_length", 0, at_least(0)),
      .end_tokens = stored.get<Tokens>("eos_token_id", {})};
  if (stored.has("min_new_tokens")) rules.min_length = 0;  // it wins
  refuse_unread_keys(stored, FolderFile::generation);
  return rules;
}

}  // namespace lockstep
