#include <map>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/log.h>
#include <lockstep/data/tokenizer/text_ends.h>
#include <lockstep/data/tokenizer/tokenizer.h>
#include <lockstep/experiment/hugging_face/folder_check.h>
#include <lockstep/experiment/hugging_face/model_folder.h>
#include <lockstep/experiment/hugging_face/model_import.h>
#include <lockstep/launch/cli/generate_command.h>
#include <lockstep/launch/cli/prompts_file.h>
#include <lockstep/launch/rank/backend.h>
#include <lockstep/train/run/model.h>

namespace lockstep {
namespace {

CompletionRules rules_for(const GenerateOptions& options, const std::filesystem::path& folder,
                          const Settings& model, int64_t vocabulary, const Tokenizer& tokenizer) {
  CompletionRules rules = read_generation_config(folder, options, vocabulary);
  rules.seed = options.seed;
  std::vector<int64_t>& ends = rules.end_tokens;
  if (ends.empty()) ends = model.find<std::vector<int64_t>>("eos_token_id").value_or(ends);
  if (ends.empty() && tokenizer.end_of_text()) ends = {*tokenizer.end_of_text()};
  // transformers lets a text end, even if the token that does so is listed as a bad word.
  for (const int64_t end : ends) std::erase(rules.penalties.bad_words, std::vector{end});
  return rules;
}

std::unique_ptr<Tokenizer> open_tokenizer(const GenerateOptions& options,
                                          const std::filesystem::path& folder) {
  const TokenizerFiles files = options.tokenizer.empty() ? TokenizerFiles::of_folder(folder)
                                                         : TokenizerFiles::named(options.tokenizer);
  if (files.empty()) fail(Category::data, "{} has no tokenizer\nName one with --tokenizer.", folder.string());
  std::unique_ptr<Tokenizer> tokenizer = Tokenizer::open(files);
  if (options.as_chat && !tokenizer->has_chat_template())
    fail(Category::config, "--chat needs a chat template, and the tokenizer has none");
  return tokenizer;
}

std::vector<int32_t> encode_prompt(const std::string& text, size_t index, bool as_chat, Tokenizer& tokenizer,
                                   const ModelTraits& model) {
  if (is_far_longer_than(model.positions, text, tokenizer)) {
    fail(Category::config, "prompt {} has more than {} tokens, which is the model's {}", index + 1,
         model.positions, model.positions_key);
  }
  std::vector<int32_t> ids = as_chat ? tokenizer.encode_chat_prompt(text) : tokenizer.encode(text);
  if (ids.empty() && tokenizer.end_of_text()) ids = {*tokenizer.end_of_text()};
  if (ids.empty())
    fail(Category::config, "prompt {} is empty, and the tokenizer has no token to start from", index + 1);
  if (std::ssize(ids) > model.positions) {
    fail(Category::config, "prompt {} has {} tokens, but the model's {} is {}", index + 1, ids.size(),
         model.positions_key, model.positions);
  }
  if (const int32_t largest = std::ranges::max(ids); largest >= model.vocabulary) {
    fail(Category::data,
         "prompt {} has the token {}, which is outside the model's vocabulary of {}\nIs this the model's own "
         "tokenizer?",
         index + 1, largest, model.vocabulary);
  }
  return ids;
}

// Some tokenizers drop the space before a text's first word, so the prompt's end is decoded along with it.
std::string text_of(const Completion& completion, std::span<const int32_t> prompt, Tokenizer& tokenizer) {
  std::vector<int32_t> ids{prompt.back()};
  const std::string before = tokenizer.decode(ids);
  ids.insert(ids.end(), completion.tokens.begin(), completion.tokens.end());
  const std::string text = tokenizer.decode(ids);
  return text.starts_with(before) ? text.substr(before.size()) : tokenizer.decode(completion.tokens);
}

std::string as_json(const std::string& prompt, const std::string& text, const Completion& completion) {
  const nlohmann::ordered_json line{
      {"prompt", prompt},
      {"text", text},
      {"tokens", completion.tokens},
      {"end", std::array{"", "end_token", "max_tokens", "context"}.at(static_cast<size_t>(completion.end))}};
  return line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

void generate(const GenerateOptions& options) {
  // Written so that a NaN fails them too.
  if (!(options.temperature.value_or(0) >= 0)) fail(Category::config, "--temperature must be at least 0");
  if (const double top_p = options.top_p.value_or(1); !(top_p > 0) || top_p > 1)
    fail(Category::config, "--top-p must be above 0 and at most 1");
  if (const double penalty = options.repetition_penalty.value_or(1); !(penalty > 0) || penalty > 1e6)
    fail(Category::config, "--repetition-penalty must be above 0 and at most 1e6");
  const std::filesystem::path folder = model_in(options.model);
  const Settings config = read_model_config(folder);
  ModelOutline model = outline_model(config, {});
  if (model.traits.task != Task::causal_lm) {
    fail(Category::config,
         "{} is a {}, which does not generate text\nUse lockstep predict or lockstep embed.", folder.string(),
         model.traits.folders.architecture);
  }
  check_folder(folder, config, model.traits, /*trains=*/false);
  if (model.traits.positions == 0) model.traits.positions = INT32_MAX;
  BlockSource weights = folder_weights(folder, model);
  const std::vector<std::string> texts =
      options.prompts_file ? read_prompts(*options.prompts_file) : std::vector{options.prompt};
  const std::unique_ptr<Tokenizer> tokenizer = open_tokenizer(options, folder);
  const CompletionRules rules = rules_for(options, folder, config, model.traits.vocabulary, *tokenizer);
  std::vector<std::vector<int32_t>> prompts(texts.size());
  for (size_t i = 0; i < texts.size(); ++i)
    prompts[i] = encode_prompt(texts[i], i, options.as_chat, *tokenizer, model.traits);

  const World world;
  if (world.size() > 1) fail(Category::config, "generate runs on one device: start it without mpirun");
  if (BlockSource newer = weights_newer_than_model(options.model, world)) weights = std::move(newer);
  const Backend backend = open_backend(options.device, world);
  const int64_t longest = std::ssize(*std::ranges::max_element(prompts, {}, &std::vector<int32_t>::size));
  Decoder decoder(
      config, weights,
      {options.precision.value_or(automatic_precision(backend.device->target().kind, config)),
       options.quantization, narrow<int>(std::min<int64_t>(options.batch_size, std::ssize(prompts))),
       narrow<int>(std::min(longest + rules.max_tokens, model.traits.positions))},
      world, backend);

  if (options.as_json || options.prompts_file) {
    std::map<size_t, std::string> waiting;  // lines keep the order of their prompts
    size_t printed = 0;
    return complete_all(decoder, prompts, rules, [&](size_t i, const Completion& completion) {
      if (completion.end == Completion::End::not_yet) return;
      waiting[i] = as_json(texts[i], text_of(completion, prompts[i], *tokenizer), completion);
      while (waiting.contains(printed)) print_now(waiting.extract(printed++).mapped() + "\n");
    });
  }

  if (!options.as_chat) print_now(options.prompt);
  size_t shown = 0;
  complete_all(decoder, prompts, rules, [&](size_t /*prompt*/, const Completion& completion) {
    const std::string text = text_of(completion, prompts[0], *tokenizer);
    const bool has_ended = completion.end != Completion::End::not_yet;
    if (!has_ended && text.ends_with("\uFFFD")) return;  // the next token may complete the character
    if (shown < text.size()) print_now(std::string_view(text).substr(std::exchange(shown, text.size())));
    if (has_ended) print_now("\n");
    if (completion.end == Completion::End::context)
      notice(fmt::format("the text has reached the model's {}", model.traits.positions_key));
  });
}

}  // namespace lockstep
