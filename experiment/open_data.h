#pragma once

#include <memory>

#include <lockstep/experiment/data_config.h>
#include <lockstep/nn/model.h>

// From the section `data` to the kind of data set that a model needs.
namespace lockstep {

std::unique_ptr<Dataset> open_data(const DataConfig& data, DataSplit split, const DataNeeds& needs);

/// What is read for a model of images or tables.
DataNeeds::Inputs arrays_for(Inputs inputs);

/// Of images or tables.
Shape sample_shape(const DataConfig& data, DataSplit split, Inputs inputs);

/// What `open_data` would give, as far as the config tells. `input_shape` is for images and tables.
SampleFormat format_without_data(const DataConfig& data, const DataNeeds& needs, const Shape& input_shape);

}  // namespace lockstep
