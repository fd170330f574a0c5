#include <lockstep/core/base/activity.h>
#include <lockstep/data/files/hasher.h>
#include <lockstep/data/hdf5/dataset_hashes.h>
#include <lockstep/data/hdf5/prepared_attributes.h>
#include <lockstep/data/hdf5/prepared_format.h>

namespace lockstep {
namespace {

constexpr size_t kMostHashedDatasets = 32;
constexpr int64_t kMostHashedNumbers = int64_t{1} << 24;

struct DatasetTally {
  // As doubles, so that the stored type does not matter.
  void read(hid_t dataset) {
    const hssize_t count = H5Sget_simple_extent_npoints(Hdf5Id(H5Dget_space(dataset)));
    numbers += count;
    is_whole = is_whole && count >= 0 && numbers <= kMostHashedNumbers;
    if (!is_whole || count == 0) return;
    std::vector<double> values(count);
    is_whole = H5Dread(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()) >= 0;
    hash.add(values);
  }

  Hasher hash;
  int64_t numbers = 0;
  bool is_whole = true;
};

}  // namespace

std::map<std::string, std::string> dataset_hashes(const std::vector<std::string>& files) {
  std::map<std::string, DatasetTally> tallies;
  std::map<std::string, std::vector<std::string>> recorded;
  for (const std::string& path : files) {
    activity::beat();
    const auto lock = lock_hdf5();
    const Hdf5Id file = open_hdf5_file(path);
    for (const std::string& name : hdf5_datasets_in(file, kMostHashedDatasets)) {
      if (name.starts_with(std::string(kTokenizerGroup) + '/')) continue;
      const Hdf5Id dataset = open_hdf5_dataset(file, path, name);
      tallies[name].read(dataset);  // even a prepared one may have been edited
      if (std::string hash = prepared_text_attribute(dataset, kContentHashAttribute); !hash.empty())
        recorded[name].push_back(std::move(hash));
    }
  }
  std::map<std::string, std::string> hashes;
  for (const auto& [name, tally] : tallies) {
    if (tally.is_whole) hashes["dataset /" + name] = tally.hash.hex();
  }
  // The count is in the name, since a file may gain a hash when it is prepared again with the same content.
  for (const auto& [name, of_files] : recorded) {
    Hasher all;
    for (const std::string& hash : of_files) all.add(hash);
    hashes[fmt::format("dataset /{} of {} prepared file(s)", name, of_files.size())] = all.hex();
  }
  return hashes;
}

}  // namespace lockstep
