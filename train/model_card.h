#pragma once

#include <lockstep/data/tokenizer_files.h>
#include <lockstep/train/experiment.h>

namespace lockstep {

/// All of a trained model but its trained weights. Every checkpoint has one, so it can be exported on its
/// own.
struct ModelCard {
  static constexpr const char* kFileName = "model.cbor";

  /// The tokenizer is that of `model.from`, unless there is none or the data brings a chat template.
  static ModelCard of(const Experiment& experiment);

  static ModelCard parse(std::string_view bytes, const std::filesystem::path& file);
  std::string to_bytes() const;

  std::string config;      ///< config.json
  std::string generation;  ///< generation_config.json, for a model that generates.
  std::string tuning;      ///< The section `finetune`, as JSON.
  TokenizerFiles tokenizer;

  // Where the frozen weights come from.
  std::optional<std::filesystem::path> base;
  uint64_t seed = 0;
  std::string frozen_fingerprint;
};

}  // namespace lockstep
