#include <string>

#include <lockstep/core/base/log.h>
#include <lockstep/core/settings/units.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/format/output_guard.h>
#include <lockstep/experiment/gguf/gguf_export.h>
#include <lockstep/experiment/hugging_face/model_export.h>
#include <lockstep/experiment/hugging_face/model_folder.h>
#include <lockstep/launch/cli/commands.h>
#include <lockstep/train/checkpoint/reader.h>
#include <lockstep/train/checkpoint/store.h>
#include <lockstep/train/run/model.h>
#include <lockstep/train/run/status.h>

namespace lockstep {
namespace {

struct ExportRequest {
  std::string source;  ///< A checkpoint, or a run folder for its newest good one.
  std::string folder;  ///< Or the GGUF file.
  std::string base;    ///< Where the frozen weights are, if they have moved.
  bool ignores_average = false;
  bool force = false;
  ExportOptions options;
  std::optional<Quantization> quantization;

  ModelMetadata metadata_of(const Checkpoint& checkpoint) const {
    ModelMetadata metadata = checkpoint.metadata();
    if (!base.empty()) metadata.base = std::filesystem::absolute(base);
    return metadata;
  }

  WeightSource weights_of(const Checkpoint& checkpoint) const {
    return ignores_average ? checkpoint.tensors(kWeightKind) : checkpoint.final_weights();
  }
};

void export_gguf(const ExportRequest& request) {
  check_output(request.folder, OutputKind::anything());
  if (std::filesystem::exists(request.folder) && !request.force)
    fail(Category::config, "{} exists\nWith --force, it is replaced.", request.folder);
  const Checkpoint checkpoint = open_checkpoint(request.source);
  write_gguf(request.metadata_of(checkpoint), request.weights_of(checkpoint), request.folder,
             {request.options.dtype, request.quantization});
  say(fmt::format("{} has the model of step {}", request.folder, checkpoint.manifest.train_state.step));
}

void export_folder(const ExportRequest& request) {
  namespace fs = std::filesystem;
  const fs::path folder = resolved_path(request.folder);
  if (is_run_or_checkpoint(folder)) {
    fail(Category::config, "{} is a run or a checkpoint\nExport to another folder.", request.folder);
  }
  check_outside_checkpoints(request.folder);
  const fs::path run = folder.parent_path();
  const bool is_in_a_run = folder.filename() == "model" && read_status(run);
  if (is_in_a_run && *resolved_path(request.source).lexically_relative(run).begin() == "..")
    fail(Category::config, "{} is the model of another run\nExport to another folder.", request.folder);
  if (exists(folder) && !is_directory(folder))
    fail(Category::config, "{} is a file, and a model needs a folder", request.folder);
  if (exists(folder) && !fs::is_empty(folder) && !request.force) {
    fail(Category::config,
         "{} is not empty\nWith --force, any model in it is replaced, and other files stay.", request.folder);
  }

  const Checkpoint checkpoint = open_checkpoint(request.source);
  const ModelMetadata metadata = request.metadata_of(checkpoint);
  if (std::error_code absent; metadata.base && equivalent(folder, *metadata.base, absent)) {
    fail(Category::config, "{} holds the {}\nExport to another folder.", request.folder,
         metadata.frozen_fingerprint.empty() ? "model that the run started from"
                                             : "run's frozen weights, which its checkpoints need");
  }
  const WeightSource weights = request.weights_of(checkpoint);
  publish_model(folder, [&](const fs::path& draft) {
    write_model(metadata, weights, draft, request.options);
    if (is_in_a_run) list_model(run, draft);
  });
  say(fmt::format("{} has the {} of step {}", request.folder,
                  request.options.as_adapter ? "adapter" : "model", checkpoint.manifest.train_state.step));
}

void export_checkpoint(const ExportRequest& request, const CLI::App& command) {
  if (request.folder.empty()) fail(Category::config, "DIR is empty: name the folder to write");
  if (!request.base.empty() && !std::filesystem::is_directory(request.base))
    fail(Category::data, "--base is {}, but there is no such folder", request.base);
  if (!has_extension(request.folder, ".gguf")) {
    if (request.quantization) fail(Category::config, "--quantize is for a file whose name ends in .gguf");
    return export_folder(request);
  }
  for (const char* option : {"--adapter", "--allow-exact-base", "--shard-size"}) {
    if (command.count(option) > 0) fail(Category::config, "{} is for a folder, and not a GGUF file", option);
  }
  export_gguf(request);
}

}  // namespace

void add_export_command(CLI::App& app) {
  const auto request = std::make_shared<ExportRequest>();
  CLI::App& command =
      *app.add_subcommand("export", "Write a checkpoint as a Hugging Face folder or a GGUF file")
           ->footer("Example: lockstep export runs/demo my-model --dtype bf16");
  command.add_option("RUN_OR_CHECKPOINT", request->source, "A run stands for its newest checkpoint")
      ->required();
  command.add_option("DIR", request->folder, "The folder to write, or FILE.gguf for llama.cpp")->required();
  add_dtype(command, "--dtype", "The type of the weights", request->options.dtype);
  add_quantization(command, "Store the matrices of a GGUF file in blocks", request->quantization);
  command.add_flag("--adapter", request->options.as_adapter,
                   "Write a LoRA run as a PEFT adapter, not merged");
  command.add_flag("--allow-exact-base", request->options.allows_exact_base,
                   "Write an adapter that was trained on quantized weights");
  command.add_flag("--no-ema", request->ignores_average,
                   "Write the weights as trained, and not their average");
  command.add_option("--base", request->base, "Where the frozen weights are, if they have moved");
  const auto set_shard_size = [request](const std::string& text) {
    request->options.shard_bytes = parse_size(text).value_or(0);
    if (request->options.shard_bytes == 0)
      fail(Category::config, "--shard-size is '{}', but must be a size above 0, such as 5GB", text);
  };
  command.add_option_function<std::string>("--shard-size", set_shard_size, "The most in one file")
      ->default_str("5GB");
  command.add_flag("--force", request->force,
                   "Replace a GGUF file, or the model in a folder that is not empty");
  command.callback([request, &command] { export_checkpoint(*request, command); });
}

}  // namespace lockstep
