#include <fnmatch.h>

#include <lockstep/core/base/activity.h>
#include <lockstep/core/base/log.h>
#include <lockstep/core/settings/tree.h>
#include <lockstep/data/datasets/tokens/text_lines.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/format/output_guard.h>
#include <lockstep/data/prepare/prediction_file.h>
#include <lockstep/experiment/batch/model_checks.h>
#include <lockstep/experiment/hugging_face/model_folder.h>
#include <lockstep/experiment/hugging_face/sentence_folder.h>
#include <lockstep/tools/predict/classes.h>
#include <lockstep/tools/predict/prediction_table.h>
#include <lockstep/tools/predict/predictions.h>
#include <lockstep/train/run/model.h>

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// Patterns are not expanded, since the training files may be gone.
void check_prediction_output(const DataConfig& data, const fs::path& output, const OutputKind& kind) {
  const std::vector<std::string> evaluated = expand_patterns(data.eval);
  std::vector<std::string> patterns = data.train;
  for (const SourceConfig& source : data.mixture)
    std::ranges::copy(source.files, std::back_inserter(patterns));
  std::vector<fs::path> inputs(evaluated.begin(), evaluated.end());
  inputs.insert(inputs.end(), patterns.begin(), patterns.end());
  check_output(output, kind, inputs);
  std::ranges::copy(data.eval, std::back_inserter(patterns));
  for (const std::string& pattern : patterns) {
    if (fnmatch(resolved_path(pattern).c_str(), resolved_path(output).c_str(), FNM_PATHNAME | FNM_PERIOD) ==
        0)
      fail(Category::config, "the output {} would be read as data, since it matches {}", output.string(),
           pattern);
  }
}

void predict_to_hdf5(Run& run, const WeightSource& weights, const fs::path& output) {
  const Experiment& experiment = run.experiment();
  const bool has_classes = experiment.model.traits.task == Task::classification;
  std::optional<PredictionFile> file;
  if (run.world().is_first()) file.emplace(output, experiment.eval_data->samples());

  const TensorSpec spec = run.open_predictor(weights);
  if (file) file->add("predictions", spec);
  if (file && has_classes) {
    file->add("classes", {DType::i32, {}});
    file->set_class_names("classes", experiment.record.classes.list);
  }
  run.predict([&](int64_t first, std::span<const float> values) {
    file->write("predictions", first, std::as_bytes(values));
    if (!has_classes) return;
    std::vector<int32_t> classes;
    for (; !values.empty(); values = values.subspan(spec.elements()))
      classes.push_back(likeliest_class(values.first(spec.elements())));
    file->write("classes", first, std::as_bytes(std::span(classes)));
  });
  if (file) file->publish();
}

void predict_to_csv(Run& run, const WeightSource& weights, const fs::path& output) {
  const Experiment& experiment = run.experiment();
  const ModelTraits& model = experiment.model.traits;
  if (model.task == Task::causal_lm || model.task == Task::masked_lm) {
    fail(Category::config,
         "a language model's logits for every token do not fit a CSV file\nName an .h5 file, or use lockstep "
         "generate.");
  }
  std::optional<PredictionTable> table;
  if (run.world().is_first()) {
    table.emplace(output, model.task,
                  model.task == Task::classification ? experiment.record.classes.list
                                                     : experiment.record.output_names(model));
  }
  const int64_t width = run.open_predictor(weights).elements();
  run.predict([&](int64_t first, std::span<const float> values) { table->add(first, values); });
  if (table) table->publish(width);
}

WeightSource open_embedder(Run& run, Config config, const std::string& name) {
  try {
    return run.open_model(std::move(config), Purpose::predict, Experiment::Data::given_later);
  } catch (const Error& error) {
    if (error.category != Category::config || error.message.find("model.task") == std::string::npos) throw;
    fail(Category::config, "{} is not a model that can embed texts, as BERT can", name);  // the key is ours
  }
}

TextLines read_lines(const EmbedRequest& request, const Experiment& experiment) {
  const fs::path& folder = experiment.model_folder.value();
  const ModelTraits& model = experiment.model.traits;
  if (model.inputs != Inputs::tokens) fail(Category::config, "{} does not read text", folder.string());
  const int64_t positions = model.positions > 0 ? model.positions : INT32_MAX;
  if (request.max_length > positions) {
    fail(Category::config, "--max-length is {}, but model.{} is {}", *request.max_length, model.positions_key,
         positions);
  }
  const SentenceDefaults defaults(experiment.config.model);
  const int64_t limit =
      request.max_length.value_or(std::min(defaults.max_length.value_or(positions), positions));
  activity::begin("reading the texts");
  TextLines lines(request.texts, *Tokenizer::open(TokenizerFiles::named(folder.string())), limit,
                  model.vocabulary, request.prompt.value_or(defaults.prompt));
  if (lines.truncated() > 0)
    notice(fmt::format("{} of {} lines are cut to {} tokens", lines.truncated(), lines.size(), limit));
  return lines;
}

}  // namespace

void write_predictions(Run& run, Config config, const fs::path& output) {
  const bool is_csv = has_extension(output, ".csv");
  if (run.world().is_first())
    check_prediction_output(config.data, output,
                            is_csv ? PredictionTable::kind() : OutputKind::predictions());
  const WeightSource weights = run.open_model(std::move(config), Purpose::predict, Experiment::Data::open);
  (is_csv ? predict_to_csv : predict_to_hdf5)(run, weights, output);
  say(fmt::format("{} has the predictions for {}", output.string(),
                  run.experiment().eval_data->description()));
}

Config EmbedRequest::config() const {
  Setting tree{.kind = Setting::Kind::mapping};
  const auto set = [&](const char* section, const char* key, const std::string& text) {
    tree[section][key].assign(
        {.kind = Setting::Kind::scalar, .text = text, .origin = {Origin::Source::command_line}});
  };
  set("model", "from", model_in(model).string());
  set("model", "task", "embedding");
  set("data", "eval", texts);
  if (pooling) set("model", "pooling", *pooling);
  if (batch_size) set("train", "micro_batch_size", std::to_string(*batch_size));
  Config config = read_config(Settings(tree), Purpose::predict);
  if (precision) config.resolve_precision(*precision);
  config.device = device;
  return config;
}

void write_embeddings(Run& run, Config config, const EmbedRequest& request) {
  if (run.world().is_first()) check_output(request.output, OutputKind::predictions(), {request.texts});
  WeightSource weights = open_embedder(run, std::move(config), request.model);
  if (WeightSource newer = weights_newer_than_model(request.model, run.world())) weights = std::move(newer);
  const TextLines lines = read_lines(request, run.experiment());
  std::optional<PredictionFile> file;
  if (run.world().is_first()) file.emplace(request.output, lines.size());

  // Padded rows have one width, so each group has a program of its own. The longest is first, as it may not
  // fit.
  std::vector<TextLines::Group> groups{lines.all()};
  if (find_need_for_padding(run.experiment(), groups[0].texts->format())) groups = lines.groups();
  for (auto group = groups.rbegin(); group != groups.rend(); ++group) {
    const TensorSpec spec = run.open_predictor(weights, group->texts);
    if (file && group == groups.rbegin()) file->add("embeddings", spec);
    run.predict([&](int64_t sample, std::span<const float> values) {
      for (; !values.empty(); values = values.subspan(spec.elements()))
        file->write("embeddings", group->lines[sample++], std::as_bytes(values.first(spec.elements())));
    });
  }
  if (file) file->publish();
  say(fmt::format("{} has the embeddings of {} lines", request.output, lines.size()));
}

}  // namespace lockstep
