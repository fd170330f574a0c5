#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/core/settings/settings.h>
#include <lockstep/data/datasets/arrays/image_resize.h>
#include <lockstep/data/datasets/dataset.h>
#include <lockstep/data/tokenizer/tokenizer_files.h>
#include <lockstep/nn/model.h>

namespace lockstep {

/// The key of an exported config.json that has the `scale`, `mean` and `std` of the model's training.
constexpr const char* kNormalisationKey = "input_normalization";

/// What a model remembers of the data that it was trained on. Checkpoints and exports keep it in config.json
/// and the tokenizer's files, and every command holds its data against it.
struct ModelRecord {
  /// How stored numbers became its inputs: the keys of `data`, and what kind of files they were for.
  struct Normalisation {
    std::optional<bool> unpack;
    std::optional<double> scale;
    std::vector<double> mean;
    std::vector<double> std;
    std::optional<bool> has_uint8_images;
    Shape resize;
    Resample resample = Resample::bicubic;
    Shape crop;
  };

  /// `config` is the config.json of the folder or checkpoint at `source`.
  static ModelRecord of(const Settings& config, const std::filesystem::path& source);

  /// For training on data with these names. Those that the model knows keep their places.
  void learn_columns(const DataNeeds::Names& names);
  void learn_classes(const DataNeeds::Names& names, const ModelTraits& model);

  /// Drops the classes if they are those of another head than the model's.
  void forget_other_head(const ModelTraits& model);

  /// Refuses data that `prepare` made with another tokenizer. It reads the whole vocabulary, so one rank does
  /// it.
  void check_tokenizer(const Dataset& data) const;

  /// For `id2label`, which says the classes unless there is one output.
  std::vector<std::string> output_names(const ModelTraits& model) const;

  /// The rest, as a JSON merge patch for config.json.
  std::string config_patch(const ModelTraits& model) const;

  std::filesystem::path source;             ///< Empty for a new model.
  std::optional<TokenizerFiles> tokenizer;  ///< A checkpoint's. A folder's are read when they are needed.
  std::filesystem::path tokenizer_folder;   ///< If it is not the source.
  DataNeeds::Names columns;
  DataNeeds::Names classes;
  std::optional<Normalisation> normalisation;
};

}  // namespace lockstep
