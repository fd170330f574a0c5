#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <lockstep/data/hdf5/array.h>
#include <lockstep/data/hdf5/read_plan.h>

namespace lockstep {

/// An HDF5 dataset of finite numbers, with a sample at each index of one axis. Messages call that index the
/// row, whichever axis it is. Not for several threads at once.
class SampleArray {
 public:
  /// Inspects a dataset of `file`, which is open at `path`: hold the lock on HDF5 meanwhile.
  SampleArray(hid_t file, const std::string& path, const std::string& name, OpenFiles& files);

  /// Before any read. Otherwise the samples lie along the first axis.
  void set_sample_axis(size_t axis);

  const Hdf5Layout& layout() const { return array_.layout(); }
  bool is_packed() const { return array_.is_packed(); }
  int64_t samples() const { return layout().shape[axis_]; }

  /// The dataset's shape without the axis of samples.
  const Shape& sample_shape() const { return sample_shape_; }

  /// "train.h5, dataset /inputs".
  std::string where() const { return array_.where(); }

  /// The same, followed by ", row 3".
  std::string where(int64_t sample) const;

  /// The same, followed by the place in the sample: ", column 7" or ", element [7, 1]".
  std::string where(int64_t sample, int64_t element) const;

  /// A sample's elements in the order in which they are stored. One that is no finite float32 is an error.
  void read(int64_t sample, std::vector<double>& values);

  ArrayRead reads() { return {&array_, element_count(sample_shape_), axis_}; }

  /// In how many separate pieces a sample is stored.
  int64_t pieces() const { return pieces_; }

  /// Whether reading a sample also makes ready those that follow it, until others take their place.
  bool reads_ahead();

  /// From the first read on, an array whose samples are in pieces stays in memory, as doubles.
  void keep_whole() { keeps_whole_ = true; }

 private:
  void read_through_window(int64_t sample, std::span<double> values);
  void fill_window(int64_t first, int64_t count);

  Hdf5Array array_;
  OpenFiles& files_;
  size_t axis_ = 0;
  Shape sample_shape_;
  int64_t pieces_ = 1;

  // Neighbouring samples share the reads of their pieces.
  std::vector<double> window_;
  int64_t window_first_ = 0;
  int64_t window_samples_ = 0;
  int64_t last_read_ = -1;
  bool keeps_whole_ = false;
};

/// As plan_reads, for the arrays of each file of one source. It also decides which of them stay in memory.
std::string plan_sample_reads(std::span<const std::vector<SampleArray*>> files, OpenFiles& open_files);

}  // namespace lockstep
