#include <algorithm>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/data/files/model_cache.h>
#include <lockstep/data/tokenizer/tokenizer_files.h>
#include <lockstep/experiment/hugging_face/added_tokens.h>
#include <lockstep/experiment/hugging_face/model_folder.h>

namespace lockstep {

std::optional<std::filesystem::path> find_tokenizer_folder(const Settings& model) {
  const std::optional<std::string> name = find_name(
      model,
      may_change(
          "tokenizer",
          "A folder with the tokenizer to export. The embedding and the head grow for its added tokens",
          "that of `from`"));
  if (!name) return std::nullopt;
  if (!std::filesystem::is_directory(find_model(expand_home(*name))))
    model.refuse("tokenizer", "there is no such folder");
  return find_model(expand_home(*name));
}

Settings with_vocabulary(const Settings& config, int64_t tokens) {
  nlohmann::json keys{{"vocab_size", tokens}};
  if (config.has("text_config")) keys = {{"text_config", keys}};
  return Settings::from_json(keys.dump(), "the tokenizer");
}

int64_t stored_vocabulary_of(const std::filesystem::path& folder) {
  const Settings config = read_json_settings(folder / "config.json");
  return (config.has("text_config") ? config.section("text_config") : config).get<int64_t>("vocab_size", 0);
}

bool make_room_for_tokens(const Settings& model, const std::optional<std::filesystem::path>& base) {
  const std::optional<std::filesystem::path> folder = find_tokenizer_folder(model);
  if (!folder) return false;
  const std::map<int64_t, std::string> tokens = TokenizerFiles::named(folder->string()).tokens();
  if (tokens.empty()) model.refuse("tokenizer", "that tokenizer lists no tokens");
  const int64_t needed = tokens.rbegin()->first + 1;
  if (model.has("vocab_size") && model.get<int64_t>("vocab_size", 0) < needed)
    model.refuse("vocab_size", fmt::format("model.tokenizer has {} tokens", needed));
  const int64_t stored = base ? stored_vocabulary_of(*base) : 0;
  model.inherit(
      with_vocabulary(base ? read_json_settings(*base / "config.json") : model, std::max(needed, stored)));
  if (!base) return false;

  const TokenizerFiles files = TokenizerFiles::of_folder(*base);
  if (files.empty()) return needed > stored;
  const std::map<int64_t, std::string> known = files.tokens();
  const std::vector<int32_t> special = files.special_tokens().all;  // which are reserved to be renamed
  for (const auto& [id, spelling] : known) {
    const auto own = tokens.find(id);
    if ((own != tokens.end() && own->second == spelling) || std::ranges::binary_search(special, id)) continue;
    model.refuse("tokenizer", fmt::format("it must keep the tokens of {}, where {} is '{}'", base->string(),
                                          id, spelling));
  }
  return tokens != known;
}

bool train_vocabulary(const ModelOutline& model, Config& config) {
  bool has_changed = false;
  for (const LogicalTensor& tensor : model.tensors) {
    if (!tensor.is_frozen || !model.is_by_token(tensor) || any_matches(config.tuning.freeze, tensor.name))
      continue;
    config.tuning.trainable.push_back(tensor.name);
    has_changed = true;
  }
  return has_changed;
}

}  // namespace lockstep
