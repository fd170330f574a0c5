#pragma once

#include <lockstep/experiment/data_config.h>
#include <lockstep/experiment/hugging_face/model_record.h>

namespace lockstep {

/// Gives `data` the normalisation that the model records, where it has none of its own, and resolves
/// `standardize`. Training may choose another, which the record then gets. Otherwise another is refused.
void settle_normalisation(DataConfig& data, ModelRecord& record, bool trains, const DataNeeds& needs);

}  // namespace lockstep
