#pragma once

#include <memory>

#include <lockstep/train/data_config.h>

// From the section `data` to the kind of data set that a model needs.
namespace lockstep {

enum class DataSplit { train, eval };

std::unique_ptr<Dataset> open_data(const DataConfig& data, DataSplit split, const DataNeeds& needs);

/// Of images or tables.
Shape sample_shape(const DataConfig& data, DataSplit split, DataNeeds::Inputs inputs);

/// Replaces `standardize` by the `mean` and `std` of the training data, in the resolved config too.
void find_statistics(DataConfig& data, const DataNeeds& needs);

/// What `open_data` would give, as far as the config tells. `input_shape` is for images and tables.
SampleFormat format_without_data(const DataConfig& data, const DataNeeds& needs, const Shape& input_shape);

}  // namespace lockstep
