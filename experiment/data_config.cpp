#include <algorithm>

#include <fmt/format.h>

#include <lockstep/core/settings/tree.h>
#include <lockstep/experiment/config.h>
#include <lockstep/experiment/data_config.h>

namespace lockstep {
namespace {

constexpr double kLargestInt32 = 2147483647;
constexpr std::string_view kNoDataset = "none";
constexpr std::string_view kMixtureExample =
    "{web: {files: web.h5, weight: 3}, chat: {files: chat.h5, weight: 1}}";

std::vector<std::string> find_paths(const Settings& settings, const Key& key) {
  auto paths = settings.find<std::vector<std::string>>(key).value_or(std::vector<std::string>());
  if (std::ranges::count(paths, "") > 0) settings.refuse(key, "a path must not be empty");
  std::ranges::transform(paths, paths.begin(), expand_home);
  return paths;
}

/// Changes only what the section sets.
void read_choice(const Settings& settings, DatasetChoice& choice) {
  const auto unless_none = [](const std::string& name) {
    return name == kNoDataset ? std::nullopt : std::optional(name);
  };
  choice.inputs = find_name(settings, may_change("inputs", "The dataset that the model reads",
                                                 "`tokens`; `inputs` for images and tables"))
                      .value_or(choice.inputs);
  const Key targets = may_change(
      "targets", "The dataset of labels. A language model's are aligned with the inputs, and -100 is ignored",
      "`labels`; none for a language model");
  const Key mask =
      may_change("mask",
                 "Next-token models: a dataset shaped like the inputs, 0 where that token is not to "
                 "be predicted, or `none`",
                 "what `prepare` recorded");
  const Key is_shifted = may_change(
      "targets_shifted", "Next-token models: whether the file's writer has already shifted the targets");
  if (const auto name = find_name(settings, targets)) {
    choice.targets = unless_none(*name);
    choice.declines_targets = !choice.targets;
  }
  if (const auto name = find_name(settings, mask)) {
    choice.mask = unless_none(*name);
    choice.prepared_mask = choice.mask.has_value();
  }
  if (const auto shifted = settings.find<bool>(is_shifted)) {
    if (*shifted && !choice.targets) settings.refuse("targets_shifted", "`targets` names no dataset of them");
    choice.targets_shifted = shifted;
  }
  choice.truncate = settings.get_unrecorded<bool>(
      may_change("truncate",
                 "Whether a row that is too long for `seq_len` loses its end, and is not an error"),
      choice.truncate);
}

SourceConfig read_source(const Settings& settings, const std::string& name, const DatasetChoice& defaults) {
  SourceConfig source{defaults, name,
                      find_paths(settings, about({"files", "path"},
                                                 "An HDF5 file, a glob, or a list of either", "required"))};
  const std::optional<double> weight =
      settings.find<double>(about("weight", "Sources give samples in the ratio of their weights", "required"),
                            at_least(0).at_most(1e30));
  read_choice(settings, source);
  settings.check_unknown();
  if (source.files.empty()) settings.refuse_missing("files", "It is an HDF5 file, a list or a glob.");
  if (!weight) settings.refuse_missing("weight", "Sources give samples in the ratio of their weights.");
  if (*weight > 0 && *weight < 1e-30) settings.refuse("weight", "must be 0 or at least 1e-30");
  source.weight = *weight;
  return source;
}

// The order of a YAML mapping means nothing, so it must not decide the order of samples.
std::vector<SourceConfig> read_mixture(const Settings& data, const DatasetChoice& defaults) {
  const Setting& written = *data.as_written("mixture");
  if (written.kind != Setting::Kind::mapping) {
    data.refuse("mixture", fmt::format("must name its sources, as in {}", kMixtureExample));
  }
  std::vector<SourceConfig> sources;
  for (const Setting& entry : written.children) {
    if (entry.key.empty()) data.refuse("mixture", "a source's name must not be empty");
    const Settings source =
        data.section("mixture").section(about(entry.key, "A source. What it does not set is as in `data`"));
    if (entry.kind != Setting::Kind::null) sources.push_back(read_source(source, entry.key, defaults));
  }
  std::erase_if(sources, [](const SourceConfig& source) { return source.weight == 0; });
  if (sources.empty()) data.refuse("mixture", "needs a source with a weight above 0");
  std::ranges::sort(sources, {}, &SourceConfig::name);
  return sources;
}

std::vector<std::string> read_training_files(const Settings& data) {
  const auto is_mapping = [](const Setting& value) { return value.kind == Setting::Kind::mapping; };
  const Setting& written = *data.as_written("train");
  if (is_mapping(written) || std::ranges::any_of(written.children, is_mapping)) {
    data.refuse("train", fmt::format("must be files: for weights, set data.mixture to {}", kMixtureExample));
  }
  return find_paths(data, "train");
}

void read_evaluation_files(const Settings& settings, DataConfig& data) {
  const Key key =
      may_change("eval", "The files to evaluate on, or a mapping from the names of sources to such files");
  const Setting* written = settings.as_written("eval");
  if (written == nullptr || written->kind != Setting::Kind::mapping) {
    data.eval = find_paths(settings, key);
    return;
  }
  const Settings sources = settings.section(key);
  for (const Setting& entry : written->children) {
    const std::vector<std::string> files = find_paths(sources, entry.key);
    if (files.empty()) continue;
    data.eval_sources.push_back({{}, entry.key, files});
    std::ranges::copy(files, std::back_inserter(data.eval));
  }
}

}  // namespace

DataConfig read_data(const Settings& settings) {
  DataConfig data;
  const std::optional<std::string> training = settings.either(
      may_change("train", "The files to train on. A path, a glob, or a list of either",
                 "it or `mixture` is required"),
      may_change("mixture", "Next-token models: named sources with weights, in place of `train`"));
  if (training == "train") data.train = read_training_files(settings);
  read_evaluation_files(settings, data);
  read_choice(settings, data);
  settings.record<std::string>("inputs", data.inputs);
  if (training == "mixture") data.mixture = read_mixture(settings, data);
  data.seq_len = settings.find<int64_t>(
      may_change("seq_len",
                 "The tokens that the model reads a sample. A stream needs it. Texts are padded to it",
                 "from the rows"),
      at_least(1).at_most(kLargestInt32));
  data.shuffle = settings.get<bool>(about("shuffle", "Whether each epoch takes the samples in a new order"),
                                    data.shuffle);
  data.isolate_documents = settings.get_unrecorded<bool>(
      about(
          "isolate_documents",
          "Next-token models: whether attention stops at the borders of the documents packed into a sample"),
      false);
  const Key document_end =
      about("document_end", "Next-token models: the token that ends a document", "what `prepare` recorded");
  if (const auto token = settings.find<int64_t>(document_end, at_least(0).at_most(kLargestInt32))) {
    data.document_end = static_cast<int32_t>(*token);
  }
  data.label_offset = settings.get_unrecorded<int64_t>(
      may_change("label_offset", "Classifiers: the stored label of the first class"), 0,
      at_least(-kLargestInt32).at_most(kLargestInt32));
  data.ignored = settings.get_unrecorded<std::vector<std::string>>(
      may_change("ignore", "Datasets of labels, masks, pairs or weights that the task may leave unread",
                 "none"),
      {});
  data.arrays = ArrayOptions::read(settings);
  data.texts = TextOptions::read(settings);
  data.settings = settings;
  return data;
}

void check_data_for_training(const DataConfig& data, const Settings& config) {
  if (data.train.empty() && data.mixture.empty()) {
    config.section("data").refuse_missing("train", "It is an HDF5 file, a list or a glob.");
  }
  const Settings train = config.section("train");
  if (!data.mixture.empty() && train.either("steps", "epochs") == "epochs") {
    train.refuse("epochs", "each source of data.mixture repeats at its own pace: give train.steps");
  }
}

void DataConfig::check_keys_for(DataNeeds::Inputs kind) const {
  const auto refuse_any = [&](std::span<const std::string_view> keys, std::string_view kinds) {
    for (const std::string_view key : keys) {
      if (settings.has(key)) settings.refuse(key, fmt::format("it is only for models that {}", kinds));
    }
  };
  using Keys = std::initializer_list<std::string_view>;
  const bool is_sequence = kind == DataNeeds::Inputs::sequence;
  if (is_sequence) refuse_any(Keys{"label_offset"}, "classify");
  if (!is_sequence)
    refuse_any(Keys{"mixture", "mask", "targets_shifted", "isolate_documents", "document_end"},
               "predict the next token");
  if (is_sequence || are_arrays(kind)) refuse_any(TextOptions::kKeys, "encode texts");
  if (!are_arrays(kind)) return refuse_any(ArrayOptions::kKeys, "read images or tables");
  refuse_any(Keys{"seq_len", "truncate"}, "read tokens");
  if (!settings.has("inputs")) settings.record<std::string>("inputs", array_inputs());
}

void DataConfig::check_keys_for_loss(const DataNeeds& needs) const {
  const bool has_labels =
      needs.targets == DataNeeds::Targets::label || needs.targets == DataNeeds::Targets::values;
  if (has_labels && declines_targets) settings.refuse("targets", "this task needs a target for each sample");
  if (!has_labels && label_offset != 0)
    settings.refuse("label_offset", "it is only for models that classify");
  if (needs.targets != DataNeeds::Targets::none || !targets) return;
  settings.refuse("targets",
                  needs.inputs == DataNeeds::Inputs::text_pair
                      ? "the loss on pairs reads no labels: it counts every pair as a match"
                      : "an autoencoder's targets are its inputs. For others, set `model.task: regression`");
}

LabelOptions DataConfig::labels() const {
  return {targets.value_or(LabelOptions().dataset), label_offset};
}

bool DataConfig::ignores_labels() const {
  return declines_targets || std::ranges::count(ignored, labels().dataset) > 0;
}

std::string DataConfig::array_inputs() const {
  return settings.has("inputs") ? inputs : ArraySource().inputs;
}

ArraySource DataConfig::array_source(DataSplit split) const {
  return {files(split), array_inputs(), labels(), arrays};
}

}  // namespace lockstep
