#include <map>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/core/settings/units.h>
#include <lockstep/data/weights/safetensors.h>
#include <lockstep/data/weights/weight_folder.h>
#include <lockstep/experiment/hugging_face/base_folder.h>
#include <lockstep/experiment/hugging_face/model_folder.h>
#include <lockstep/experiment/hugging_face/weight_source.h>
#include <lockstep/tools/inspect/inspect.h>
#include <lockstep/train/checkpoint/reader.h>

namespace lockstep {
namespace {

// Tensors that differ only in their layer's number share a line.
std::string list_tensors(std::span<const StoredTensor> tensors) {
  std::map<std::string, int> counts;
  int64_t elements = 0;
  for (const StoredTensor& tensor : tensors) {
    std::string name;
    for (const char letter : tensor.name) {
      const bool is_index = std::isdigit(static_cast<unsigned char>(letter)) != 0 &&
                            (name.ends_with('.') || name.ends_with(".*"));
      if (!is_index || name.back() != '*') name += is_index ? '*' : letter;
    }
    ++counts[fmt::format("{:<56} {} {}", name, tensor.stored_dtype, to_string(tensor.shape))];
    elements += element_count(tensor.shape);
  }
  std::string text = fmt::format("{} tensors of {} elements in all", tensors.size(), elements);
  for (const auto& [line, count] : counts) text += fmt::format("\n  {:>4} x {}", count, line);
  return text;
}

std::string describe_tokenizer(const TokenizerFiles& files) {
  return "Tokenizer: " + (files.empty() ? "none" : files.identity());
}

std::string describe_model_folder(const std::filesystem::path& folder) {
  std::string verdict;
  try {
    const Settings config = read_model_config(folder);
    const ModelOutline model = outline_model(config, {});
    check_folder(folder, config, model.traits, /*trains=*/false);
    folder_weights(folder, model);
    verdict = fmt::format("{}, {} parameters", model.traits.folders.architecture, model.parameters());
    if (model.traits.inputs == Inputs::tokens)
      verdict +=
          fmt::format(", vocabulary {}, up to {} positions", model.traits.vocabulary, model.traits.positions);
    if (model.traits.outputs > 0) verdict += fmt::format(", {} outputs", model.traits.outputs);
  } catch (const Error& error) {
    verdict = "not one that Lockstep can load: " + error.message;
  }
  return fmt::format("Model: {}\n{}\n{}", verdict, describe_tokenizer(TokenizerFiles::of_folder(folder)),
                     list_tensors(WeightFolder(folder).tensors()));
}

std::string describe_checkpoint(const Checkpoint& checkpoint) {
  const auto& [train_state, identity, shards, metadata_digest] = checkpoint.manifest;
  size_t bytes = 0;
  for (const FileDigest& shard : shards) bytes += shard.bytes;
  std::string text =
      fmt::format("Checkpoint: {}, and its checksums hold\nStep {}, after {} samples; {} in {} shard{}\n",
                  checkpoint.path.string(), train_state.step, train_state.position, format_size(bytes),
                  shards.size(), shards.size() == 1 ? "" : "s");
  if (train_state.eval_loss) text += fmt::format("Evaluation loss: {:.4f}\n", *train_state.eval_loss);
  const ModelMetadata metadata = checkpoint.metadata();
  text += describe_tokenizer(metadata.tokenizer) + "\n";
  if (metadata.base && !metadata.frozen_fingerprint.empty())
    text += fmt::format("Frozen weights: in {}\n", metadata.base->string());
  text += "Config:";
  for (const auto& [key, value] : identity.config) text += fmt::format("\n  {}: {}", key, value);
  return text;
}

}  // namespace

std::string describe_weights(const std::filesystem::path& folder) {
  if (!is_directory(folder)) return list_tensors(SafetensorsReader(folder).tensors());
  if (exists(folder / "config.json")) return describe_model_folder(folder);
  if (exists(folder / "adapter_model.safetensors")) {
    return "A PEFT adapter: " +
           list_tensors(SafetensorsReader(folder / "adapter_model.safetensors").tensors());
  }
  std::vector<int64_t> steps = CheckpointStore(folder).steps();
  std::ranges::sort(steps);
  return (steps.empty() ? ""
                        : fmt::format("A run with checkpoints of the steps {}\n", fmt::join(steps, ", "))) +
         describe_checkpoint(open_checkpoint(folder));
}

}  // namespace lockstep
