#include <algorithm>
#include <cmath>
#include <filesystem>

#include <lockstep/core/base/activity.h>
#include <lockstep/data/datasets/agreement.h>
#include <lockstep/data/datasets/tokens/token_rows.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/files/hasher.h>
#include <lockstep/data/format/attributes.h>
#include <lockstep/data/format/prepared_format.h>
#include <lockstep/data/hdf5/library.h>
#include <lockstep/data/inspect/file_survey.h>

namespace lockstep {
namespace {

/// One file, opened as a data set would open it.
struct SurveyedFile {
  explicit SurveyedFile(const std::string& path) : path(path), id(open_hdf5_file(files.at(path).path())) {
    activity::beat();
  }

  bool has(const std::string& name) const { return H5Lexists(id, name.c_str(), H5P_DEFAULT) > 0; }
  Hdf5Id dataset(const std::string& name) const { return open_hdf5_dataset(id, path, name); }

  std::vector<std::string> names(const std::string& name, const char* attribute) const {
    return has(name) ? prepared_names(dataset(name), attribute) : std::vector<std::string>();
  }

  std::unique_lock<std::recursive_mutex> lock = lock_hdf5();
  OpenFiles files;
  std::string path;
  Hdf5Id id;
};

std::vector<hsize_t> axes_of(hid_t dataset) {
  const Hdf5Id space(H5Dget_space(dataset));
  std::vector<hsize_t> sizes(std::max(H5Sget_simple_extent_ndims(space), 0));
  H5Sget_simple_extent_dims(space, sizes.data(), nullptr);
  return sizes;
}

// Links to other files are left alone: they may lead nowhere, which matters only if they are read.
std::vector<std::string> own_members_of(hid_t file, const std::string& group) {
  std::vector<std::string> names;
  const auto add = [](hid_t /*group*/, const char* name, const H5L_info_t* link, void* list) -> herr_t {
    if (link->type != H5L_TYPE_EXTERNAL) static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return H5_ITER_CONT;
  };
  H5Literate_by_name(file, ("/" + group).c_str(), H5_INDEX_NAME, H5_ITER_INC, nullptr, add, &names,
                     H5P_DEFAULT);
  return names;
}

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

DataNeeds::Names classes_in_files(const std::vector<std::string>& files, const std::string& labels) {
  DataNeeds::Names longest;
  for (const std::string& path : expand_patterns(files)) {
    std::vector<std::string> names = SurveyedFile(path).names(labels, kClassesAttribute);
    if (names.size() > longest.list.size()) longest = {std::move(names), path};
  }
  return longest;
}

DataNeeds::Names columns_in_files(const std::vector<std::string>& files, const std::string& inputs) {
  DataNeeds::Names numbered;
  for (const std::string& path : expand_patterns(files)) {
    std::vector<std::string> names = SurveyedFile(path).names(inputs, kColumnsAttribute);
    if (!are_column_numbers(names)) return {std::move(names), path};
    if (numbered.list.empty()) numbered = {std::move(names), path};
  }
  return numbered;
}

std::optional<LabelRange> label_range_in(const std::vector<std::string>& files, const std::string& labels,
                                         double ceiling) {
  constexpr int64_t kLabelsAtATime = 1 << 16;
  std::optional<LabelRange> range;
  std::vector<double> values;
  for (const std::string& path : expand_patterns(files)) {
    SurveyedFile file(path);
    if (!file.has(labels)) continue;
    Hdf5Array array(file.id, path, labels, file.files);
    const int64_t count = element_count(array.layout().shape);
    if (count == 0) continue;
    if (array.layout().varying_rows || count != std::ranges::max(array.layout().shape)) return std::nullopt;
    for (int64_t first = 0; first < count; first += kLabelsAtATime) {
      values.resize(std::min(kLabelsAtATime, count - first));
      array.read(first, std::span(values));
      for (const double label : values) {
        if (label == kNoTarget || std::isnan(label)) continue;
        const LabelRange before = range.value_or(LabelRange{label, label});
        range = {std::min(before.lowest, label), std::max(before.highest, label),
                 before.is_whole && std::trunc(label) == label};
      }
      if (range && range->highest > ceiling) return range;
      activity::beat();
    }
  }
  return range;
}

FileContents survey_file(const std::string& path, const std::string& inputs) {
  const SurveyedFile file(path);
  const Hdf5Id own = file.dataset(inputs);
  const std::vector<hsize_t> shape = axes_of(own);
  FileContents contents{.records_mask = !prepared_names(own, kMaskAttribute).empty()};
  const std::filesystem::path group = std::filesystem::path(inputs).relative_path().parent_path();
  for (const std::string& member : own_members_of(file.id, group)) {
    const std::string name = group / member;
    const Hdf5Id dataset(H5Dopen2(file.id, name.c_str(), H5P_DEFAULT));
    if (!dataset.valid() || shape.empty()) continue;
    const std::vector<hsize_t> axes = axes_of(dataset);
    if (std::ranges::any_of(axes,
                            [&](hsize_t size) { return size == shape.front() || size == shape.back(); })) {
      const auto varies = [](hid_t array) { return H5Tget_class(Hdf5Id(H5Dget_type(array))) == H5T_VLEN; };
      contents.neighbours.push_back({name, axes == shape && varies(dataset) == varies(own)});
    }
  }
  return contents;
}

std::optional<int64_t> apparent_padding_in(const std::string& path, const std::string& tokens) {
  SurveyedFile file(path);
  Hdf5Array array(file.id, path, tokens, file.files);
  return apparent_padding(array, std::nullopt);
}

bool was_prepared_without_prompt(const std::string& path, const std::string& dataset) {
  const SurveyedFile file(path);
  const Hdf5Id tokens = file.dataset(dataset);
  return attribute_as_text(tokens, kContentAttribute) == kSentencesContent &&
         H5Aexists(tokens, kPromptAttribute) <= 0;
}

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
      if (std::string hash = attribute_as_text(dataset, kContentHashAttribute); !hash.empty())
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
