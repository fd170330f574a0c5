#include "support.h"

#include <algorithm>
#include <csignal>
#include <fstream>
#include <numeric>
#include <sstream>

namespace lockstep {

namespace fs = std::filesystem;

void InTemporaryFolder::SetUp() {
  std::string name = fs::temp_directory_path() / "lockstep-data-XXXXXX";
  ASSERT_NE(mkdtemp(name.data()), nullptr);
  folder_ = name;
  previous_ = fs::current_path();
  fs::current_path(folder_);
  const auto lock = lock_hdf5();  // The first one sets the library up, as in the program.
}

void InTemporaryFolder::TearDown() {
  fs::current_path(previous_);
  fs::remove_all(folder_);
}

LowerLimit::LowerLimit(int resource, rlim_t value) : resource_(resource) {
  std::signal(SIGXFSZ, SIG_IGN);
  getrlimit(resource, &previous_);
  const rlimit lowered{value, previous_.rlim_max};
  EXPECT_EQ(setrlimit(resource, &lowered), 0);
}

LowerLimit::~LowerLimit() {
  setrlimit(resource_, &previous_);
}

void gzip(hid_t creation) {
  H5Pset_shuffle(creation);
  H5Pset_deflate(creation, 1);
}

void write_array(const std::string& path, const Array& array) {
  const Hdf5Check check{Category::internal, "cannot write " + path};
  const Hdf5Id file(check(fs::exists(path)
                              ? H5Fopen(path.c_str(), H5F_ACC_RDWR, H5P_DEFAULT)
                              : H5Fcreate(path.c_str(), H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT)));
  std::vector<hsize_t> shape(array.shape.begin(), array.shape.end());
  if (shape.empty()) shape = {array.values.size()};
  const int rank = static_cast<int>(shape.size());
  const Hdf5Id space(check(H5Screate_simple(rank, shape.data(), nullptr)));

  const Hdf5Id link(H5Pcreate(H5P_LINK_CREATE));
  H5Pset_create_intermediate_group(link, 1);
  const Hdf5Id creation(H5Pcreate(H5P_DATASET_CREATE));
  const std::vector<hsize_t> chunk(array.chunk.begin(), array.chunk.end());
  if (!chunk.empty()) check(H5Pset_chunk(creation, rank, chunk.data()));
  if (array.configure) array.configure(creation);

  const Hdf5Id dataset(
      check(H5Dcreate2(file, array.name.c_str(), array.type, space, link, creation, H5P_DEFAULT)));
  if (array.values.empty()) return;
  check(H5Dwrite(dataset, H5T_NATIVE_INT64, H5S_ALL, H5S_ALL, H5P_DEFAULT, array.values.data()));
}

void write_rows(const std::string& path, const std::string& name, std::vector<Values> rows) {
  write_array(path,
              {.name = name, .shape = {std::ssize(rows)}, .type = Hdf5Id(H5Tvlen_create(H5T_STD_I16BE))});
  std::vector<hvl_t> stored(rows.size());
  std::ranges::transform(rows, stored.begin(), [](Values& row) { return hvl_t{row.size(), row.data()}; });
  const Hdf5Id type(H5Tvlen_create(H5T_NATIVE_INT64));
  EXPECT_GE(H5Dwrite(edit_array(path, name), type, H5S_ALL, H5S_ALL, H5P_DEFAULT, stored.data()), 0);
}

Hdf5Id edit_array(const std::string& path, const std::string& name) {
  return open_hdf5_dataset(Hdf5Id(H5Fopen(path.c_str(), H5F_ACC_RDWR, H5P_DEFAULT)), path, name);
}

void write_text(const fs::path& path, const std::string& text) {
  std::ofstream(path) << text;
}

std::string read_text(const fs::path& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

std::vector<std::string> files_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder)) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

Values count_up(int64_t count, int64_t first) {
  Values values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

Sample read_sample(const Dataset& dataset, int64_t index) {
  Sample sample{Tokens(dataset.format().inputs.columns()), Tokens(dataset.format().inputs.columns())};
  dataset.read(index, sample.inputs, sample.targets);
  return sample;
}

testing::AssertionResult fails(Category category, std::initializer_list<std::string> parts,
                               const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const auto is_said = [&](const std::string& part) {
      return error.message.find(part) != std::string::npos;
    };
    if (error.category == category && std::ranges::all_of(parts, is_said)) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "threw " << error.report();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

testing::AssertionResult reading_fails(const SequenceSource& source, std::initializer_list<std::string> parts,
                                       Category category) {
  return fails(category, parts, [&] {
    const auto dataset = open_sequences(source);
    for (int64_t index = 0; index < dataset->samples(); ++index) read_sample(*dataset, index);
  });
}

}  // namespace lockstep
