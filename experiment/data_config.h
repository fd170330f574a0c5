#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/core/base/team.h>
#include <lockstep/core/settings/settings.h>
#include <lockstep/data/datasets/arrays/array_dataset.h>
#include <lockstep/data/datasets/tokens/text_dataset.h>

namespace lockstep {

/// Which datasets of a file are read, and how. A source of a mixture starts from those of `data`.
struct DatasetChoice {
  std::string inputs = "tokens";
  std::optional<std::string> targets;
  bool declines_targets = false;  ///< For `targets: none`.
  std::optional<std::string> mask;
  bool prepared_mask = true;  ///< False for `mask: none`.
  std::optional<bool> targets_shifted;
  bool truncate = false;
};

struct SourceConfig : DatasetChoice {
  std::string name;
  std::vector<std::string> files;
  double weight = 1;
};

constexpr bool are_arrays(DataNeeds::Inputs inputs) {
  return inputs == DataNeeds::Inputs::image || inputs == DataNeeds::Inputs::values;
}

enum class DataSplit { train, eval };

struct DataConfig : DatasetChoice {
  /// Refuses keys that are for another kind of data, and notes this kind's default for `inputs`.
  void check_keys_for(DataNeeds::Inputs kind) const;

  /// Refuses keys about targets that the loss would not heed.
  void check_keys_for_loss(const DataNeeds& needs) const;

  const std::vector<std::string>& files(DataSplit split) const {
    return split == DataSplit::eval ? eval : train;
  }
  LabelOptions labels() const;
  bool ignores_labels() const;
  std::string array_inputs() const;
  ArraySource array_source(DataSplit split) const;

  std::vector<std::string> train;          ///< Paths or globs. Training has either these or a mixture.
  std::vector<SourceConfig> mixture;       ///< In the order of their names, less those of weight 0.
  std::vector<std::string> eval;           ///< Empty for no evaluation.
  std::vector<SourceConfig> eval_sources;  ///< If it names them. `eval` then has all their files in turn.
  std::optional<int64_t> seq_len;
  bool shuffle = true;
  bool isolate_documents = false;       ///< Whether attention stops at the borders of packed documents.
  std::optional<int32_t> document_end;  ///< The token that ends one, if not that which the files record.
  int64_t label_offset = 0;
  std::vector<std::string> ignored;  ///< Datasets that may stay unread.
  ArrayOptions arrays;
  TextOptions texts;
  Settings settings;
  Team team;  ///< The ranks that open the files together.
};

/// Reads the section `data`.
DataConfig read_data(const Settings& settings);

/// Refuses a config, given whole, whose data cannot be trained on for the length that it asks.
void check_data_for_training(const DataConfig& data, const Settings& config);

}  // namespace lockstep
