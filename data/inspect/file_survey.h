#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/data/datasets/dataset.h>

// What can be learnt of HDF5 files before it is settled how a model reads them. `files` are paths or globs,
// and those that lack the dataset say nothing.
namespace lockstep {

/// The longest list of classes that the files record.
DataNeeds::Names classes_in_files(const std::vector<std::string>& files, const std::string& labels);

/// The first list of columns that they record. Names come before the numbers of a table without a header.
DataNeeds::Names columns_in_files(const std::vector<std::string>& files, const std::string& inputs);

struct LabelRange {
  double lowest = 0;
  double highest = 0;
  bool is_whole = true;
};

/// Nothing unless the files have one label a sample. It reads no further once it has seen one above
/// `ceiling`.
std::optional<LabelRange> label_range_in(const std::vector<std::string>& files, const std::string& labels,
                                         double ceiling);

/// What a file holds about its samples, besides the inputs.
struct FileContents {
  struct Neighbour {
    std::string name;  ///< From the root, without a leading slash.
    bool is_shaped_alike = false;
  };

  /// The datasets in the inputs' group that have an axis as long as their first or their last.
  std::vector<Neighbour> neighbours;
  bool records_mask = false;
};

FileContents survey_file(const std::string& path, const std::string& inputs);

/// The token with which a file's rows look padded.
std::optional<int64_t> apparent_padding_in(const std::string& path, const std::string& tokens);

/// False for a dataset from elsewhere, whose tokens are the user's own.
bool was_prepared_without_prompt(const std::string& path, const std::string& dataset);

/// What can be known cheaply of the content of HDF5 files, however large: a hash for each name of a dataset,
/// through all files. A prepared dataset brings its own, and small ones such as labels are read.
std::map<std::string, std::string> dataset_hashes(const std::vector<std::string>& files);

}  // namespace lockstep
