#pragma once

#include <lockstep/experiment/hugging_face/model_metadata.h>
#include <lockstep/experiment/hugging_face/weight_files.h>

// What PEFT needs to rebuild a LoRA run's model from its base and a small folder.
namespace lockstep {

struct Adapter {
  /// Refuses a run whose model PEFT would not rebuild. `allows_exact_base` lets a quantized base pass.
  Adapter(const ModelMetadata& metadata, const ModelOutline& model, const Tuning& tuning,
          bool allows_exact_base);

  /// Its tensors as PEFT names them and lays them out.
  std::vector<ExportedTensor> as_stored(const WeightSource& source, DType dtype) const;

  std::vector<LogicalTensor> tensors;           ///< The adapters, and a head that was trained with them.
  std::map<std::string, LogicalTensor> copies;  ///< Of some of those, by their other names.
  std::string config;                           ///< adapter_config.json
};

}  // namespace lockstep
