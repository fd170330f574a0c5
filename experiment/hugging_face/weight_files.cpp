#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/activity.h>
#include <lockstep/experiment/hugging_face/stored_weights.h>
#include <lockstep/experiment/hugging_face/weight_files.h>

namespace lockstep {
namespace {

/// The stack's rows from `first` on, as a matrix of their own.
WeightSource rows_of_stack(const LogicalTensor& stack, int64_t first, const WeightSource& source) {
  return [stack, first, source](const LogicalTensor& /*matrix*/, Rectangle part, float* values) {
    part.rows.first += first;
    source(stack, part, values);
  };
}

}  // namespace

ExportedTensor ExportedTensor::of(std::string name, const LogicalTensor& tensor, const WeightSource& source,
                                  DType dtype) {
  if (tensor.is_statistic) dtype = DType::f32;
  const auto append = [tensor, source, dtype](SafetensorsWriter& writer) {
    std::vector<std::byte> rounded;
    for_each_row_range(tensor, source, [&](std::span<const float> values) {
      if (dtype == DType::f16 &&
          std::ranges::any_of(values, [](float value) { return std::abs(value) >= 65520; }))
        fail(Category::numerical, "{} has values beyond the range of fp16\nExport it as bf16 or fp32.",
             tensor.name);
      rounded.resize(values.size() * size_of(dtype));
      convert(values.data(), DType::f32, rounded.data(), dtype, values.size());
      writer.append(rounded);
    });
  };
  return {{std::move(name), {dtype, tensor.shape}}, append};
}

std::vector<ExportedTensor> as_stored(std::span<const LogicalTensor> tensors,
                                      const FolderConventions& conventions, const WeightSource& source,
                                      DType dtype) {
  std::vector<ExportedTensor> stored;
  const WeightSource shared = std::cref(source);
  for (const LogicalTensor& tensor : tensors) {
    const auto matrices =
        conventions.exports_each_expert ? experts_apart(tensor) : std::vector<LogicalTensor>();
    if (matrices.empty())
      stored.push_back(ExportedTensor::of(stored_name(tensor.name, conventions), tensor, shared, dtype));
    for (int64_t first = 0; const LogicalTensor& matrix : matrices) {
      stored.push_back(ExportedTensor::of(stored_name(matrix.name, conventions), matrix,
                                          rows_of_stack(tensor, first, shared), dtype));
      first += matrix.rows();
    }
  }
  return stored;
}

std::vector<ExportedTensor> carried_tensors(const std::filesystem::path& base,
                                            const FolderConventions& conventions) {
  const auto folder = std::make_shared<WeightFolder>(base);
  std::vector<ExportedTensor> carried;
  for (const StoredTensor& stored : folder->tensors()) {
    if (!is_carried(stored.name, conventions) || stored.name.ends_with("_scale_inv")) continue;
    // The export's config no longer says that anything is quantized.
    if (const StoredMatrix matrix = StoredMatrix::find(*folder, stored.name).value(); !stored.dtype) {
      const LogicalTensor tensor{stored.name, stored.shape};
      if (const std::string problem = matrix.mismatch(tensor); !problem.empty())
        fail(Category::data, "{}\nin the model folder {}", problem, base.string());
      const auto widened = [folder, matrix](const LogicalTensor& whole, const Rectangle& part,
                                            float* values) { matrix.read(whole, part, values); };
      carried.push_back(ExportedTensor::of(stored.name, tensor, widened, DType::bf16));
      continue;
    }
    carried.push_back({{stored.name, {*stored.dtype, stored.shape}},
                       [folder, bytes = stored.bytes](SafetensorsWriter& writer) {
                         writer.append(bytes);
                         MappedFile::release(bytes);
                         activity::beat();
                       }});
  }
  return carried;
}

void write_tensors(const std::filesystem::path& file, std::span<const ExportedTensor> tensors,
                   const std::function<bool()>& stops) {
  std::vector<SafetensorsWriter::Entry> entries(tensors.size());
  std::ranges::transform(tensors, entries.begin(), &ExportedTensor::entry);
  SafetensorsWriter writer(file, entries, {{"format", "pt"}});
  for (const ExportedTensor& tensor : tensors) {
    if (stops && stops()) return;
    tensor.append(writer);
  }
  writer.finish();
}

void write_shards(const std::filesystem::path& folder, std::span<const ExportedTensor> tensors,
                  int64_t shard_bytes, const Team& team, const std::function<bool()>& stops) {
  std::vector<std::span<const ExportedTensor>> shards;
  int64_t total = 0;
  for (int64_t in_shard = 0; const ExportedTensor& tensor : tensors) {
    const auto bytes = narrow<int64_t>(tensor.entry.spec.bytes());
    if (shards.empty() || in_shard + bytes > shard_bytes) {
      shards.emplace_back(&tensor, 0);
      in_shard = 0;
    }
    shards.back() = {shards.back().data(), shards.back().size() + 1};
    in_shard += bytes;
    total += bytes;
  }
  const auto name_of_shard = [&](size_t i) {
    return shards.size() == 1 ? "model.safetensors"
                              : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
  };
  for (size_t first = 0; first < shards.size(); first += team.size) {
    const auto stopped = team.share(std::min<size_t>(team.size, shards.size() - first), [&](size_t i) {
      bool has_stopped = false;
      write_tensors(folder / name_of_shard(first + i), shards[first + i],
                    [&] { return has_stopped = stops && stops(); });
      return has_stopped;
    });
    if (std::ranges::count(stopped, 1) > 0) throw ExportStopped();
  }
  if (shards.size() == 1 || team.rank > 0) return;

  nlohmann::json index{{"metadata", {{"total_size", total}}}};
  for (size_t i = 0; i < shards.size(); ++i) {
    for (const ExportedTensor& tensor : shards[i]) index["weight_map"][tensor.entry.name] = name_of_shard(i);
  }
  write_file_atomically(folder / "model.safetensors.index.json", index.dump(2) + "\n");
}

}  // namespace lockstep
