#pragma once

#include <memory>

#include <lockstep/experiment/config.h>
#include <lockstep/experiment/data_config.h>
#include <lockstep/experiment/hugging_face/model_record.h>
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

/// Gives `data` the normalisation that the model records, where it has none of its own, and resolves
/// `standardize`. Training may choose another, which the record then gets. Otherwise another is refused.
void settle_normalisation(DataConfig& data, ModelRecord& record, bool trains, const DataNeeds& needs);

/// Gives the section `model` the `task` and `num_labels` that the labels of the data call for, where the
/// config leaves them open. It comes before `model.from` is laid under that section. For evaluation a head
/// keeps its shape.
void choose_head(const Config& config, DataSplit split);

}  // namespace lockstep
