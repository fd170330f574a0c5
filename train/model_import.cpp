#include <algorithm>
#include <map>
#include <set>

#include <lockstep/data/weight_folder.h>
#include <lockstep/train/model_import.h>

namespace lockstep {
namespace {

constexpr std::string_view kHeadWeight = "lm_head.weight";

class FolderWeights {
 public:
  FolderWeights(const std::filesystem::path& path, const ModelOutline& model)
      : folder_(path), traits_(model.traits) {
    for (const LogicalTensor& tensor : model.tensors) {
      if (is_adapter(tensor.name)) continue;
      const StoredTensor& stored = locate(tensor.name);
      if (stored.shape != tensor.shape) {
        refuse(fmt::format("{} has the shape {}, but the model's config gives {}", stored.name,
                           to_string(stored.shape), to_string(tensor.shape)));
      }
      if (!stored.dtype || !is_floating(*stored.dtype)) {
        refuse(fmt::format("{} is stored as {}, but F32, BF16 or F16 was expected", stored.name,
                           stored.stored_dtype));
      }
      sources_[tensor.name] = &stored;
    }
    refuse_leftovers();
  }

  void read(const LogicalTensor& tensor, const Block& block, float* values) const {
    const StoredTensor& stored = *sources_.at(tensor.name);
    for (int64_t row = 0; row < block.rows.count; ++row) {
      const int64_t first = (block.rows.first + row) * tensor.columns() + block.columns.first;
      convert(&stored.bytes[first * size_of(*stored.dtype)], *stored.dtype,
              values + row * block.columns.count, DType::f32, block.columns.count);
    }
    const size_t row_bytes = tensor.columns() * size_of(*stored.dtype);
    MappedFile::release(stored.bytes.subspan(block.rows.first * row_bytes, block.rows.count * row_bytes));
  }

 private:
  const StoredTensor& locate(const std::string& name) const {
    const std::string& prefix = traits_.folders.base_prefix;
    const StoredTensor* stored = folder_.find(name);
    if (stored == nullptr && name.starts_with(prefix)) stored = folder_.find(name.substr(prefix.size()));
    // Of two tied tensors a file may keep either.
    if (stored == nullptr && traits_.tied && name == traits_.folders.embedding)
      stored = folder_.find(kHeadWeight);
    if (stored == nullptr) {
      refuse(fmt::format("the tensor {} is missing{}", name,
                         name == kHeadWeight ? ", and tie_word_embeddings is false" : ""));
    }
    return *stored;
  }

  void refuse_leftovers() const {
    std::set<const StoredTensor*> used;
    for (const auto& [name, stored] : sources_) used.insert(stored);
    for (const StoredTensor& stored : folder_.tensors()) {
      const auto ends_with = [&](const std::string& ending) { return stored.name.ends_with(ending); };
      if (used.contains(&stored) || std::ranges::any_of(traits_.folders.ignorable, ends_with)) continue;
      if (!traits_.tied || stored.name != kHeadWeight) {
        refuse(fmt::format("the tensor {} is not part of the model that the config describes", stored.name));
      }
      if (!std::ranges::equal(stored.bytes, sources_.at(traits_.folders.embedding)->bytes)) {
        refuse(
            fmt::format("{} differs from the embedding that it is tied to; set "
                        "model.tie_word_embeddings=false to keep both",
                        stored.name));
      }
    }
  }

  [[noreturn]] void refuse(const std::string& problem) const {
    fail(Category::data, "{}\nin the model folder {}", problem, folder_.path().string());
  }

  WeightFolder folder_;
  ModelTraits traits_;
  std::map<std::string, const StoredTensor*> sources_;
};

}  // namespace

BlockSource folder_weights(const std::filesystem::path& folder, const ModelOutline& model) {
  return std::bind_front(&FolderWeights::read, std::make_shared<FolderWeights>(folder, model));
}

}  // namespace lockstep
