#include <algorithm>
#include <map>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/data/weights/weight_folder.h>

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";

// A broken link counts, so that opening it says what is wrong.
bool has_entry(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

// Judged by the name alone: in the Hugging Face cache, every file is a link out of its folder.
bool stays_inside(const fs::path& shard) {
  return shard.is_relative() && std::find(shard.begin(), shard.end(), "..") == shard.end();
}

std::map<std::string, std::vector<std::string>> names_by_shard(const fs::path& index) {
  const MappedFile file(index);
  if (file.bytes().size() > SafetensorsReader::kMaxHeaderBytes) {
    fail(Category::data, "{} has {} bytes, over the limit of {} for an index", index.string(),
         file.bytes().size(), SafetensorsReader::kMaxHeaderBytes);
  }
  const Json json = Json::parse(file.text(), nullptr, /*allow_exceptions=*/false);
  const auto map = json.find("weight_map");
  if (map == json.end() || !map->is_object() || map->empty()) {
    fail(Category::data, "{} is not JSON with a weight_map from tensor names to files", index.string());
  }
  std::map<std::string, std::vector<std::string>> names;
  for (const auto& [name, shard] : map->get_ref<const Json::object_t&>()) {
    if (!shard.is_string() || !stays_inside(shard.get<std::string>())) {
      fail(Category::data, "{} must give a file inside its own folder for tensor {}", index.string(), name);
    }
    names[shard.get<std::string>()].push_back(name);
  }
  return names;
}

}  // namespace

WeightFolder::WeightFolder(fs::path folder) : folder_(std::move(folder)) {
  std::error_code error;
  if (!fs::is_directory(folder_, error)) {
    fail(Category::data, "cannot open the model folder {}: {}", folder_.string(),
         error ? error.message() : "it is not a folder");
  }
  if (has_entry(folder_ / kSingleFile)) {
    tensors_ = files_.emplace_back(folder_ / kSingleFile).tensors();
  } else if (has_entry(folder_ / kIndexFile)) {
    open_shards(folder_ / kIndexFile);
  } else if (has_entry(folder_ / "pytorch_model.bin") ||
             has_entry(folder_ / "pytorch_model.bin.index.json")) {
    fail(Category::data,
         "{} has its weights only as pytorch_model.bin, a Python pickle, where {} was expected\n"
         "Load the model with transformers and call save_pretrained to convert it.",
         folder_.string(), kSingleFile);
  } else {
    fail(Category::data, "{} has no weights: {} or {} was expected", folder_.string(), kSingleFile,
         kIndexFile);
  }
}

void WeightFolder::open_shards(const fs::path& index) {
  for (const auto& [shard, names] : names_by_shard(index)) {
    const SafetensorsReader& file = files_.emplace_back(folder_ / shard);
    for (const std::string& name : names) {
      const StoredTensor* tensor = file.find(name);
      if (tensor == nullptr) {
        fail(Category::data, "{} has no tensor {}, though {} says so", file.path().string(), name,
             kIndexFile);
      }
      tensors_.push_back(*tensor);
    }
  }
  std::ranges::sort(tensors_, {}, &StoredTensor::name);
}

}  // namespace lockstep
