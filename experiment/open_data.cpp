#include <algorithm>

#include <lockstep/data/datasets/tokens/preference_dataset.h>
#include <lockstep/experiment/open_data.h>

namespace lockstep {
namespace {

std::unique_ptr<Dataset> open_split(const DataConfig& data, DataSplit split, const DataNeeds& needs) {
  const auto to_source = [&](const SourceConfig& source) {
    return SequenceSource{.files = source.files,
                          .inputs = source.inputs,
                          .targets = source.targets.value_or(""),
                          .mask = source.mask.value_or(""),
                          .seq_len = data.seq_len,
                          .vocabulary = needs.vocabulary,
                          .targets_shifted = source.targets_shifted,
                          .truncate = source.truncate,
                          .prepared_mask = source.prepared_mask,
                          .name = source.name,
                          .weight = source.weight,
                          .team = data.team};
  };
  std::vector<SequenceSource> sources;
  if (split == DataSplit::eval || data.mixture.empty()) {
    const DatasetChoice& choice = data;
    sources.push_back(to_source({choice, "", data.files(split)}));
  } else {
    std::ranges::transform(data.mixture, std::back_inserter(sources), to_source);
  }
  return needs.takes_preferences ? open_preferences(sources) : open_mixture(sources);
}

}  // namespace

std::unique_ptr<Dataset> open_data(const DataConfig& data, DataSplit split, const DataNeeds& needs) {
  if (needs.inputs == DataNeeds::Inputs::sequence) return open_split(data, split, needs);
  if (are_arrays(needs.inputs)) return open_arrays(data.array_source(split), needs);
  return open_texts({data.files(split), data.inputs, data.targets, data.label_offset, data.seq_len,
                     data.truncate, data.texts},
                    needs);
}

DataNeeds::Inputs arrays_for(Inputs inputs) {
  return inputs == Inputs::images ? DataNeeds::Inputs::image : DataNeeds::Inputs::values;
}

Shape sample_shape(const DataConfig& data, DataSplit split, Inputs inputs) {
  data.check_keys_for(arrays_for(inputs));
  return array_facts(data.array_source(split),
                     {.inputs = arrays_for(inputs), .targets = DataNeeds::Targets::none})
      .shape;
}

SampleFormat format_without_data(const DataConfig& data, const DataNeeds& needs, const Shape& input_shape) {
  SampleFormat format{{DType::f32, input_shape}, needs.target_spec(data.seq_len.value_or(0))};
  if (!are_arrays(needs.inputs)) {
    if (!data.seq_len)
      data.settings.refuse_missing("seq_len", "Without the data, only it tells a sample's length.");
    format.inputs = {DType::i32, {needs.inputs == DataNeeds::Inputs::text_pair ? 2 : 1, *data.seq_len}};
    if (needs.inputs == DataNeeds::Inputs::sequence) format.inputs.shape = {*data.seq_len};
    if (needs.takes_preferences) format.inputs.shape = format.targets.shape = {2, *data.seq_len};
  }
  return format;
}

}  // namespace lockstep
