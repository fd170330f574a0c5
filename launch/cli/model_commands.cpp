#include <lockstep/core/base/log.h>
#include <lockstep/core/settings/units.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/data/inspect/describe_file.h>
#include <lockstep/launch/cli/export_command.h>
#include <lockstep/launch/cli/generate_command.h>
#include <lockstep/launch/cli/model_commands.h>
#include <lockstep/launch/cli/options.h>
#include <lockstep/launch/rank/job.h>
#include <lockstep/launch/rank/predictions.h>
#include <lockstep/tools/inspect/inspect.h>

namespace lockstep {
namespace {

void add_export_command(CLI::App& app) {
  const auto request = std::make_shared<ExportRequest>();
  CLI::App& command = *app.add_subcommand("export", "Write a checkpoint as a Hugging Face folder")
                           ->footer("Example: lockstep export runs/demo my-model --dtype bf16");
  command.add_option("RUN_OR_CHECKPOINT", request->source, "A run stands for its newest checkpoint")
      ->required();
  command.add_option("DIR", request->folder, "The folder to write")->required();
  add_dtype(command, "--dtype", "The type of the weights", request->options.dtype);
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
  command.add_flag("--force", request->force, "Replace the model in a folder that is not empty");
  command.callback([request] { export_checkpoint(*request); });
}

void add_generate_command(CLI::App& app) {
  const auto options = std::make_shared<GenerateOptions>();
  CLI::App& command =
      *app.add_subcommand("generate", "Continue a prompt, or a file of them")
           ->footer("Example: lockstep generate runs/demo/model --prompt \"Once upon\" --temperature 0.8");
  command.add_option("MODEL_DIR", options->model, "A Hugging Face folder, or a finished run")->required();
  CLI::App& input = *command.add_option_group("Input")->require_option(1);
  input.add_option("--prompt", options->prompt, "The text to continue");
  input.add_option("--prompts", options->prompts_file, "A file with one a line, or JSONL; implies --json");
  command.add_flag("--chat", options->as_chat, "Put each prompt in the model's chat template");
  command
      .add_option("--max-tokens", options->max_tokens, "The most new tokens; by default the folder's, or 100")
      ->check(CLI::Range(1, 1 << 24));
  command.add_option("--temperature", options->temperature, "0 takes the likeliest token");
  command.add_option("--top-k", options->top_k, "Draw from this many tokens; 0 for all")
      ->check(CLI::Range(0, 1 << 30));
  command.add_option("--top-p", options->top_p, "Draw from the tokens that hold this much probability");
  command.add_option("--repetition-penalty", options->repetition_penalty,
                     "1 for none; by default the folder's");
  command.add_option("--seed", options->seed, "Of the draws")->capture_default_str();
  command.add_option("--batch-size", options->batch_size, "Prompts at a time")
      ->capture_default_str()
      ->check(CLI::Range(1, 4096));
  add_choice(command, "--quantize", "Hold the blocks' linear layers as GGUF does", options->quantization,
             {{"none", {}}, {"q8_0", Quantization::q8_0}, {"q4_0", Quantization::q4_0}});
  add_precision(command, options->precision);
  add_device(command, options->device);
  command.add_option("--tokenizer", options->tokenizer, "bytes or a folder, for a model that has none");
  command.add_flag("--json", options->as_json, "Print a line of JSON for each prompt, with the tokens");
  command.callback([options] { generate(*options); });
}

void add_embed_command(CLI::App& app, int& exit_code) {
  const auto request = std::make_shared<EmbedRequest>();
  CLI::App& command = *app.add_subcommand("embed", "Write a vector for each line of a text file")
                           ->footer("Example: lockstep embed all-MiniLM-L6-v2 sentences.txt -o vectors.h5");
  command.add_option("MODEL_DIR", request->model, "A Hugging Face folder, or a finished run")->required();
  command.add_option("TEXT_FILE", request->texts, "UTF-8, with a text on each line")->required();
  command.add_option("-o,--output", request->output, "The HDF5 file to write")->required();
  command.add_option("--pooling", request->pooling,
                     "mean, cls or max; by default the folder's, or else mean");
  command.add_option("--prompt", request->prompt, "Goes before each line; by default the folder's");
  command
      .add_option("--max-length", request->max_length, "The most tokens of a line; by default the folder's")
      ->check(CLI::Range(1, 1 << 20));
  command
      .add_option("--batch-size", request->batch_size,
                  "Room for so many of the longest lines on a rank; by default what fits")
      ->check(CLI::Range(1, 1 << 20));
  add_precision(command, request->precision);
  add_device(command, request->device);
  command.callback([request, &exit_code] { exit_code = run_embed_job(*request); });
}

void add_inspect_command(CLI::App& app) {
  const auto path = std::make_shared<std::string>();
  const auto options = std::make_shared<InspectOptions>();
  CLI::App& command = *app.add_subcommand("inspect", "Describe a data file, a model, a checkpoint or a run")
                           ->footer("Example: lockstep inspect chats.h5 --sample 3");
  command.add_option("FILE_OR_FOLDER", *path, "The other options are for an HDF5 file")->required();
  command.add_option("--sample", options->sample, "The one to show, from 0");
  command.add_option("--dataset", options->dataset, "The dataset that it is in");
  command.add_option("--mask", options->mask, "The dataset that says which tokens carry loss");
  command.add_option("--seq-len", options->seq_len, "Its length, in a stream of tokens")
      ->check(CLI::Range(1, 1 << 20));
  command.add_option("--tokenizer", options->tokenizer, "bytes or a folder, for a file that has none");
  command.callback([path, options, &command] {
    const bool is_data = !std::filesystem::is_directory(*path) && !path->ends_with(".safetensors");
    if (!is_data && command.parse_order().size() > 1)
      fail(Category::config, "the options are for an HDF5 file, and {} is none", *path);
    print_line(is_data ? describe_data_file(*path, *options) : terminal_safe_lines(describe_weights(*path)));
  });
}

}  // namespace

void add_model_commands(CLI::App& app, int& exit_code) {
  add_export_command(app);
  add_generate_command(app);
  add_embed_command(app, exit_code);
  add_inspect_command(app);
}

}  // namespace lockstep
