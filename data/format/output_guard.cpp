#include <algorithm>

#include <lockstep/data/files/file.h>
#include <lockstep/data/format/output_guard.h>
#include <lockstep/data/format/prepared_format.h>
#include <lockstep/data/hdf5/library.h>

namespace lockstep {
namespace {

enum class Hdf5Author { other, prepare, predict };

// A file to which someone has added a dataset is theirs.
Hdf5Author author_of(const std::filesystem::path& path) {
  constexpr size_t kMoreThanWeWrite = 1000;
  const auto lock = lock_hdf5();
  const Hdf5Id file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, hdf5_file_access()));
  if (!file.valid()) return Hdf5Author::other;
  Hdf5Author author = Hdf5Author::other;
  for (const std::string& name : hdf5_datasets_in(file, kMoreThanWeWrite)) {
    if (name.starts_with(std::string(kTokenizerGroup) + '/')) continue;
    if (H5Aexists_by_name(file, name.c_str(), kFormatAttribute, H5P_DEFAULT) <= 0) return Hdf5Author::other;
    if (author != Hdf5Author::predict)
      author = name == "predictions" || name == "embeddings" ? Hdf5Author::predict : Hdf5Author::prepare;
  }
  return author;
}

}  // namespace

OutputKind OutputKind::prepared_data() {
  return {"a file that lockstep prepare wrote",
          [](const std::filesystem::path& path) { return author_of(path) == Hdf5Author::prepare; }};
}

OutputKind OutputKind::predictions() {
  return {"a file that lockstep predict or embed wrote",
          [](const std::filesystem::path& path) { return author_of(path) == Hdf5Author::predict; }};
}

OutputKind OutputKind::text(std::string_view name, std::string_view mark) {
  return {name, [mark](const std::filesystem::path& path) {
            return MappedFile(path).text().substr(0, 1024).find(mark) != std::string_view::npos;
          }};
}

OutputKind OutputKind::anything() {
  return {"", [](const std::filesystem::path& /*path*/) { return true; }};
}

void check_output(const std::filesystem::path& output, const OutputKind& kind,
                  const std::vector<std::filesystem::path>& inputs) {
  std::error_code absent;
  const std::filesystem::path place = resolved_path(output);
  const std::filesystem::file_status found = status(place, absent);
  if (!output.has_filename() || (exists(found) && !is_regular_file(found))) {
    fail(Category::config, "the output \"{}\" is {}", output.string(),
         is_directory(found) ? "a folder, not a regular file" : "not a regular file's name");
  }
  for (const std::filesystem::path& input : inputs) {
    if (equivalent(input, place, absent))
      fail(Category::config, "the output {} would replace the input {}", output.string(), input.string());
  }
  check_outside_checkpoints(output);
  if (exists(found) && !is_empty(place) && !kind.is_one(place)) {
    fail(Category::config,
         "the output would replace {}, which is not {}\nName another output, or remove it first.",
         output.string(), kind.name);
  }
}

void check_outside_checkpoints(const std::filesystem::path& output) {
  std::error_code absent;
  for (std::filesystem::path above = resolved_path(output); above.has_relative_path();
       above = above.parent_path()) {
    const bool is_checkpoint =
        exists(above / "manifest.json", absent) && exists(above / "shard-00000.safetensors", absent);
    const bool is_store = above.filename() == "checkpoints" &&
                          exists(above.parent_path() / "status.json", absent) &&
                          exists(above.parent_path() / ".lock", absent);
    if (is_checkpoint || is_store)
      fail(Category::config, "{} is among a run's checkpoints\nName another place.", output.string());
  }
}

}  // namespace lockstep
