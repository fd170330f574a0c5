#pragma once

#include <memory>

#include <lockstep/train/data_config.h>

// From the section `data` to the kind of data set that a model needs.
namespace lockstep {

enum class DataSplit { train, eval };

std::unique_ptr<Dataset> open_data(const DataConfig& data, DataSplit split, const DataNeeds& needs);

/// Of images or tables.
Shape sample_shape(const DataConfig& data, DataSplit split, DataNeeds::Inputs inputs);

/// The key of an exported config.json that has the `scale`, `mean` and `std` of the model's training.
constexpr const char* kNormalisationKey = "input_normalization";

/// Gives `data` those that the section `model` records, where it has none of its own. For training, or if
/// there are none, it replaces `standardize` by the statistics of the training data. The resolved config gets
/// both.
void settle_normalisation(DataConfig& data, const Settings& model, bool trains, const DataNeeds& needs);

/// Refuses data whose files name their classes otherwise than `source` does, if both name them.
void check_class_names(const Dataset& data, const std::vector<std::string>& names, std::string_view source);

/// What `open_data` would give, as far as the config tells. `input_shape` is for images and tables.
SampleFormat format_without_data(const DataConfig& data, const DataNeeds& needs, const Shape& input_shape);

}  // namespace lockstep
