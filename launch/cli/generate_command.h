#pragma once

#include <optional>
#include <string>

#include <lockstep/experiment/config.h>
#include <lockstep/kernels/ops/matmul/quantized.h>
#include <lockstep/tools/generate/generation_config.h>

namespace lockstep {

struct GenerateOptions : GenerationChoices {
  std::string model;
  std::string prompt;
  std::optional<std::string> prompts_file;
  std::string tokenizer;  ///< Empty for the model's own.
  bool as_chat = false;
  bool as_json = false;
  uint64_t seed = 0;
  int batch_size = 8;
  DeviceChoice device = DeviceChoice::automatic;
  std::optional<DType> precision;  ///< Absent for `auto`.
  std::optional<Quantization> quantization;
};

/// Runs `lockstep generate`.
void generate(const GenerateOptions& options);

}  // namespace lockstep
