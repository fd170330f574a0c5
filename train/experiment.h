#pragma once

#include <filesystem>
#include <limits>
#include <memory>
#include <optional>

#include <lockstep/data/token_dataset.h>
#include <lockstep/nn/language_model.h>
#include <lockstep/train/config.h>

namespace lockstep {

/// A Hugging Face folder's config.json.
Settings read_model_config(const std::filesystem::path& folder);

/// A config with its model and its data, all checked against each other: what is trained, on whatever layout.
/// It needs no device, so whatever it refuses is refused before one is opened.
struct Experiment {
  /// A job can be planned without its data, for the sequence length that the config gives.
  enum class Data { open, leave_closed };

  Experiment(Config given, Purpose purpose, Data data = Data::open);
  Experiment(const Experiment&) = delete;
  Experiment& operator=(const Experiment&) = delete;

  /// The batch size, or all samples for an evaluation that has none.
  int64_t samples_in_a_step() const;

  /// "LlamaForCausalLM, 8030.26M parameters, bf16"
  std::string description() const;

  Config config;
  std::optional<std::filesystem::path> model_folder;  ///< `model.from`
  ModelOutline model;
  std::optional<int32_t> document_end;  ///< The token at which attention stops, if it does.
  std::optional<int64_t> train_length;  ///< The tokens of a sample, if there is training.
  std::optional<int64_t> eval_length;
  std::optional<TokenDataset> train_data;  ///< Absent if the purpose is to evaluate.
  std::optional<TokenDataset> eval_data;
  int64_t steps = 0;  ///< The run's length.
  int64_t end_position =
      std::numeric_limits<int64_t>::max();  ///< In the order of samples, if `epochs` ends the run.
  bool decay_steps_is_given = false;
};

}  // namespace lockstep
