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
#include <lockstep/tools/predict/predictions.h>
#include <lockstep/train/run/model.h>

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// Of the first of each row's largest logits. A single logit is that of class 1.
std::vector<int32_t> likeliest_classes(std::span<const float> logits, int64_t width) {
  std::vector<int32_t> classes;
  for (; !logits.empty(); logits = logits.subspan(width)) {
    const auto row = logits.first(width);
    classes.push_back(width == 1 ? int32_t{row[0] > 0}
                                 : narrow<int32_t>(std::ranges::max_element(row) - row.begin()));
  }
  return classes;
}

// Patterns are not expanded, since the training files may be gone.
void check_prediction_output(const DataConfig& data, const fs::path& output) {
  const std::vector<std::string> evaluated = expand_patterns(data.eval);
  std::vector<std::string> patterns = data.train;
  for (const SourceConfig& source : data.mixture)
    std::ranges::copy(source.files, std::back_inserter(patterns));
  std::vector<fs::path> inputs(evaluated.begin(), evaluated.end());
  inputs.insert(inputs.end(), patterns.begin(), patterns.end());
  check_output(output, OutputKind::predictions(), inputs);
  std::ranges::copy(data.eval, std::back_inserter(patterns));
  for (const std::string& pattern : patterns) {
    if (fnmatch(resolved_path(pattern).c_str(), resolved_path(output).c_str(), FNM_PATHNAME | FNM_PERIOD) ==
        0)
      fail(Category::config, "the output {} would be read as data, since it matches {}", output.string(),
           pattern);
  }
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
  if (run.world().is_first()) check_prediction_output(config.data, output);
  const WeightSource weights = run.open_model(std::move(config), Purpose::predict, Experiment::Data::open);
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
    const std::vector<int32_t> classes = likeliest_classes(values, spec.elements());
    file->write("classes", first, std::as_bytes(std::span(classes)));
  });
  if (file) file->publish();
  say(fmt::format("{} has the predictions for {}", output.string(), experiment.eval_data->description()));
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
