#include <algorithm>

#include <lockstep/core/log.h>
#include <lockstep/core/settings_tree.h>
#include <lockstep/data/token_dataset.h>
#include <lockstep/train/open_data.h>

namespace lockstep {
namespace {

const std::vector<std::string>& files_of(const DataConfig& data, DataSplit split) {
  return split == DataSplit::eval ? data.eval : data.train;
}

ArraySource array_source(const DataConfig& data, DataSplit split) {
  ArraySource source{
      .files = files_of(data, split), .labels = {.offset = data.label_offset}, .options = data.arrays};
  if (data.settings.has("inputs")) source.inputs = data.inputs;
  if (data.targets) source.labels.dataset = *data.targets;
  return source;
}

std::unique_ptr<Dataset> open_sequences(const DataConfig& data, DataSplit split, int64_t vocabulary) {
  const auto to_source = [&](const SourceConfig& source) {
    return DataSource{.files = source.files,
                      .inputs = source.inputs,
                      .targets = source.targets.value_or(""),
                      .mask = source.mask.value_or(""),
                      .seq_len = data.seq_len,
                      .vocabulary = vocabulary,
                      .targets_shifted = source.targets_shifted,
                      .truncate = source.truncate,
                      .prepared_mask = source.prepared_mask,
                      .name = source.name,
                      .weight = source.weight};
  };
  if (split == DataSplit::eval || data.mixture.empty()) {
    const DatasetChoice& choice = data;
    return std::make_unique<TokenDataset>(to_source({choice, "", files_of(data, split)}));
  }
  std::vector<DataSource> sources(data.mixture.size());
  std::ranges::transform(data.mixture, sources.begin(), to_source);
  return std::make_unique<TokenDataset>(std::move(sources));
}

}  // namespace

std::unique_ptr<Dataset> open_data(const DataConfig& data, DataSplit split, const DataNeeds& needs) {
  if (needs.inputs == DataNeeds::Inputs::sequence) return open_sequences(data, split, needs.vocabulary);
  if (are_arrays(needs.inputs)) return open_arrays(array_source(data, split), needs);
  return open_texts({files_of(data, split), data.inputs, data.targets, data.label_offset, data.seq_len,
                     data.truncate, data.texts},
                    needs);
}

Shape sample_shape(const DataConfig& data, DataSplit split, DataNeeds::Inputs inputs) {
  data.check_keys_for(inputs);
  return array_sample_shape(array_source(data, split), {.inputs = inputs});
}

void settle_normalisation(DataConfig& data, const Settings& model, bool trains, const DataNeeds& needs) {
  if (!are_arrays(needs.inputs)) return;
  ArrayOptions& own = data.arrays;
  const Setting* recorded = model.as_written(kNormalisationKey);
  if (recorded != nullptr && recorded->kind == Setting::Kind::mapping) {
    const ArrayOptions learnt = ArrayOptions::read(Settings(*recorded));
    if (!own.scale) own.scale = learnt.scale;
    if (!trains) own.standardize = false;
    if (!own.standardize && own.mean.empty() && own.std.empty())
      std::tie(own.mean, own.std) = std::tie(learnt.mean, learnt.std);
    if (!trains && std::tie(own.scale, own.mean, own.std) != std::tie(learnt.scale, learnt.mean, learnt.std))
      warn("data.scale, data.mean or data.std is not what the model was trained with");
  }
  if (own.standardize && data.train.empty())
    data.settings.refuse("standardize",
                         "it needs data.train, since the model does not record its normalisation");
  if (own.standardize) own = with_statistics(array_source(data, DataSplit::train), needs);

  if (data.settings.has("standardize")) data.settings.record<bool>("standardize", false);
  if (own.scale) data.settings.record<double>("scale", *own.scale);
  if (!own.mean.empty()) data.settings.record<std::vector<double>>("mean", own.mean);
  if (!own.std.empty()) data.settings.record<std::vector<double>>("std", own.std);
}

void check_class_names(const Dataset& data, const std::vector<std::string>& names, std::string_view source) {
  const std::vector<std::string> own = data.class_names();
  const auto [ours, theirs] = std::ranges::mismatch(own, names);
  if (ours == own.end() || theirs == names.end() || names[0] == "LABEL_0")
    return;  // which is transformers' default
  fail(Category::data,
       "class {} is '{}' in {}, but '{}' in {}\nPrepare the file with --classes, in the order of training.",
       ours - own.begin(), *ours, data.first_file(), *theirs, source);
}

SampleFormat format_without_data(const DataConfig& data, const DataNeeds& needs, const Shape& input_shape) {
  SampleFormat format{{DType::f32, input_shape}, {DType::i32, {0}}};
  if (!are_arrays(needs.inputs)) {
    if (!data.seq_len)
      data.settings.refuse_missing("seq_len", "Without the data, only it tells a sample's length.");
    format.inputs = {DType::i32, {needs.inputs == DataNeeds::Inputs::text_pair ? 2 : 1, *data.seq_len}};
    if (needs.inputs == DataNeeds::Inputs::sequence) format.inputs.shape = {*data.seq_len};
  }
  if (needs.targets == DataNeeds::Targets::tokens) format.targets.shape = {*data.seq_len};
  if (needs.targets == DataNeeds::Targets::label) format.targets.shape = {};
  if (needs.targets == DataNeeds::Targets::values) format.targets = {DType::f32, {needs.outputs}};
  return format;
}

}  // namespace lockstep
