#pragma once

#include <array>

#include <lockstep/core/base/team.h>
#include <lockstep/data/tokenizer/tokenizer_files.h>
#include <lockstep/experiment/experiment.h>

namespace lockstep {

/// What a multimodal folder holds for its processor.
inline constexpr const char* kProcessorTemplateFile = "chat_template.json";
inline constexpr std::array kProcessorFiles{"preprocessor_config.json", "video_preprocessor_config.json",
                                            "processor_config.json", kProcessorTemplateFile};

/// All of a trained model but its trained weights. Every checkpoint has one, so it can be exported on its
/// own.
struct ModelMetadata {
  static constexpr const char* kFileName = "model.cbor";

  /// The tokenizer is `model.tokenizer` or that of `model.from`, unless there is none or the data brings a
  /// chat template. It leaves `frozen_fingerprint` empty, since all ranks work that out.
  static ModelMetadata of(const Experiment& experiment);

  static ModelMetadata parse(std::string_view bytes, const std::filesystem::path& file);
  std::string to_bytes() const;

  std::string config;      ///< config.json
  std::string generation;  ///< generation_config.json, for a model that generates.
  std::string tuning;      ///< The section `finetune`, as JSON.
  TokenizerFiles tokenizer;
  std::map<std::string, std::string>
      side_files;  ///< For an image processor or sentence-transformers, by name.

  /// The numbers that training gives to named classes. Without them it goes by the data's own.
  std::vector<std::string> classes;

  // Where the frozen weights come from.
  std::optional<std::filesystem::path> base;
  int64_t stored_vocabulary = 0;  ///< See ModelOutline.
  uint64_t seed = 0;
  std::string frozen_fingerprint;
  std::string carried_fingerprint;  ///< Of the tensors that an export copies from the base.
};

/// Refuses a base that is gone, or that does not hold the model's frozen weights and carried tensors.
void check_base(const ModelMetadata& metadata, const ModelOutline& model, const Team& team = {});

}  // namespace lockstep
