#include <nlohmann/json.hpp>

#include <lockstep/data/file.h>
#include <lockstep/train/model_card.h>
#include <lockstep/train/weight_source.h>

namespace lockstep {
namespace {

using nlohmann::json;

// transformers 4 ignores `rope_parameters` without a word. Both versions read `rope_theta` and
// `rope_scaling`.
void respell_rope(json& config) {
  json scaling = config.value("rope_scaling", json());
  if (scaling.is_null()) scaling = config.value("rope_parameters", json());
  config.erase("rope_parameters");
  config.erase("rope_scaling");
  if (!scaling.is_object() || scaling.value("rope_type", "default") == "default") return;
  scaling.erase("rope_theta");
  config["rope_scaling"] = scaling;
}

json config_of(const Experiment& experiment) {
  json config =
      json::parse(experiment.config.model.to_json({"from", "task", "_name_or_path", "transformers_version"}));
  respell_rope(config);
  config["architectures"] = {experiment.model.traits.folders.architecture};
  // Left out, they would default to the ids of the family's original tokenizer.
  for (const char* key : {"bos_token_id", "eos_token_id"}) config.emplace(key, nullptr);
  if (const auto end = experiment.train_data->end_of_text(); end && config["eos_token_id"].is_null())
    config["eos_token_id"] = *end;
  return config;
}

std::string generation_of(const Experiment& experiment, const json& config) {
  if (const auto& folder = experiment.model_folder; folder && exists(*folder / "generation_config.json")) {
    return std::string(MappedFile(*folder / "generation_config.json").text());
  }
  json generation = json::object();
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    if (!config.value(key, json()).is_null()) generation[key] = config[key];
  }
  return generation.dump(2) + "\n";
}

json as_binary(const std::string& bytes) {
  return json::binary({bytes.begin(), bytes.end()});
}

std::string from_binary(const json& value) {
  return {value.get_binary().begin(), value.get_binary().end()};
}

}  // namespace

ModelCard ModelCard::of(const Experiment& experiment) {
  const json config = config_of(experiment);
  ModelCard card{.config = config.dump(),
                 .generation = generation_of(experiment, config),
                 .tuning = experiment.config.settings.section("finetune").to_json(),
                 .seed = experiment.config.seed,
                 .frozen_fingerprint = lockstep::frozen_fingerprint(
                     experiment.model_folder, experiment.config.seed, experiment.model)};
  if (experiment.model_folder) {
    card.base = absolute(*experiment.model_folder);
    card.tokenizer = TokenizerFiles::of_folder(*card.base);
  }
  if (card.tokenizer.empty() && experiment.train_data->tokenizer()) {
    card.tokenizer =
        TokenizerFiles::of_prepared_file(experiment.train_data->first_file(), experiment.config.data.inputs);
  }
  return card;
}

std::string ModelCard::to_bytes() const {
  json stored{{"config", config},
              {"generation", as_binary(generation)},
              {"finetune", tuning},
              {"tokenizer", json::object()},
              {"tokenizer_model_type", tokenizer.model_type},
              {"base", as_binary(base.value_or("").string())},
              {"seed", seed},
              {"frozen_fingerprint", frozen_fingerprint}};
  for (const auto& [name, bytes] : tokenizer.contents) stored["tokenizer"][name] = as_binary(bytes);
  std::string bytes;
  json::to_cbor(stored, bytes);
  return bytes;
}

ModelCard ModelCard::parse(std::string_view bytes, const std::filesystem::path& file) {
  try {
    const json stored = json::from_cbor(bytes);
    ModelCard card{.config = stored.at("config"),
                   .generation = from_binary(stored.at("generation")),
                   .tuning = stored.at("finetune"),
                   .tokenizer = {.model_type = stored.at("tokenizer_model_type")},
                   .seed = stored.at("seed"),
                   .frozen_fingerprint = stored.at("frozen_fingerprint")};
    if (const std::string base = from_binary(stored.at("base")); !base.empty()) card.base = base;
    for (const auto& [name, contents] : stored.at("tokenizer").items()) {
      if (TokenizerFiles::is_known_name(name)) card.tokenizer.contents[name] = from_binary(contents);
    }
    return card;
  } catch (const json::exception& problem) {
    fail(Category::io, "{} is damaged: {}", file.string(), problem.what());
  }
}

void check_tokenizers(const Experiment& experiment) {
  const std::optional<TokenDataset>& data =
      experiment.train_data ? experiment.train_data : experiment.eval_data;
  if (!experiment.model_folder || !data || !data->tokenizer()) return;
  const std::string own = TokenizerFiles::of_folder(*experiment.model_folder).identity();
  if (own.empty() || own == *data->tokenizer()) return;
  fail(Category::data,
       "the data was made with another tokenizer than the model's\n{} records {}, and {} has {}\n"
       "Run lockstep prepare again with --tokenizer {}.",
       data->first_file(), *data->tokenizer(), experiment.model_folder->string(), own,
       experiment.model_folder->string());
}

}  // namespace lockstep
