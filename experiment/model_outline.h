#pragma once

#include <array>

#include <lockstep/nn/blueprint.h>

namespace lockstep {

/// Keys of config.json that say nothing about training.
constexpr std::array<std::string_view, 12> kInertModelKeys{
    "_name_or_path", "architectures", "transformers_version", "torch_dtype",          "dtype",    "use_cache",
    "bos_token_id",  "eos_token_id",  "pad_token_id",         "task_specific_params", "id2label", "label2id"};

/// Reads config.json's keys and declares that model in `blueprint`, which must outlive it.
std::unique_ptr<Model> build_model(const Settings& settings, Blueprint& blueprint);

/// The same, with its names under `root`.
std::unique_ptr<Model> build_model(const Settings& settings, const Scope& root);

/// What files need to know of a model, whatever the layout.
struct ModelOutline {
  ModelOutline(const Model& model, const Blueprint& blueprint, const Settings& settings);

  /// The elements of all tensors but the statistics, or of those that are not frozen either.
  int64_t parameters(bool only_trained = false) const;

  /// The largest number that divides those of every layer. 0 if the model is no mixture of experts.
  int64_t experts() const;

  /// Whether it has a row for each token.
  bool is_by_token(const LogicalTensor& tensor) const {
    return (tensor.is_table || tensor.shape.size() == 1) && tensor.rows() == traits.vocabulary;
  }

  ModelTraits traits;
  std::vector<LogicalTensor> tensors;
  std::optional<Shape> input_shape;  ///< See Blueprint.
  bool is_tensor_parallel = false;   ///< Whether a tensor group would share any layer.
  int64_t stored_vocabulary = 0;     ///< That of its folder, if the two may differ.
  std::string adapter;               ///< A PEFT folder that its adapters start from.
};

ModelOutline outline_model(const Settings& settings, const Tuning& tuning);

}  // namespace lockstep
