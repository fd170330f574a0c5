#pragma once

#include <filesystem>

#include <lockstep/experiment/hugging_face/model_metadata.h>
#include <lockstep/experiment/hugging_face/weight_source.h>

namespace lockstep {

struct ExportOptions {
  DType dtype = DType::f32;
  bool as_adapter = false;         ///< A PEFT folder. Otherwise adapters are merged into the weights.
  bool allows_exact_base = false;  ///< For an adapter that was trained on a quantized one.
  int64_t shard_bytes = 5'000'000'000;
  Team team;                    ///< For a whole model. Its first rank writes all but the weights.
  std::function<bool()> stops;  ///< See write_shards.
};

/// Writes a Hugging Face folder into one that exists and is empty, a few megabytes at a time.
void write_model(const ModelMetadata& metadata, const WeightSource& trained,
                 const std::filesystem::path& folder, const ExportOptions& options);

/// The weights that such a folder would hold: with the frozen ones, and with adapters merged.
WeightSource whole_weights(const ModelMetadata& metadata, const WeightSource& trained);

}  // namespace lockstep
