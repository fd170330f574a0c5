#include <cstring>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/activity.h>
#include <lockstep/data/weights/safetensors.h>
#include <lockstep/train/checkpoint/manifest.h>
#include <lockstep/train/checkpoint/shard_index.h>

namespace lockstep {
namespace {

void list_rectangles(const std::filesystem::path& file, size_t shard, nlohmann::json& list) {
  constexpr size_t kLargestVector = size_t{1} << 20;
  const SafetensorsReader reader(file);
  for (const StoredTensor& stored : reader.tensors()) {
    const std::optional<RectangleName> name = RectangleName::parse(stored.name);
    if (!name || stored.dtype != DType::f32 || stored.shape.size() != 2)
      fail(Category::io, "{} holds {}, which is no rectangle of a checkpoint", file.string(), stored.name);
    const auto* bytes = reinterpret_cast<const uint8_t*>(stored.bytes.data());
    const bool is_vector = stored.shape[1] == 1 && stored.bytes.size() <= kLargestVector;
    list.push_back({name->tensor, name->row, stored.shape[0], name->column, stored.shape[1], shard,
                    nlohmann::json::binary({bytes, bytes + (is_vector ? stored.bytes.size() : 0)})});
  }
  activity::beat();
}

void copy_rectangle(const Rectangle& common, const Rectangle& stored, const std::byte* from,
                    const Rectangle& wanted, float* to) {
  const auto index_in = [&](const Rectangle& whole, int64_t row) {
    return (row - whole.rows.first) * whole.columns.count + common.columns.first - whole.columns.first;
  };
  for (int64_t row = common.rows.first; row < common.rows.end(); ++row)
    std::memcpy(to + index_in(wanted, row), from + index_in(stored, row) * sizeof(float),
                common.columns.count * sizeof(float));
}

}  // namespace

ShardIndex::ShardIndex(std::filesystem::path checkpoint, size_t shards, const World* world)
    : checkpoint_(std::move(checkpoint)) {
  nlohmann::json list = nlohmann::json::array();
  for (size_t i = world != nullptr ? world->rank() : 0; i < shards; i += world != nullptr ? world->size() : 1)
    list_rectangles(checkpoint_ / shard_name(i), i, list);
  std::string own;
  nlohmann::json::to_cbor(list, own);
  for (const std::string& of_rank : world != nullptr ? world->all_gather(own) : std::vector{own}) {
    for (const nlohmann::json& entry : nlohmann::json::from_cbor(of_rank)) {
      const auto number = [&](size_t i) { return entry[i].get<int64_t>(); };
      entries_[entry[0]].push_back(
          {{{number(1), number(2)}, {number(3), number(4)}}, entry[5], entry[6].get_binary()});
    }
    activity::beat();
  }
}

WeightSource ShardIndex::source_of(std::shared_ptr<const ShardIndex> index, std::string_view kind) {
  return [index = std::move(index), files = std::make_shared<std::map<size_t, SafetensorsReader>>(),
          prefix = std::string(kind) + "/"](const LogicalTensor& tensor, const Rectangle& wanted,
                                            float* values) {
    const std::string name = prefix + tensor.name;
    const auto found = index->entries_.find(name);
    int64_t covered = 0;
    for (const auto& [rectangle, shard, held] :
         found != index->entries_.end() ? std::span(found->second) : std::span<const Entry>()) {
      const Rectangle common{intersect(rectangle.rows, wanted.rows),
                             intersect(rectangle.columns, wanted.columns)};
      if (common.elements() == 0) continue;
      covered += common.elements();
      if (!held.empty()) {
        copy_rectangle(common, rectangle, std::as_bytes(std::span(held)).data(), wanted, values);
        continue;
      }
      const SafetensorsReader& file =
          files->try_emplace(shard, index->checkpoint_ / shard_name(shard)).first->second;
      const StoredTensor* stored =
          file.find(RectangleName{name, rectangle.rows.first, rectangle.columns.first}.to_string());
      const size_t row_bytes = rectangle.columns.count * sizeof(float);
      if (stored == nullptr || stored->bytes.size() != rectangle.rows.count * row_bytes)
        fail(Category::io, "{} has changed while it was read", file.path().string());
      copy_rectangle(common, rectangle, stored->bytes.data(), wanted, values);
      MappedFile::release(stored->bytes.subspan((common.rows.first - rectangle.rows.first) * row_bytes,
                                                common.rows.count * row_bytes));
    }
    if (covered != wanted.elements())
      fail(Category::config, "{} does not hold {} as this model needs it", index->checkpoint_.string(), name);
  };
}

}  // namespace lockstep
