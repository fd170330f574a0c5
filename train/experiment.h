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

/// A config made concrete for one rank: its place in the mesh, the model and the data, all checked against
/// each other. It needs no device, so whatever it refuses is refused before one is opened.
struct Experiment {
  Experiment(Config given, Purpose purpose, int rank, int ranks);
  Experiment(const Experiment&) = delete;
  Experiment& operator=(const Experiment&) = delete;

  Config config;
  Mesh mesh;
  std::optional<std::filesystem::path> model_folder;  ///< `model.from`
  Blueprint blueprint;
  std::unique_ptr<LanguageModel> model;
  std::optional<TokenDataset> train_data;  ///< Absent if the purpose is to evaluate.
  std::optional<TokenDataset> eval_data;
  int64_t steps = 0;  ///< The run's length.
  int64_t end_position =
      std::numeric_limits<int64_t>::max();  ///< In the order of samples, if `epochs` ends the run.
  bool decay_steps_is_given = false;
};

}  // namespace lockstep
