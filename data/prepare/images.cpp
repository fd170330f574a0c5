#include <algorithm>
#include <array>
#include <set>
#include <tuple>

#include <lockstep/core/base/log.h>
#include <lockstep/core/settings/text.h>
#include <lockstep/data/format/prepared_format.h>
#include <lockstep/data/prepare/labels.h>
#include <lockstep/data/readers/input_folder.h>

namespace lockstep {
namespace {

constexpr ElementType kImageByte{ElementType::Kind::unsigned_integer, 1};

// Pillow cannot read all of these. They are listed so that it says so, and no photo goes missing unnoticed.
bool has_image_name(const std::string& name) {
  constexpr auto kExtensions = std::to_array<std::string_view>(
      {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm",
       ".pbm", ".pnm", ".jp2", ".avif", ".heic", ".heif", ".jxl"});
  return std::ranges::count(kExtensions, lower_case(std::filesystem::path(name).extension().string())) > 0;
}

std::vector<std::string> image_files_in(const std::filesystem::path& folder) {
  if (std::error_code absent; !is_directory(folder, absent))
    fail(Category::data, "{} is no folder, where one of images was expected", folder.string());
  std::vector<std::string> files = visible_files_in(folder);
  const auto others = std::ranges::stable_partition(files, has_image_name);
  if (others.size() == files.size())
    fail(Category::data, "{} has no images, such as .jpg or .png files", folder.string());
  if (!others.empty()) {
    notice(fmt::format("left out {} of {} files that are not named as images are, the first being {}",
                       others.size(), files.size(), (folder / others.front()).string()));
  }
  files.erase(others.begin(), others.end());
  return files;
}

// Empty for a file that lies in the folder itself.
std::string subfolder_of(const std::string& file) {
  const size_t slash = file.find('/');
  return slash == std::string::npos ? "" : file.substr(0, slash);
}

std::vector<std::string> class_folders_of(const std::filesystem::path& folder,
                                          const std::vector<std::string>& files) {
  std::set<std::string> distinct;
  for (const std::string& file : files) distinct.insert(subfolder_of(file));
  if (distinct.erase("") > 0 && !distinct.empty()) {
    fail(Category::data, "{} has no class, unlike the images in {}\nMove it into the subfolder of its class.",
         (folder / *std::ranges::find(files, "", subfolder_of)).string(),
         (folder / *distinct.begin()).string());
  }
  std::vector<std::string> names(distinct.begin(), distinct.end());
  sort_naturally(names);
  // Among many classes, "bullet train" and "test tube" are no splits.
  constexpr size_t kMostSplits = 4;
  if (names.size() <= kMostSplits) check_one_split(folder, names);
  return names;
}

/// The files that cannot be decoded.
class BrokenImages {
 public:
  void add(const std::string& file, const std::string& problem) {
    constexpr int64_t kMostNamed = 10;
    if (++count_ <= kMostNamed) named_ += fmt::format("\n{}: {}", file, problem);
    if (count_ == kMostNamed + 1) named_ += "\nand more";
  }

  void report(size_t all, bool are_skipped) const {
    if (count_ == 0) return;
    if (are_skipped)
      return warn(fmt::format("left out {} of {} images that cannot be read{}", count_, all, named_));
    fail(Category::data, "{} of {} images cannot be read{}\nRemove them, or give --skip-broken.", count_, all,
         named_);
  }

 private:
  int64_t count_ = 0;
  std::string named_;
};

}  // namespace

Prepared prepare_images(const std::filesystem::path& folder, const std::filesystem::path& output,
                        const PrepareOptions& options, const ImageOptions& images) {
  const InputPaths inputs = {folder};
  const PrepareJob job(inputs, output, options);
  const std::vector<std::string> files = image_files_in(folder);
  const std::vector<std::string> classes = class_folders_of(folder, files);
  if (classes.empty() && !images.classes.empty())
    fail(Category::config, "--classes names subfolders, but the images in {} lie in none", folder.string());
  // A folder called 2019 is a class's name, and not its number.
  CsvOptions naming{.classes = images.classes};
  const bool has_numbers = std::ranges::any_of(
      classes, [](const std::string& name) { return csv_number(name, false).has_value(); });
  if (naming.classes.empty() && has_numbers && classes.size() <= kMostRecordedNames) naming.classes = classes;

  // The labels are judged first, since decoding may take hours.
  LabelColumn trial(job, naming);
  for (const std::string& name : classes)
    trial.add(PrepareJob::kTrain, name, [&] { return (folder / name).string(); });

  LabelColumn labels(job, naming);
  std::vector<Spool> pixels = job.spools();
  std::vector<Spool> names = job.spools();
  std::vector<Spool> name_lengths = job.spools();
  BrokenImages broken;
  Shape shape = {0, 0, 0};
  std::string first;
  std::array<int64_t, 2> counts{};
  read_images(folder, files, images.geometry, [&](size_t index, const DecodedImage& image) {
    if (options.on_progress) options.on_progress(static_cast<int64_t>(index) + 1, std::ssize(files));
    std::string path = folder / files[index];
    if (!image.problem.empty()) return broken.add(path, image.problem);
    if (first.empty()) std::tie(first, shape) = std::pair(path, image.shape);
    if (image.shape != shape) {
      fail(Category::data,
           "{} is {} x {} pixels, but {} is {} x {}\nGive --size or --processor, to resize them all.", path,
           image.shape[0], image.shape[1], first, shape[0], shape[1]);
    }
    const size_t part = job.output_of(counts[0] + counts[1]);
    ++counts[part];
    pixels[part].append(image.pixels);
    names[part].append(files[index]);
    name_lengths[part].append_value<int64_t>(std::ssize(files[index]));
    if (!classes.empty()) labels.add(part, subfolder_of(files[index]), [&] { return path; });
  });
  broken.report(files.size(), images.skips_broken);

  return job.write("images", [&](size_t part, PreparedFile& file) {
    const Shape all = {counts[part], shape[0], shape[1], shape[2]};
    file.add_rows(kImageFilesDataset, kImageByte, name_lengths[part], names[part]);
    file.add_array("inputs", kImageByte, all, pixels[part].from(0));
    std::string summary = "/inputs uint8" + to_string(all);
    if (!classes.empty()) summary += ", " + labels.write(part, file);
    return PreparedOutput{counts[part], summary};
  });
}

}  // namespace lockstep
