#include <algorithm>
#include <array>
#include <cctype>
#include <optional>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/text.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/files/input_stream.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/data/readers/input_folder.h>

namespace lockstep {
namespace {

bool is_hidden_name(const std::string& name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "Thumbs.db" || name == "desktop.ini";
}

// What the Hub, `datasets`, Spark, Megatron and `prepare` itself put beside the data.
bool is_side_file(const std::filesystem::path& path) {
  constexpr std::array<std::string_view, 8> kStems = {"readme",           "license",  "dataset_info",
                                                      "dataset_infos",    "_success", "_metadata",
                                                      "_common_metadata", "licence"};
  return std::ranges::count(kStems, lower_case(path.stem().string())) > 0 || path.extension() == ".h5" ||
         (path.extension() == ".idx" && exists(std::filesystem::path(path).replace_extension(".bin")));
}

bool has_word(const std::string& name, std::initializer_list<std::string_view> words) {
  std::string spaced = ' ' + lower_case(name) + ' ';
  std::ranges::replace_if(spaced, [](unsigned char letter) { return std::isalpha(letter) == 0; }, ' ');
  return std::ranges::any_of(words, [&](std::string_view word) {
    return spaced.find(fmt::format(" {} ", word)) != std::string::npos;
  });
}

// Such a folder may also hold the caches of `map`, which are Arrow files too.
std::optional<std::vector<std::string>> files_of_saved_dataset(const std::filesystem::path& folder) {
  if (exists(folder / "dataset_dict.json")) {
    fail(Category::data, "{} holds the splits of a data set\nName the folder of one, such as {}.",
         folder.string(), (folder / "train").string());
  }
  const std::filesystem::path state = folder / "state.json";
  if (!exists(state) || !exists(folder / "dataset_info.json")) return std::nullopt;
  try {
    const auto facts = nlohmann::json::parse(MappedFile(state).text());
    std::vector<std::string> names;
    for (const nlohmann::json& file : facts.at("_data_files")) names.push_back(file.at("filename"));
    return names;
  } catch (const nlohmann::json::exception& problem) {
    fail(Category::data, "{} does not list the data set's files: {}", state.string(), problem.what());
  }
}

std::vector<std::string> data_files_in(const std::filesystem::path& folder) {
  if (auto saved = files_of_saved_dataset(folder)) return *std::move(saved);
  std::vector<std::string> names = visible_files_in(folder);
  std::erase_if(names, [&](const std::string& name) {
    return is_side_file(folder / name) || InputFile(folder / name).size() == 0;
  });
  check_one_split(folder, names);
  const auto other = std::ranges::adjacent_find(names, std::not_equal_to(), extension_under_compression);
  if (other == names.end()) return names;
  fail(Category::data,
       "{} has files of several kinds, such as {} and {}\nName those that you want, as with a pattern.",
       folder.string(), other[0], other[1]);
}

}  // namespace

std::vector<std::string> visible_files_in(const std::filesystem::path& folder) {
  using Walk = std::filesystem::recursive_directory_iterator;
  std::vector<std::string> names;
  std::error_code error;
  for (Walk entry(folder, std::filesystem::directory_options::follow_directory_symlink, error);
       !error && entry != Walk(); entry.increment(error)) {
    std::error_code broken_link;  // which is reported when it is opened
    if (is_hidden_name(entry->path().filename())) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory(broken_link)) {
      names.push_back(entry->path().lexically_relative(folder));
    }
  }
  if (error) fail(Category::data, "cannot list the files in {}: {}", folder.string(), error.message());
  sort_naturally(names);
  return names;
}

void check_one_split(const std::filesystem::path& folder, const std::vector<std::string>& names) {
  const auto is_training = [](const std::string& name) { return has_word(name, {"train", "training"}); };
  const auto training = std::ranges::find_if(names, is_training);
  if (training == names.end()) return;
  const auto held_out = std::ranges::find_if(names, [&](const std::string& name) {
    return !is_training(name) &&
           has_word(name, {"test", "testing", "val", "valid", "validation", "dev", "eval"});
  });
  if (held_out == names.end()) return;
  fail(Category::data,
       "{} has both {} and {}, so held-out data would be trained on\nName one split at a time.",
       folder.string(), *training, *held_out);
}

std::vector<std::filesystem::path> expand_folders(const std::vector<std::filesystem::path>& inputs) {
  std::vector<std::filesystem::path> files;
  for (const std::filesystem::path& input : inputs) {
    if (std::error_code absent; input == "-" || !is_directory(input, absent)) {
      files.push_back(input);
      continue;
    }
    const std::vector<std::string> names = data_files_in(input);
    if (names.empty()) fail(Category::data, "{} is a folder with no data files", input.string());
    for (const std::string& name : names) files.push_back(input / name);
  }
  return files;
}

}  // namespace lockstep
