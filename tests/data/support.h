#pragma once

#include <filesystem>
#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <lockstep/core/graph/tensor_spec.h>
#include <lockstep/data/datasets/tokens/sequence_dataset.h>
#include <lockstep/data/hdf5/library.h>

namespace lockstep {

using Values = std::vector<int64_t>;
using Tokens = std::vector<int32_t>;

/// Runs each test in an empty working directory of its own.
class InTemporaryFolder : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

 private:
  std::filesystem::path previous_;
  std::filesystem::path folder_;
};

/// Lowers a resource limit while it lives. A write past RLIMIT_FSIZE then fails as on a full disk.
class LowerLimit {
 public:
  LowerLimit(int resource, rlim_t value);
  ~LowerLimit();

 private:
  int resource_;
  rlimit previous_{};
};

/// A dataset to write. Without a shape it is 1-D; without values it is created and left unwritten.
struct Array {
  std::string name = "tokens";
  Values values;
  Shape shape;
  hid_t type = H5T_STD_I32LE;
  Shape chunk;
  std::function<void(hid_t)> configure;  ///< Is given the creation properties.
};

void gzip(hid_t creation);

/// Adds the dataset to an HDF5 file, which is created if need be.
void write_array(const std::string& path, const Array& array);

/// The same for rows of varying length.
void write_rows(const std::string& path, const std::string& name, std::vector<Values> rows);

/// Opens a dataset for writing. Its file closes with it.
Hdf5Id edit_array(const std::string& path, const std::string& name);

void write_text(const std::filesystem::path& path, const std::string& text);
std::string read_text(const std::filesystem::path& path);
std::vector<std::string> files_in(const std::filesystem::path& folder);

/// first, first + 1, ...
Values count_up(int64_t count, int64_t first = 0);

struct Sample {
  Tokens inputs;
  Tokens targets;
};

Sample read_sample(const Dataset& dataset, int64_t index);

/// Whether `action` throws an Error of this category whose message holds all of `parts`.
testing::AssertionResult fails(Category category, std::initializer_list<std::string> parts,
                               const std::function<void()>& action);

/// The same for opening a data set and reading all of it.
testing::AssertionResult reading_fails(const SequenceSource& source, std::initializer_list<std::string> parts,
                                       Category category = Category::data);

}  // namespace lockstep
