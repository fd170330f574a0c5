#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/core/base/log.h>
#include <lockstep/data/files/model_cache.h>
#include <lockstep/data/readers/json_records.h>
#include <lockstep/data/tokenizer/tokenizer.h>
#include <lockstep/experiment/config.h>
#include <lockstep/experiment/hugging_face/base_folder.h>
#include <lockstep/experiment/hugging_face/model_folder.h>
#include <lockstep/experiment/hugging_face/weight_source.h>
#include <lockstep/kernels/ops/matmul/quantized.h>
#include <lockstep/launch/cli/commands.h>
#include <lockstep/launch/rank/backend.h>
#include <lockstep/tools/generate/generation_config.h>
#include <lockstep/tools/generate/prompts.h>
#include <lockstep/train/run/model.h>

namespace lockstep {
namespace {

struct GenerateOptions : GenerationChoices {
  std::string model;
  std::string prompt;
  std::optional<std::string> prompts_file;
  std::string tokenizer;  ///< Empty for the model's own.
  bool as_chat = false;
  std::optional<std::string> system;
  bool as_json = false;
  uint64_t seed = 0;
  int batch_size = 8;
  DeviceChoice device = DeviceChoice::automatic;
  std::optional<DType> precision;  ///< Absent for `auto`.
  std::optional<Quantization> quantization;
};

CompletionRules rules_for(const GenerateOptions& options, const std::filesystem::path& folder,
                          const Settings& model, int64_t vocabulary, const Tokenizer& tokenizer) {
  CompletionRules rules = read_generation_config(folder, options, vocabulary);
  rules.seed = options.seed;
  std::vector<int64_t>& ends = rules.end_tokens;
  if (ends.empty()) ends = model.find<std::vector<int64_t>>("eos_token_id").value_or(ends);
  if (ends.empty() && model.has("text_config"))
    ends = model.section("text_config").find<std::vector<int64_t>>("eos_token_id").value_or(ends);
  if (ends.empty() && tokenizer.end_of_text()) ends = {*tokenizer.end_of_text()};
  // transformers lets a text end, even if the token that does so is listed as a bad word.
  for (const int64_t end : ends) std::erase(rules.penalties.bad_words, std::vector{end});
  return rules;
}

Tokenizer::Starting start_tokenizer(const GenerateOptions& options, const std::filesystem::path& folder) {
  const TokenizerFiles files = options.tokenizer.empty() ? TokenizerFiles::of_folder(folder)
                                                         : TokenizerFiles::named(options.tokenizer);
  if (files.empty()) fail(Category::data, "{} has no tokenizer\nName one with --tokenizer.", folder.string());
  return Tokenizer::start(files);
}

// Some tokenizers drop the space before a text's first word, so the token before it is decoded along with it.
std::string text_after(int32_t previous, std::span<const int32_t> tokens, Tokenizer& tokenizer) {
  std::vector<int32_t> ids{previous};
  const std::string before = tokenizer.decode(ids);
  ids.insert(ids.end(), tokens.begin(), tokens.end());
  const std::string text = tokenizer.decode(ids);
  return text.starts_with(before) ? text.substr(before.size()) : tokenizer.decode(tokens);
}

/// Prints a completion as it grows. It decodes only the recent tokens again.
class TextStream {
 public:
  TextStream(Tokenizer& tokenizer, int32_t end_of_prompt) : tokenizer_(tokenizer), previous_(end_of_prompt) {}

  void show(const Completion& completion) {
    constexpr size_t kRecentTokens = 32;
    const std::span recent = std::span(completion.tokens).subspan(settled_);
    const std::string text = text_after(previous_, recent, tokenizer_);
    const bool has_ended = completion.end != Completion::End::not_yet;
    if (!has_ended && text.ends_with("\uFFFD")) return;  // the next token may complete the character
    if (shown_ < text.size()) print_now(std::string_view(text).substr(std::exchange(shown_, text.size())));
    if (has_ended) print_now("\n");
    if (recent.size() < kRecentTokens ||
        tokenizer_.decode(recent.last(1)).find("\uFFFD") != std::string::npos)
      return;
    previous_ = recent.back();
    settled_ = completion.tokens.size();
    shown_ = 0;
  }

