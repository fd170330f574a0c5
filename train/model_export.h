#pragma once

#include <filesystem>

#include <lockstep/train/model_card.h>
#include <lockstep/train/weight_source.h>

namespace lockstep {

struct ExportOptions {
  DType dtype = DType::f32;
  bool as_adapter = false;  ///< A PEFT folder. Otherwise adapters are merged into the weights.
  int64_t shard_bytes = 5'000'000'000;
};

/// Writes a Hugging Face folder into one that exists and is empty, a few megabytes at a time.
void write_model(const ModelCard& card, const BlockSource& trained, const std::filesystem::path& folder,
                 const ExportOptions& options);

/// Writes a run's model. It takes the place of the folder that is there only once it is whole.
void replace_model(const ModelCard& card, const BlockSource& trained, const std::filesystem::path& folder);

/// Writes into a folder that may hold other things. Once the new files are whole, all of an earlier model's
/// go.
void write_model_among_files(const ModelCard& card, const BlockSource& trained,
                             const std::filesystem::path& folder, const ExportOptions& options);

}  // namespace lockstep
