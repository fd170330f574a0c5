#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <lockstep/core/graph/tensor_spec.h>

namespace lockstep {

class PreparedFile;

/// An HDF5 file of results, with a row in each dataset for each sample. Rows go straight to disk, in any
/// order. Failures are `io` errors. Use it from one thread at a time.
class PredictionFile {
 public:
  /// Fails now if `path` cannot be written. Nothing appears there before publish().
  PredictionFile(const std::filesystem::path& path, int64_t samples);
  ~PredictionFile();

  /// A dataset shaped [samples, ...], of FP32 or int32.
  void add(const std::string& name, const TensorSpec& sample);

  void write(const std::string& name, int64_t first_sample, std::span<const std::byte> whole_samples);

  /// Records them, if there are any, in the dataset's attribute `classes`.
  void set_class_names(const std::string& name, const std::vector<std::string>& names);

  /// Each sample of each dataset must have been written once.
  void publish();

 private:
  struct Output {
    int64_t sample_bytes;
    int64_t written = 0;
  };

  int64_t samples_;
  std::map<std::string, Output> outputs_;
  std::unique_ptr<PreparedFile> file_;
};

}  // namespace lockstep
