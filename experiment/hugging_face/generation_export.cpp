#include <algorithm>
#include <iterator>
#include <map>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/data/files/file.h>
#include <lockstep/experiment/hugging_face/generation_export.h>
#include <lockstep/experiment/hugging_face/model_folder.h>

namespace lockstep {
namespace {

using nlohmann::json;

std::set<int32_t> added_tokens_of(const TokenizerFiles& tokenizer) {
  const auto file = tokenizer.contents.find("tokenizer.json");
  if (file == tokenizer.contents.end()) return {};
  const auto definition = json::parse(file->second, nullptr, /*allow_exceptions=*/false);
  if (!definition.contains("added_tokens")) return {};
  std::set<int32_t> ids;
  for (const json& token : definition["added_tokens"]) {
    if (token.contains("id") && token["id"].is_number_integer()) ids.insert(token["id"].get<int32_t>());
  }
  return ids;
}

// The last tokens of the first answer that follows a prompt, the very last one first.
std::vector<int32_t> last_tokens_of_answer(const Dataset& data, int64_t sample) {
  constexpr int64_t kLastTokens = 2;  // a line break may follow the end
  std::vector<int32_t> inputs(data.format().input_words());
  std::vector<int32_t> targets(data.format().target_words());
  try {
    data.read(sample, inputs, targets);
  } catch (const Error&) {
    return {};  // reported if training reaches it
  }
  const auto answer = std::ranges::find_if(targets, [](int32_t target) { return target != kNoTarget; });
  if (answer == targets.begin()) return {};
  const auto end = std::make_reverse_iterator(std::find(answer, targets.end(), kNoTarget));
  return {end, end + std::min<int64_t>(kLastTokens, end.base() - answer)};
}

json json_object_in(std::string_view text) {
  json value = json::parse(text, nullptr, /*allow_exceptions=*/false);
  return value.is_object() ? value : json::object();
}

}  // namespace

std::set<int32_t> find_ends_of_turns(const Dataset& data, const TokenizerFiles& tokenizer) {
  constexpr int64_t kSamplesLookedAt = 64;
  std::set<int32_t> ends = data.ends_of_turns();
  if (!ends.empty() || data.is_dense()) return ends;

  // The files do not record them, so each source's usual one is found in its samples.
  const std::set<int32_t> added = added_tokens_of(tokenizer);
  for (const MixedSource& source : data.sources()) {
    std::map<int32_t, int64_t> counts;
    const int64_t looks = added.empty() ? 0 : std::min(source.samples, kSamplesLookedAt);
    for (int64_t look = 0; look < looks; ++look) {
      const std::vector<int32_t> last =
          last_tokens_of_answer(data, source.first + look * source.samples / looks);
      const auto end = std::ranges::find_if(last, [&](int32_t token) { return added.contains(token); });
      if (end != last.end()) ++counts[*end];
    }
    if (counts.empty()) continue;
    ends.insert(std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; })->first);
  }
  return ends;
}

std::string generation_config_for(const Experiment& experiment, std::string_view model_config,
                                  const std::set<int32_t>& turn_ends) {
  const json config = json_object_in(model_config);
  const std::optional<std::filesystem::path>& folder = experiment.model_folder;
  json generation = folder ? json_object_in(read_generation_settings(*folder).to_json()) : json::object();
  const json original = folder ? json_object_in(MappedFile(*folder / "config.json").text()) : json::object();
  const auto token_id_in = [](const json& model, const char* key) {
    const json id = model.value(key, json());
    return id.is_null() ? model.value(json::json_pointer("/text_config") / key, json()) : id;
  };
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    const json id = token_id_in(config, key);
    const bool keeps_the_folders =
        generation.contains(key) && (id == token_id_in(original, key) || !experiment.config.model.has(key));
    if (!id.is_null() && !keeps_the_folders) generation[key] = id;
  }
  // A base model that has learnt to chat would otherwise never stop.
  for (const int32_t turn_end : turn_ends) {
    json ends = generation.value("eos_token_id", json());
    if (!ends.is_array()) ends = ends.is_null() ? json::array() : json::array({ends});
    if (std::find(ends.begin(), ends.end(), turn_end) == ends.end())
      generation["eos_token_id"] = (ends += turn_end);
  }
  return generation.dump(2) + "\n";
}

}  // namespace lockstep
