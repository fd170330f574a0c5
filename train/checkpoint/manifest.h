#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/kernels/ops/update/update_math.h>
#include <lockstep/optim/schedule.h>
#include <lockstep/train/checkpoint/identity.h>
#include <lockstep/train/spikes.h>

// A checkpoint's manifest.json. docs/reference/run-folder.md describes the format.
namespace lockstep {

/// How far a run has come: all of its state but the tensors.
struct TrainState {
  int64_t step = 0;
  int64_t position = 0;             ///< Samples taken so far. With `origin` it is the loader's whole state.
  UpdateState update{};             ///< Only its loss scale and counts are stored.
  std::optional<double> eval_loss;  ///< If these very weights were evaluated.
  Plateau plateau;                  ///< Before that evaluation.
  bool is_interim = false;          ///< Saved by the clock, between those that `checkpoint.every` asks for.
  SpikeDetector spikes;
  OrderOrigin origin;
  int64_t branch_step = 0;  ///< The last step of its trunk, if it is a branch.
};

struct FileDigest {
  /// Reads the whole file.
  static FileDigest of(const std::filesystem::path& file);

  int64_t bytes = 0;
  uint64_t checksum = 0;
};

struct Manifest {
  static constexpr const char* kFileName = "manifest.json";

  /// Nothing if the text is damaged. Throws if it is sound but from a newer Lockstep.
  static std::optional<Manifest> parse(const std::string& text, const std::filesystem::path& checkpoint);
  std::string to_json() const;

  TrainState train_state;
  RunIdentity identity;
  std::vector<FileDigest> shards;
  FileDigest metadata;
};

/// "shard-00003.safetensors"
std::string shard_name(size_t index);

/// Where in its logical tensor a stored rectangle begins.
struct RectangleName {
  /// Nothing if `text` is not of the form that `to_string` gives: "first_moment/model.norm.weight@0,0".
  static std::optional<RectangleName> parse(const std::string& text);
  std::string to_string() const;

  std::string tensor;  ///< With its kind and a slash in front: see LastingPart.
  int64_t row = 0;
  int64_t column = 0;
};

}  // namespace lockstep
