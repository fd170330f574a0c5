#include <array>
#include <utility>

#include <nlohmann/json.hpp>

#include <lockstep/core/settings/tree.h>
#include <lockstep/experiment/hugging_face/folder_keys.h>
#include <lockstep/experiment/hugging_face/image_processor.h>
#include <lockstep/experiment/hugging_face/model_folder.h>

namespace lockstep {
namespace {

constexpr Bounds kImageSide = at_least(1).at_most(1 << 16);
constexpr int64_t kPillowBilinear = 2;
constexpr int64_t kPillowBicubic = 3;

/// One of transformers' classes, with its defaults.
struct ProcessorClass {
  std::string name;
  int64_t size;
  bool size_is_square = false;  // if it is one number; otherwise that is the shorter side
  bool crops = false;
  int64_t resample = kPillowBicubic;
  std::vector<double> mean{0.5, 0.5, 0.5};
  std::vector<double> std{0.5, 0.5, 0.5};
};

ProcessorClass class_of_processor(const Settings& file, const Settings& model) {
  const std::array classes{ProcessorClass{"ConvNext", 384},
                           ProcessorClass{"ViT", 224, true, false, kPillowBilinear},
                           ProcessorClass{"Bit",
                                          224,
                                          false,
                                          true,
                                          kPillowBicubic,
                                          {0.48145466, 0.4578275, 0.40821073},
                                          {0.26862954, 0.26130258, 0.27577711}}};
  file.accept({"image_processor_type", "feature_extractor_type"});
  const char* key = file.has("image_processor_type") ? "image_processor_type" : "feature_extractor_type";
  const std::string name = file.get<std::string>(
      key, model.find<std::string>("model_type") == "vit" ? "ViTImageProcessor" : "ConvNextImageProcessor");
  for (const ProcessorClass& known : classes) {
    if (name.starts_with(known.name + "ImageProcessor") || name == known.name + "FeatureExtractor")
      return known;
  }
  file.refuse(key,
              "Lockstep follows only the processors of ConvNext, ViT and Bit. Remove the file, and say in "
              "`data` what it does");
}

// The shorter side, or the height and the width.
Shape read_image_size(const Settings& file, const char* key, int64_t fallback, bool is_square) {
  const Setting* written = file.as_written(key);
  if (written == nullptr || written->kind != Setting::Kind::mapping) {
    const auto sides = file.get<Shape>(key, {fallback}, kImageSide);
    return is_square && sides.size() == 1 ? Shape{sides[0], sides[0]} : sides;
  }
  const Settings size = file.section(key);
  Shape sides = size.has("shortest_edge") ? Shape{size.require<int64_t>("shortest_edge", kImageSide)}
                                          : Shape{size.require<int64_t>("height", kImageSide),
                                                  size.require<int64_t>("width", kImageSide)};
  refuse_unread_keys(size, FolderFile::preprocessor);
  return sides;
}

void read_geometry(const Settings& file, const ProcessorClass& kind, ModelRecord::Normalisation& steps) {
  file.accept({"size", "crop_size", "crop_pct", "resample"});
  const bool is_square = file.get<bool>("default_to_square", kind.size_is_square);
  if (file.get<bool>("do_resize", true)) {
    steps.resize = read_image_size(file, "size", kind.size, is_square);
    const auto filter = file.get<int64_t>("resample", kind.resample);
    if (filter != kPillowBilinear && filter != kPillowBicubic)
      file.refuse("resample", "only 2 and 3, bilinear and bicubic, are supported");
    steps.resample = filter == kPillowBilinear ? Resample::bilinear : Resample::bicubic;
  }
  // This class squeezes an image into a large square, but cuts a small one from its middle.
  if (kind.name == "ConvNext" && steps.resize.size() == 1) {
    const int64_t side = steps.resize[0];
    const auto share = file.get<double>("crop_pct", 0.875, at_least(0.01).at_most(1));
    steps.resize = {side, side};
    if (side < 384)
      steps.crop = std::exchange(steps.resize, {static_cast<int64_t>(static_cast<double>(side) / share)});
  }
  if (file.get<bool>("do_center_crop", kind.crops))
    steps.crop = read_image_size(file, "crop_size", 224, /*is_square=*/true);
}

}  // namespace

std::optional<ModelRecord::Normalisation> read_image_processor(const std::filesystem::path& folder) {
  const Settings processor = read_side_file(folder / "processor_config.json");
  const bool is_nested = processor.has("image_processor");
  if (!is_nested && !exists(folder / kPreprocessorFile)) return std::nullopt;
  const Settings file =
      is_nested ? processor.section("image_processor") : read_side_file(folder / kPreprocessorFile);
  const ProcessorClass kind = class_of_processor(file, read_side_file(folder / "config.json"));

  ModelRecord::Normalisation steps{.has_uint8_images = true};
  read_geometry(file, kind, steps);
  const auto factor = file.get<double>("rescale_factor", 1.0 / 255, above(0));
  const double scale = file.get<bool>("do_rescale", true) ? factor : 1;
  if (scale != 1.0 / 255) steps.scale = scale;  // which bytes have by default
  file.accept({"image_mean", "image_std"});
  if (file.get<bool>("do_normalize", true)) {
    steps.mean = file.get<std::vector<double>>("image_mean", kind.mean);
    steps.std = file.get<std::vector<double>>("image_std", kind.std, above(0));
  }
  refuse_unread_keys(file, FolderFile::preprocessor);
  return steps;
}

// Of transformers' classes, this one takes each step just as it is told.
std::string image_processor_for(const ModelRecord::Normalisation& steps, int64_t channels) {
  const auto for_each_channel = [&](const std::vector<double>& values, double neutral) {
    return values.size() > 1 ? values : std::vector(channels, values.empty() ? neutral : values[0]);
  };
  const auto size_of_image = [](const Shape& sides) {
    return sides.size() == 1 ? nlohmann::json{{"shortest_edge", sides[0]}}
                             : nlohmann::json{{"height", sides[0]}, {"width", sides[1]}};
  };
  nlohmann::json file{{"image_processor_type", "BitImageProcessor"},
                      {"do_convert_rgb", channels == 3},
                      {"do_resize", !steps.resize.empty()},
                      {"resample", steps.resample == Resample::bilinear ? kPillowBilinear : kPillowBicubic},
                      {"do_center_crop", !steps.crop.empty()},
                      {"do_rescale", true},
                      {"rescale_factor", steps.scale.value_or(1.0 / 255)},
                      {"do_normalize", true},
                      {"image_mean", for_each_channel(steps.mean, 0)},
                      {"image_std", for_each_channel(steps.std, 1)}};
  if (!steps.resize.empty()) file["size"] = size_of_image(steps.resize);
  if (!steps.crop.empty()) file["crop_size"] = size_of_image(steps.crop);
  return file.dump(2) + "\n";
}

}  // namespace lockstep
