#include <algorithm>
#include <map>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/log.h>
#include <lockstep/data/files/file.h>
#include <lockstep/experiment/hugging_face/adapter_export.h>
#include <lockstep/experiment/hugging_face/model_export.h>
#include <lockstep/experiment/hugging_face/sentence_folder.h>
#include <lockstep/experiment/hugging_face/weight_files.h>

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

// One of a tensor's matrices, row-major or as its transpose.
std::vector<float> read_matrix(const WeightSource& source, LogicalTensor tensor, int64_t index,
                               bool transposed) {
  const Rectangle all{{index * tensor.height(), tensor.height()}, {0, tensor.columns()}};
  std::vector<float> stored(all.elements());
  std::vector<float> values(all.elements());
  source(tensor, all, stored.data());
  tensor.is_transposed = transposed;
  Piece{tensor, all}.fill(stored.data(), values.data());
  return values;
}

// The update is B·A, or Aᵀ·Bᵀ where files hold the transpose. Each expert has its own.
void add_update(const WeightSource& source, const LogicalTensor& tensor, const LogicalTensor& down,
                const LogicalTensor& up, float scale, const Rectangle& part, float* values) {
  const bool transposed = tensor.is_transposed;
  const int64_t rank = down.height();
  const int64_t width = part.columns.count;
  std::vector<float> left, right, update;
  for (int64_t row = part.rows.first; row < part.rows.end(); ++row, values += width) {
    const int64_t in_matrix = row % tensor.height();
    if (left.empty() || in_matrix == 0) {
      left = read_matrix(source, transposed ? down : up, row / tensor.height(), transposed);
      right = read_matrix(source, transposed ? up : down, row / tensor.height(), transposed);
    }
    update.assign(width, 0);
    for (int64_t k = 0; k < rank; ++k) {
      const float factor = left[in_matrix * rank + k];
      for (int64_t column = 0; column < width; ++column) update[column] += factor * right[k * width + column];
    }
    for (int64_t column = 0; column < width; ++column) values[column] += scale * update[column];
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
      add_update(source, tensor, down->second, by_name.at(layer + std::string(kLoraUp)), tuning.lora->scale(),
                 part, values);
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
    case DType::e4m3:
    case DType::e5m2:
      break;
  }
  refuse_dtype("an exported model", dtype);
}

namespace fs = std::filesystem;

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
                       const WeightSource& trained, const Team& team = {}) {
  check_base(metadata, model, team);
  return merged_weights(with_frozen_weights(trained, metadata.base, metadata.seed, model), model, tuning);
}

void write_whole_model(const ModelMetadata& metadata, ModelOutline model, const Tuning& tuning,
                       const WeightSource& trained, const fs::path& folder, const ExportOptions& options) {
  const WeightSource source =
      add_batch_counters(model.tensors, with_base(metadata, model, tuning, trained, options.team));
  std::erase_if(model.tensors, [](const LogicalTensor& tensor) { return is_adapter(tensor.name); });
  const FolderConventions& conventions = model.traits.folders;
  std::vector<ExportedTensor> tensors = as_stored(model.tensors, conventions, source, options.dtype);
  if (metadata.base && !conventions.carried.empty()) {
    if (is_directory(*metadata.base)) {
      std::ranges::move(carried_tensors(*metadata.base, conventions), std::back_inserter(tensors));
    } else if (options.team.rank == 0) {
      warn(fmt::format("{} is gone, so the export lacks any layers that it had for predicting further tokens",
                       metadata.base->string()));
    }
  }
  write_shards(folder, tensors, options.shard_bytes, options.team, options.stops);
  if (options.team.rank > 0) return;

  auto config = nlohmann::json::parse(metadata.config);
  config["dtype"] = config["torch_dtype"] = torch_name_of(options.dtype);
  if (conventions.is_multimodal)
    config["text_config"]["dtype"] = config["text_config"]["torch_dtype"] = config["dtype"];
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

ModelOutline outline_of(const ModelMetadata& metadata, const Tuning& tuning) {
  ModelOutline model = outline_model(Settings::from_json(metadata.config, ModelMetadata::kFileName), tuning);
  model.stored_vocabulary = metadata.stored_vocabulary;
  return model;
}

}  // namespace

void write_model(const ModelMetadata& metadata, const WeightSource& trained, const fs::path& folder,
                 const ExportOptions& options) {
  const Tuning tuning = Tuning::read(Settings::from_json(metadata.tuning, ModelMetadata::kFileName));
  const ModelOutline model = outline_of(metadata, tuning);
  if (options.as_adapter) {
    const Adapter adapter(metadata, model, tuning, options.allows_exact_base);
    write_tensors(folder / "adapter_model.safetensors", adapter.as_stored(trained, options.dtype));
    write_file_atomically(folder / "adapter_config.json", adapter.config);
  } else {
    write_whole_model(metadata, model, tuning, trained, folder, options);
  }
  if (options.team.rank == 0) write_side_files(metadata, model, folder);
}

WeightSource whole_weights(const ModelMetadata& metadata, const WeightSource& trained) {
  const Tuning tuning = Tuning::read(Settings::from_json(metadata.tuning, ModelMetadata::kFileName));
  return with_base(metadata, outline_of(metadata, tuning), tuning, trained);
}

}  // namespace lockstep
