#include <algorithm>
#include <chrono>
#include <memory>

#include <CLI/CLI.hpp>
#include <unistd.h>

#include <lockstep/core/base/clock.h>
#include <lockstep/core/base/error.h>
#include <lockstep/core/base/log.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/files/model_cache.h>
#include <lockstep/data/prepare/prepare.h>
#include <lockstep/experiment/hugging_face/image_processor.h>
#include <lockstep/launch/cli/commands.h>

namespace lockstep {
namespace {

/// Shows how far reading has come: in place on a terminal, and now and then in a log.
class PrepareProgress {
 public:
  explicit PrepareProgress(bool counts_images) : counts_images_(counts_images) {}

  void operator()(int64_t done, int64_t total) {
    const Seconds elapsed = std::chrono::steady_clock::now() - start_;
    if (elapsed - shown_at_ < Seconds(on_terminal_ ? 0.5 : 10)) return;
    shown_at_ = elapsed;
    const double share = static_cast<double>(done) / static_cast<double>(std::max<int64_t>(total, 1));
    const std::string line = total == 0 ? "read " + amount(done)
                                        : fmt::format("read {:.0f}% of {}, about {:.0f} s to go", 100 * share,
                                                      amount(total), elapsed.count() * (1 - share) / share);
    on_terminal_ ? say_briefly(line) : notice(line);
  }

 private:
  std::string amount(int64_t count) const {
    return counts_images_ ? fmt::format("{} images", count)
                          : fmt::format("{:.1f} MB", static_cast<double>(count) / 1e6);
  }

