#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/data/files/input_stream.h>
#include <lockstep/data/prepare/prepare.h>
#include <lockstep/data/readers/arrow_reader.h>

namespace lockstep {

/// The inputs of `prepare` as streams: plain, gzip, zstd, Parquet and Arrow files, folders of them, and `-`
/// for standard input. All are opened at the start, so that a missing one does not waste the work before it.
class PrepareInputs {
 public:
  /// Without a `form`, Parquet and Arrow are refused. `options` must outlive it.
  PrepareInputs(const InputPaths& inputs, const PrepareOptions& options,
                const std::optional<ArrowForm>& form);
  PrepareInputs(const PrepareInputs&) = delete;
  PrepareInputs& operator=(const PrepareInputs&) = delete;

  const InputPaths& paths() const { return paths_; }
  size_t size() const { return paths_.size(); }
  bool is_arrow(size_t input) const { return is_arrow_[input]; }

  /// Whether any of them is known to hold records.
  bool has_json() const { return has_json_; }

  /// The first bytes of one that has not been opened.
  std::string start_of(size_t input);

  /// Each can be opened once, after the one before has been read to its end.
  InputStream open(size_t input);

 private:
  void check(InputStream& input);
  void report(int64_t done) const;

  InputPaths paths_;
  const PrepareOptions& options_;
  std::vector<bool> is_arrow_;
  std::vector<int64_t> bytes_before_{0};  // each input, and the end
  std::optional<ArrowReader> arrow_;
  std::optional<InputStream> standard_input_;
  bool has_json_ = false;
};

}  // namespace lockstep
