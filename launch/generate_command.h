#pragma once

#include <optional>
#include <string>

#include <lockstep/kernels/quantized.h>
#include <lockstep/train/config.h>

namespace lockstep {

struct GenerateOptions {
  std::string model;
  std::string prompt;
  std::optional<std::string> prompts_file;
  std::string tokenizer;  ///< Empty for the model's own.
  bool as_chat = false;
  bool as_json = false;
  int64_t max_tokens = 100;
  std::optional<double> temperature;  ///< These three default to the folder's generation_config.json.
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  uint64_t seed = 0;
  int batch_size = 8;
  DeviceChoice device = DeviceChoice::automatic;
  std::optional<DType> precision;  ///< Absent for `auto`.
  std::optional<Quantization> quantization;
};

/// Runs `lockstep generate`.
void generate(const GenerateOptions& options);

}  // namespace lockstep
