#pragma once

#include <memory>

#include <lockstep/data/datasets/dataset.h>

namespace lockstep {

class SampleArray;
struct OpenFiles;

struct LabelOptions {
  std::string dataset = "labels";
  int64_t offset = 0;  ///< `data.label_offset`: the stored label of the first class.
};

/// One file's target for each of its samples: a class, or some numbers. Use it from one thread at a time.
class Labels {
 public:
  /// Checks the dataset against `samples` and `needs`, whose targets are `label` or `values`. It takes the
  /// lock on HDF5 itself.
  Labels(const std::string& path, const LabelOptions& options, int64_t samples, const DataNeeds& needs,
         OpenFiles& files);
  Labels(Labels&&) noexcept;
  ~Labels();

  /// Fills the words of one sample's target. A value that is not one is an error with its row.
  void read(int64_t sample, std::span<int32_t> target);

  /// For plan_sample_reads, or through its `reads()` for plan_reads.
  SampleArray& array() const;

 private:
  struct Column;
  std::unique_ptr<Column> column_;
};

}  // namespace lockstep