  bool counts_images_;
  bool on_terminal_ = isatty(STDOUT_FILENO) == 1;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  Seconds shown_at_{};
};

struct PrepareArguments {
  std::vector<std::string> inputs;
  std::string output;
  std::string eval_output;
  std::string tokenizer;
  std::string chat_template;
  PrepareOptions options;
  CsvOptions csv;
  SentenceOptions sentences;
  bool are_chats = false;
  bool are_images = false;
  ImageOptions images;
  std::optional<int64_t> image_size;
  std::string processor;
};

using Preparation =
    std::function<Prepared(const InputPaths&, const std::filesystem::path&, const PrepareOptions&)>;

void run_preparation(const Preparation& prepare, const PrepareArguments& arguments) {
  PrepareOptions options = arguments.options;
  options.eval_output = arguments.eval_output;
  options.on_progress = PrepareProgress(arguments.are_images);
  if (!arguments.tokenizer.empty()) options.tokenizer = TokenizerFiles::named(arguments.tokenizer);
  if (!arguments.chat_template.empty()) {
    options.tokenizer.contents["chat_template.jinja"] = MappedFile(arguments.chat_template).text();
  }
  const Prepared prepared =
      prepare({arguments.inputs.begin(), arguments.inputs.end()}, arguments.output, options);
  say(fmt::format("{}: {}", arguments.output, prepared.train.summary));
  if (!arguments.eval_output.empty())
    say(fmt::format("{}: {}", arguments.eval_output, prepared.eval.summary));
}

CLI::App* add_input_kind(CLI::App& prepare, const std::string& name, const std::string& purpose,
                         const std::string& example, const std::shared_ptr<PrepareArguments>& arguments,
                         const Preparation& preparation) {
  CLI::App* kind = prepare.add_subcommand(name, purpose)
                       ->footer(fmt::format("Example: lockstep prepare {} {}", name, example));
  kind->add_option("INPUT", arguments->inputs,
                   "Files, which may be gzip or zstd; folders; or - for standard input")
      ->required();
  kind->add_option("-o,--output", arguments->output, "The HDF5 file to write")->required();
  CLI::Option* held_out =
      kind->add_option("--eval-output", arguments->eval_output, "A second file, for held-out data");
  kind->add_option("--eval-fraction", arguments->options.eval_fraction, "How much goes there")
      ->capture_default_str()
      ->needs(held_out);
  return kind->callback([arguments, preparation] { run_preparation(preparation, *arguments); });
}

CLI::Option* add_list_option(CLI::App& kind, const std::string& name, std::vector<std::string>& list,
                             const std::string& purpose) {
  return kind.add_option(name, list, purpose)->delimiter(',')->allow_extra_args(false);
}

void add_chat_options(CLI::App& kind, PrepareArguments& arguments) {
  kind.add_option("--tokenizer", arguments.tokenizer, "A model's folder")->required();
  kind.add_option("--chat-template", arguments.chat_template,
                  "A Jinja file to use instead of the model's template");
}

void add_text_kinds(CLI::App& prepare, const std::shared_ptr<PrepareArguments>& arguments) {
  CLI::App* text = add_input_kind(prepare, "text", "Join text files or JSONL into one stream of tokens",
                                  "book.txt -o train.h5 --eval-output val.h5", arguments, prepare_text);
  text->add_option("--tokenizer", arguments->tokenizer, "A model's folder, or bytes: each byte is a token")
      ->default_str("bytes");
  text->add_option("--field", arguments->options.field, "The key of the text; with it, any input is JSONL")
      ->default_str("text");

  CLI::App* chat =
      add_input_kind(prepare, "chat", "Encode JSONL chats, with loss on the assistant's turns",
                     "chats.jsonl -o train.h5 --tokenizer models/smollm2", arguments, prepare_chat);
  add_chat_options(*chat, *arguments);
  chat->add_option("--field", arguments->options.field, "The key of the messages, or of the answer")
      ->default_str("messages");

  bool& are_chats = arguments->are_chats;
  CLI::App* preferences = add_input_kind(
      prepare, "preferences", "Encode prompts with a chosen and a rejected answer, for DPO and its kin",
      "pairs.jsonl -o train.h5 --tokenizer models/smollm2", arguments,
      [&are_chats](const auto& inputs, const auto& output, const auto& options) {
        return prepare_preferences(inputs, output, options, are_chats);
      });
  add_chat_options(*preferences, *arguments);
  preferences->add_flag("--chat", are_chats, "Apply the chat template to plain strings too");
}

void add_table_options(CLI::App& kind, CsvOptions& csv) {
  kind.add_option_function<std::string>(
      "--delimiter",
      [&csv](const std::string& text) {
        const bool is_tab = text == "tab" || text == "\\t";
        if (!is_tab && text.size() != 1)
          throw CLI::ValidationError("--delimiter", "expected one character, or tab");
        csv.delimiter = is_tab ? '\t' : text.front();
      },
      "One character, or tab; by default the first row's");
  kind.add_flag_function(
      "--header,!--no-header", [&csv](int64_t sum) { csv.has_header = sum > 0; },
      "Whether the first row has names");
  kind.add_flag_function(
      "--quoting,!--no-quoting", [&csv](int64_t sum) { csv.has_quotes = sum > 0; },
      "Whether quotes enclose fields, or are part of their text");
  kind.add_option("--skip-lines", csv.skipped_lines, "The number of lines above the table")
      ->check(CLI::NonNegativeNumber);
  kind.add_flag("--decimal-comma", csv.decimal_comma, "Read 1,5 as 1.5");
}

void add_sentences_kind(CLI::App& prepare, const std::shared_ptr<PrepareArguments>& arguments) {
  SentenceOptions& sentences = arguments->sentences;
  CsvOptions& csv = arguments->csv;
  CLI::App* kind = add_input_kind(
      prepare, "sentences", "Encode lines, JSONL or tables as a text a row, for an encoder such as BERT",
      "reviews.csv -o train.h5 --tokenizer models/bert --text review --label stars", arguments,
      [&sentences, &csv](const auto& inputs, const auto& output, const auto& options) {
        return prepare_sentences(inputs, output, options, sentences, csv);
      });
  kind->add_option("--tokenizer", arguments->tokenizer, "A model's folder, or bytes")->required();
  kind->add_option("--text", sentences.text, "The field of the text: a key, or a column's name or number")
      ->default_str("text");
  kind->add_option("--second", sentences.second, "A second segment for the same row, with /token_type_ids");
  CLI::Option* pair =
      kind->add_option("--pair", sentences.pair, "A text that belongs with the first, for /pair_tokens");
  kind->add_option("--negative", sentences.negative, "A text that only seems to, for /negative_tokens")
      ->needs(pair);
  kind->add_option("--prompt", sentences.prompt,
                   "Goes before each text, as an embedding model's prompt does");
  CLI::Option* label = kind->add_option("--label", csv.label, "The field of /labels: numbers or names");
  add_list_option(*kind, "--classes", csv.classes, "The labels that stand for 0, 1, ...")->needs(label);
  kind->add_option("--max-length", sentences.max_length, "The most tokens in a row, special ones included");
  add_table_options(*kind, csv);
}

void add_csv_kind(CLI::App& prepare, const std::shared_ptr<PrepareArguments>& arguments) {
  CsvOptions& csv = arguments->csv;
  CLI::App* kind = add_input_kind(prepare, "csv", "Turn tables into /inputs and /labels",
                                  "iris.csv -o train.h5 --label species", arguments,
                                  [&csv](const auto& inputs, const auto& output, const auto& options) {
                                    return prepare_csv(inputs, output, options, csv);
                                  });
  CLI::Option* label =
      kind->add_option("--label", csv.label, "The column of /labels: its name, or its number from 1");
  add_list_option(*kind, "--ignore", csv.ignored, "Columns to leave out");
  add_list_option(*kind, "--classes", csv.classes, "The labels that stand for 0, 1, ...")->needs(label);
  add_list_option(*kind, "--dataset", arguments->options.datasets, "Another name for /inputs");
  add_table_options(*kind, csv);
}

void add_array_kind(CLI::App& prepare, ArrayFormat format,
                    const std::shared_ptr<PrepareArguments>& arguments) {
  const bool is_idx = format == ArrayFormat::idx;
  CLI::App* kind = add_input_kind(
      prepare, is_idx ? "idx" : "npy", is_idx ? "Copy IDX arrays, such as MNIST's" : "Copy NumPy arrays",
      is_idx ? "images-idx3-ubyte.gz labels-idx1-ubyte.gz -o train.h5"
             : "ids.npy -o train.h5 --dataset tokens",
      arguments, [format](const auto& inputs, const auto& output, const auto& options) {
        return prepare_arrays(format, inputs, output, options);
      });
  add_list_option(*kind, "--dataset", arguments->options.datasets,
                  "Where the inputs go: one name for all, or one for each")
      ->default_str("inputs,labels");
  kind->add_option("--tokenizer", arguments->tokenizer,
                   "What made the ids of /tokens: a model's folder, or bytes");
}

void add_tokens_kind(CLI::App& prepare, const std::shared_ptr<PrepareArguments>& arguments) {
  CLI::App* kind = add_input_kind(prepare, "tokens", "Join Megatron's or llm.c's token files into one stream",
                                  "corpus_text_document.bin -o train.h5", arguments, prepare_tokens);
  kind->get_option("INPUT")->description("Files or folders. Megatron's need their .idx beside them");
  kind->add_option("--tokenizer", arguments->tokenizer, "What made the ids: a model's folder, or bytes");
}

ImageGeometry geometry_of_processor(const std::string& model) {
  const std::filesystem::path folder = find_model(model);
  if (!is_directory(folder))
    fail(Category::config, "--processor is {}, but there is no such folder\n{}", model,
         how_to_get_model(model));
  const auto steps = read_image_processor(folder);
  if (!steps) fail(Category::data, "{} has no {}\nGive --size instead.", folder.string(), kPreprocessorFile);
  return {.resize = steps->resize, .is_bilinear = steps->resample == Resample::bilinear, .crop = steps->crop};
}

void add_images_kind(CLI::App& prepare, const std::shared_ptr<PrepareArguments>& arguments) {
  PrepareArguments& given = *arguments;
  CLI::App* kind =
      add_input_kind(prepare, "images", "Decode a folder of images, with a subfolder for each class",
                     "photos -o train.h5 --processor models/resnet-50", arguments,
                     [&given](const auto& inputs, const auto& output, const auto& options) {
                       ImageOptions images = given.images;
                       if (given.image_size) images.geometry.resize = {*given.image_size};
                       if (!given.processor.empty()) images.geometry = geometry_of_processor(given.processor);
                       images.geometry.channels = given.images.geometry.channels;
                       return prepare_images(inputs.front(), output, options, images);
                     });
  kind->preparse_callback([&given](size_t /*arguments*/) { given.are_images = true; });
  kind->get_option("INPUT")->description("The folder")->expected(1);
  CLI::Option* size = kind->add_option("--size", given.image_size,
                                       "Resize the shorter side to this, and keep the central square")
                          ->check(CLI::Range(1, 1 << 14));
  kind->add_option("--processor", given.processor,
                   "A model's folder, whose image processor says how to resize")
      ->excludes(size);
  kind->add_option("--channels", given.images.geometry.channels, "3 for RGB, or 1 for grey")
      ->capture_default_str()
      ->check(CLI::IsMember({1, 3}));
  add_list_option(*kind, "--classes", given.images.classes, "The subfolders that stand for 0, 1, ...");
  kind->add_flag("--skip-broken", given.images.skips_broken, "Leave out the files that cannot be decoded");
}

}  // namespace

void add_prepare_command(CLI::App& app) {
  const auto arguments = std::make_shared<PrepareArguments>();
  CLI::App& prepare =
      *app.add_subcommand("prepare", "Turn files into an HDF5 data set")->require_subcommand(1);
  prepare.footer("Example: lockstep prepare text book.txt -o train.h5 --eval-output val.h5");
  add_text_kinds(prepare, arguments);
  add_sentences_kind(prepare, arguments);
  add_csv_kind(prepare, arguments);
  add_array_kind(prepare, ArrayFormat::idx, arguments);
  add_array_kind(prepare, ArrayFormat::npy, arguments);
  add_tokens_kind(prepare, arguments);
  add_images_kind(prepare, arguments);
}

}  // namespace lockstep
