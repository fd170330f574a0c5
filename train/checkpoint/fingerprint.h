#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/experiment/experiment.h>

namespace lockstep {

/// A data set's content in brief, wherever its files are. Hashing all of it could take hours.
struct DataFingerprint {
  enum class Unreadable { tolerate, refuse };

  /// Where the team has shared out the opening of files, it shares this too.
  static DataFingerprint of(const Dataset& data, Unreadable unreadable, const Team& team = {});

  /// Those of one of its sources.
  std::span<const uint32_t> probes_of(size_t source, std::span<const MixedSource> sources) const;

  /// Of all probes.
  uint32_t hash() const;

  /// "sample 7 of web"
  static std::string describe_probe(int64_t probe, std::span<const MixedSource> sources);

  int64_t samples = 0;
  int64_t seq_len = 0;           ///< The words of a sample's inputs.
  std::vector<uint32_t> probes;  ///< Hashes of each source's evenly spaced samples; 0 if unreadable.

  bool operator==(const DataFingerprint&) const = default;
};

/// Hashes, by the name of what they stand for. Two runs are compared in those that both have.
using ContentHashes = std::map<std::string, std::string>;
inline constexpr const char* kBaseWeights = "the weights of model.from";
inline constexpr const char* kFrozenModel = "the frozen model ";  ///< Its scope follows.

/// Hashes of the training data and of the weights that the run starts from. The time that they take is
/// bounded whatever the size of either, but for opening each file.
ContentHashes contents_of(const Experiment& experiment);

/// That of a Hugging Face folder's weights, if they can be read.
std::optional<std::string> hash_of_weights(const std::filesystem::path& path);

}  // namespace lockstep
