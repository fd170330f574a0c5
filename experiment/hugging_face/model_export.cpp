#include <algorithm>
#include <cmath>
#include <map>

#include <nlohmann/json.hpp>

#include <lockstep/data/files/file.h>
#include <lockstep/data/weights/safetensors.h>
#include <lockstep/experiment/hugging_face/adapter_export.h>
#include <lockstep/experiment/hugging_face/model_export.h>
#include <lockstep/experiment/hugging_face/sentence_folder.h>
#include <lockstep/experiment/hugging_face/weight_source.h>

namespace lockstep {
namespace {

// Blocks run along a layer's inputs.
void round_to_blocks(Quantization format, const LogicalTensor& tensor, const Rectangle& part, float* values) {
  const Piece piece{tensor, part};
  std::vector<float> by_output(part.elements());
  std::vector<std::byte> blocks(part.elements() / kBlockWeights * block_bytes(format));
  piece.fill(values, by_output.data());
  quantize(format, by_output, blocks.data());
  dequantize(format, blocks.data(), by_output);
  piece.extract(by_output.data(), values);
}

// Row-major, or as its transpose.
std::vector<float> read_whole(const WeightSource& source, LogicalTensor tensor, bool transposed) {
  const Rectangle all{{0, tensor.rows()}, {0, tensor.columns()}};
  std::vector<float> stored(all.elements());
  std::vector<float> values(all.elements());
  source(tensor, all, stored.data());
  tensor.is_transposed = transposed;
  Piece{tensor, all}.fill(stored.data(), values.data());
  return values;
}

// The update is B·A, or Aᵀ·Bᵀ where files hold the transpose.
void add_update(const WeightSource& source, const LogicalTensor& down, const LogicalTensor& up, float scale,
                bool transposed, const Rectangle& part, float* values) {
  const std::vector<float> left = read_whole(source, transposed ? down : up, transposed);
  const std::vector<float> right = read_whole(source, transposed ? up : down, transposed);
  const int64_t rank = down.rows();
  const int64_t width = part.columns.count;
  std::vector<float> update;
  for (int64_t row = 0; row < part.rows.count; ++row) {
    update.assign(width, 0);
    for (int64_t k = 0; k < rank; ++k) {
      const float factor = left[(part.rows.first + row) * rank + k];
      for (int64_t column = 0; column < width; ++column) update[column] += factor * right[k * width + column];
    }
    for (int64_t column = 0; column < width; ++column) values[row * width + column] += scale * update[column];
  }
}

/// The plain weights of the function that was trained: quantized ones as their blocks round them, and each
/// with its adapter's update added. It gives whole rows, from and to multiples of kBlockWeights or the last.
WeightSource merged_weights(WeightSource source, const ModelOutline& model, const Tuning& tuning) {
  std::map<std::string, LogicalTensor> by_name;
  for (const LogicalTensor& tensor : model.tensors) by_name[tensor.name] = tensor;
  return [source = std::move(source), by_name, tuning](const LogicalTensor& tensor, const Rectangle& part,
                                                       float* values) {
    source(tensor, part, values);
    if (tensor.is_quantized) round_to_blocks(tuning.quantization.value(), tensor, part, values);
    const std::string layer = tensor.name.substr(0, tensor.name.rfind(".weight"));
    if (const auto down = by_name.find(layer + std::string(kLoraDown)); down != by_name.end()) {
      add_update(source, down->second, by_name.at(layer + std::string(kLoraUp)), tuning.lora->scale(),
                 tensor.is_transposed, part, values);
    }
  };
}

const char* torch_name_of(DType dtype) {
  switch (dtype) {
    case DType::f32:
      return "float32";
    case DType::bf16:
      return "bfloat16";
    case DType::f16:
      return "float16";
    case DType::i32:
      break;
  }
  refuse_dtype("an exported model", dtype);
}

namespace fs = std::filesystem;

void append_tensor(SafetensorsWriter& writer, const LogicalTensor& tensor, const WeightSource& source,
                   DType dtype) {
  std::vector<std::byte> rounded;
  for_each_row_range(tensor, source, [&](std::span<const float> values) {
    if (dtype == DType::f16 &&
        std::ranges::any_of(values, [](float value) { return std::abs(value) >= 65520; })) {
      fail(Category::numerical, "{} has values beyond the range of fp16\nExport it as bf16 or fp32.",
           tensor.name);
    }
    rounded.resize(values.size() * size_of(dtype));
    convert(values.data(), DType::f32, rounded.data(), dtype, values.size());
    writer.append(rounded);
  });
}

void write_tensors(const fs::path& file, std::span<const LogicalTensor> tensors, const std::string& prefix,
                   const WeightSource& source, DType dtype) {
  std::vector<SafetensorsWriter::Entry> entries;
  for (const LogicalTensor& tensor : tensors)
    entries.push_back({prefix + tensor.name, {dtype, tensor.shape}});
  SafetensorsWriter writer(file, entries, {{"format", "pt"}});
  for (const LogicalTensor& tensor : tensors) append_tensor(writer, tensor, source, dtype);
  writer.finish();
}

void write_shards(const fs::path& folder, std::span<const LogicalTensor> tensors, const WeightSource& source,
                  const ExportOptions& options) {
  const auto bytes_of = [&](std::span<const LogicalTensor> some) {
    return count_elements(some) * narrow<int64_t>(size_of(options.dtype));
  };
  std::vector<std::span<const LogicalTensor>> shards{tensors.first(1)};
  for (const LogicalTensor& tensor : tensors.subspan(1)) {
    const std::span grown(shards.back().data(), shards.back().size() + 1);
    bytes_of(grown) <= options.shard_bytes ? shards.back() = grown : shards.emplace_back(&tensor, 1);
  }
  if (shards.size() == 1)
    return write_tensors(folder / "model.safetensors", tensors, "", source, options.dtype);

  nlohmann::json index{{"metadata", {{"total_size", bytes_of(tensors)}}}};
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name = fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    write_tensors(folder / name, shards[i], "", source, options.dtype);
    for (const LogicalTensor& tensor : shards[i]) index["weight_map"][tensor.name] = name;
  }
  write_file_atomically(folder / "model.safetensors.index.json", index.dump(2) + "\n");
}

// transformers would report them as missing.
WeightSource add_batch_counters(std::vector<LogicalTensor>& tensors, WeightSource source) {
  for (size_t i = 0, count = tensors.size(); i < count; ++i) {
    const std::string name = tensors[i].name;
    if (tensors[i].is_statistic && name.ends_with(".running_var"))
      tensors.push_back({name.substr(0, name.rfind('.')).append(kBatchCounter)});
  }
  return
      [source = std::move(source)](const LogicalTensor& tensor, const Rectangle& rectangle, float* values) {
        if (!tensor.name.ends_with(kBatchCounter)) return source(tensor, rectangle, values);
        *values = 0;
      };
}

WeightSource with_base(const ModelMetadata& metadata, const ModelOutline& model, const Tuning& tuning,
                       const WeightSource& trained) {
  check_base(metadata, model);
  return merged_weights(with_frozen_weights(trained, metadata.base, metadata.seed, model), model, tuning);
}

void write_whole_model(const ModelMetadata& metadata, ModelOutline model, const Tuning& tuning,
                       const WeightSource& trained, const fs::path& folder, const ExportOptions& options) {
  const WeightSource source = add_batch_counters(model.tensors, with_base(metadata, model, tuning, trained));
  std::erase_if(model.tensors, [](const LogicalTensor& tensor) { return is_adapter(tensor.name); });
  write_shards(folder, model.tensors, source, options);

  auto config = nlohmann::json::parse(metadata.config);
  config["dtype"] = config["torch_dtype"] = torch_name_of(options.dtype);
  // Without it, transformers may take the tokenizer for one of Mistral's that needs mending.
  config.emplace("transformers_version", "5.0.0");
  for (const char* key : kSentenceKeys) config.erase(key);
  write_file_atomically(folder / "config.json", config.dump(2) + "\n");
}

void write_side_files(const ModelMetadata& metadata, const ModelOutline& model, const fs::path& folder) {
  for (const auto* files : {&model.traits.folders.files, &metadata.side_files}) {
    for (const auto& [path, contents] : *files) {
      fs::create_directories((folder / path).parent_path());
      write_file_atomically(folder / path, contents);
    }
  }
  if (!metadata.generation.empty())
    write_file_atomically(folder / "generation_config.json", metadata.generation);
  metadata.tokenizer.write_to(folder);
}

}  // namespace

void write_model(const ModelMetadata& metadata, const WeightSource& trained, const fs::path& folder,
                 const ExportOptions& options) {
  const Tuning tuning = Tuning::read(Settings::from_json(metadata.tuning, ModelMetadata::kFileName));
  const ModelOutline model =
      outline_model(Settings::from_json(metadata.config, ModelMetadata::kFileName), tuning);
  if (options.as_adapter) {
    const Adapter adapter(metadata, model, tuning, options.allows_exact_base);
    write_tensors(folder / "adapter_model.safetensors", adapter.tensors, "base_model.model.", trained,
                  options.dtype);
    write_file_atomically(folder / "adapter_config.json", adapter.config);
  } else {
    write_whole_model(metadata, model, tuning, trained, folder, options);
  }
  write_side_files(metadata, model, folder);
}

WeightSource whole_weights(const ModelMetadata& metadata, const WeightSource& trained) {
  const Tuning tuning = Tuning::read(Settings::from_json(metadata.tuning, ModelMetadata::kFileName));
  return with_base(metadata,
                   outline_model(Settings::from_json(metadata.config, ModelMetadata::kFileName), tuning),
                   tuning, trained);
}

}  // namespace lockstep
