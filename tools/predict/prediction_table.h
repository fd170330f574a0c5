#pragma once

#include <lockstep/data/files/file.h>
#include <lockstep/data/files/spool.h>
#include <lockstep/data/format/output_guard.h>
#include <lockstep/nn/model.h>

namespace lockstep {

/// A CSV file with a line of predictions for each sample. They wait on disk until all can be put in order.
class PredictionTable {
 public:
  /// A file with only such columns as these tables have.
  static OutputKind kind();

  /// `names` are those of the classes, labels or values, if they have any. Fails now if `path` cannot be
  /// written. Nothing appears there before publish().
  PredictionTable(const std::filesystem::path& path, Task task, std::vector<std::string> names);

  /// The model's outputs for some consecutive samples, in any order.
  void add(int64_t first_sample, std::span<const float> values);

  /// Each sample has `width` outputs.
  void publish(int64_t width);

 private:
  struct Stretch {
    int64_t first_sample, offset, values;
  };

  std::string name_of(size_t output) const;
  std::string header(int64_t width) const;
  std::string cells_for(std::span<const float> outputs) const;

  Task task_;
  std::vector<std::string> names_;
  StagedFile staged_;
  Spool spool_;
  std::vector<Stretch> stretches_;
};

}  // namespace lockstep
