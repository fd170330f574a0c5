#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/data/datasets/labels.h>
#include <lockstep/data/datasets/tokens/text_dataset.h>
#include <lockstep/data/datasets/tokens/text_rows.h>
#include <lockstep/data/hdf5/read_plan.h>

namespace lockstep {

/// An encoder's samples in one HDF5 file: a text or two each, and a label. Not for several threads at once.
class TextFile {
 public:
  /// Finds the datasets that `source` and their defaults name. `rules` must outlive it.
  TextFile(std::string path, const TextSource& source, const TextRules& rules, OpenFiles& files);

  const std::string& path() const { return path_; }
  std::span<TextRows> texts() { return texts_; }

  /// Once the rules have a length, as are the two below.
  int64_t samples() const { return texts_.front().samples(); }
  FileReads reads() const;

  /// Overwrites what the file holds for a sample, and leaves the padding. Returns the first text's length.
  int64_t read(int64_t sample, std::span<int32_t> tokens, std::span<int32_t> types,
               std::span<int32_t> targets);

 private:
  std::string path_;
  std::vector<TextRows> texts_;
  std::optional<Labels> labels_;
};

}  // namespace lockstep
