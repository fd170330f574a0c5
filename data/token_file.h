#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/data/hdf5_array.h>
#include <lockstep/data/token_dataset.h>

namespace lockstep {

/// The samples of one HDF5 file: its tokens, with their targets and mask. Not for several threads at once.
class TokenFile {
 public:
  /// Checks the file against `source`, and leaves it closed.
  TokenFile(std::string path, const DataSource& source);

  const std::string& path() const { return path_; }
  const Hdf5Array& tokens() const { return *tokens_; }
  std::span<Hdf5Array* const> arrays() const { return arrays_; }
  int64_t samples() const { return samples_; }
  int64_t seq_len() const { return seq_len_; }

  bool is_open() const { return open_; }
  void open();
  void close();

  /// As TokenDataset::read. `values` is scratch space for `seq_len() + 1` elements.
  void read(int64_t sample, std::span<int64_t> values, std::span<int32_t> inputs, std::span<int32_t> targets);

 private:
  void check_arrays() const;
  void check_prepared_attributes(hid_t dataset) const;
  void count_samples(std::optional<int64_t> seq_len);

  bool in_vocabulary(int64_t value) const { return value >= 0 && value < vocabulary_; }
  void apply_mask(int64_t first, std::span<int64_t> values, std::span<int32_t> targets);
  void apply_targets(int64_t first, std::span<int64_t> values, std::span<int32_t> targets);

  std::string path_;
  int64_t vocabulary_;
  std::optional<Hdf5Array> tokens_;
  std::optional<Hdf5Array> targets_;
  std::optional<Hdf5Array> mask_;
  std::vector<Hdf5Array*> arrays_;  // Those of the three that there are.
  int64_t seq_len_ = 0;
  int64_t samples_ = 0;
  int64_t stride_ = 0;  // Elements from the start of one sample to the next.
  bool open_ = false;
};

}  // namespace lockstep