 private:
  Tokenizer& tokenizer_;
  int32_t previous_;
  size_t settled_ = 0;  // tokens, up to and with `previous_`
  size_t shown_ = 0;    // bytes, after those
};

std::string as_json(const Prompt& prompt, const std::string& text, const Completion& completion) {
  const nlohmann::ordered_json line{
      {prompt.is_conversation() ? "messages" : "prompt",
       prompt.is_conversation() ? JsonRecord::parse(prompt.chat)["messages"] : JsonRecord(prompt.text)},
      {"text", text},
      {"tokens", completion.tokens},
      {"end", std::array{"", "end_token", "max_tokens", "context"}.at(static_cast<size_t>(completion.end))}};
  return line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

void generate(const GenerateOptions& options) {
  // Written so that a NaN fails them too.
  if (!(options.temperature.value_or(0) >= 0)) fail(Category::config, "--temperature must be at least 0");
  if (const double top_p = options.top_p.value_or(1); !(top_p > 0) || top_p > 1)
    fail(Category::config, "--top-p must be above 0 and at most 1");
  if (const double penalty = options.repetition_penalty.value_or(1); !(penalty > 0) || penalty > 1e6)
    fail(Category::config, "--repetition-penalty must be above 0 and at most 1e6");
  const std::filesystem::path folder = model_in(find_model(options.model));
  const Settings config = read_model_config(folder);
  ModelOutline model = outline_model(config, {});
  if (model.traits.task != Task::causal_lm) {
    fail(Category::config,
         "{} is a {}, which does not generate text\nUse lockstep predict or lockstep embed.", folder.string(),
         model.traits.folders.architecture);
  }
  check_folder(folder, config, model.traits, /*trains=*/false);
  if (model.traits.positions == 0) model.traits.positions = INT32_MAX;
  WeightSource weights = folder_weights(folder, model);
  const std::vector<Prompt> texts = options.prompts_file
                                        ? read_prompts(*options.prompts_file, options.as_chat)
                                        : std::vector{Prompt{.text = options.prompt}};
  Tokenizer::Starting starting = start_tokenizer(options, folder);
  const World world;
  if (world.size() > 1) fail(Category::config, "generate runs on one device: start it without mpirun");
  if (WeightSource newer = weights_newer_than_model(options.model, world)) weights = std::move(newer);
  const Backend backend = open_backend(options.device, world);

  Decoder::Options sizes{
      options.precision.value_or(automatic_precision(backend.device->target().kind, config)),
      options.quantization, narrow<int>(std::min<int64_t>(options.batch_size, std::ssize(texts)))};
  Decoder::HeadStart head_start(config, weights, sizes, std::min(size_t{2} << 30, backend.host_bytes / 4));
  const std::unique_ptr<Tokenizer> tokenizer = starting.get();
  if (options.as_chat && !tokenizer->has_chat_template())
    fail(Category::config, "--chat needs a chat template, and the tokenizer has none");
  const CompletionRules rules = rules_for(options, folder, config, model.traits.vocabulary, *tokenizer);
  const std::vector<std::vector<int32_t>> prompts =
      encode_prompts(texts, options.as_chat, options.system, *tokenizer, model.traits);
  const int64_t longest = std::ssize(*std::ranges::max_element(prompts, {}, &std::vector<int32_t>::size));
  sizes.capacity = narrow<int>(std::min(longest + rules.max_tokens, model.traits.positions));
  Decoder decoder(config, weights, sizes, world, backend, head_start.stop());

  if (options.as_json || options.prompts_file) {
    std::map<size_t, std::string> waiting;  // lines keep the order of their prompts
    size_t printed = 0;
    return complete_all(decoder, prompts, rules, [&](size_t i, const Completion& completion) {
      if (completion.end == Completion::End::not_yet) return;
      waiting[i] =
          as_json(texts[i], text_after(prompts[i].back(), completion.tokens, *tokenizer), completion);
      while (waiting.contains(printed)) print_now(waiting.extract(printed++).mapped() + "\n");
    });
  }

  if (!options.as_chat) print_now(options.prompt);
  TextStream stream(*tokenizer, prompts[0].back());
  complete_all(decoder, prompts, rules, [&](size_t /*prompt*/, const Completion& completion) {
    stream.show(completion);
    if (completion.end == Completion::End::context)
      notice(fmt::format("the text has reached the model's {}", model.traits.positions_key));
  });
}

}  // namespace

void add_generate_command(CLI::App& app) {
  const auto options = std::make_shared<GenerateOptions>();
  CLI::App& command =
      *app.add_subcommand("generate", "Continue a prompt, or a file of them")
           ->footer("Example: lockstep generate runs/demo/model --prompt \"Once upon\" --temperature 0.8");
  command.add_option("MODEL_DIR", options->model, "A Hugging Face folder, or a finished run")->required();
  CLI::App& input = *command.add_option_group("Input")->require_option(1);
  input.add_option("--prompt", options->prompt, "The text to continue");
  input.add_option("--prompts", options->prompts_file,
                   "A file with one a line, or JSONL with prompts or messages; implies --json");
  CLI::Option* chat =
      command.add_flag("--chat", options->as_chat, "Put each prompt in the model's chat template");
  command.add_option("--system", options->system, "The system prompt of each chat that has none")
      ->needs(chat);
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
  add_quantization(command, "Hold the weights as a GGUF export does", options->quantization);
  add_precision(command, options->precision);
  add_device(command, options->device);
  command.add_option("--tokenizer", options->tokenizer, "bytes or a folder, for a model that has none");
  command.add_flag("--json", options->as_json, "Print a line of JSON for each prompt, with the tokens");
  command.callback([options] { generate(*options); });
}

}  // namespace lockstep
