#pragma once

#include <filesystem>
#include <optional>

#include <lockstep/train/run.h>

// The jobs that write a model's outputs to a file. All ranks call them, and the first writes.
namespace lockstep {

/// `lockstep predict`.
void write_predictions(Run& run, Config config, const std::filesystem::path& output);

struct EmbedRequest {
  /// The config that embeds with this model.
  Config config() const;

  std::string model;
  std::string texts;
  std::string output;
  std::optional<std::string> pooling;
  std::optional<std::string> prompt;
  std::optional<int64_t> max_length;
  std::optional<int64_t> batch_size;
  std::optional<DType> precision;  ///< Absent for `auto`.
  DeviceChoice device = DeviceChoice::automatic;
};

/// `lockstep embed`.
void write_embeddings(Run& run, Config config, const EmbedRequest& request);

}  // namespace lockstep
