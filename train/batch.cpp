#include <algorithm>
#include <cstddef>
#include <cstring>

#include <lockstep/kernels/dropout.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/train/batch.h>

namespace lockstep {

BatchSplit::BatchSplit(int64_t global_rows, int64_t limit, const Axis& data)
    : global_rows(global_rows), rows(data.share(global_rows)) {
  const int64_t most_rows = ceil_div(global_rows, data.size());
  passes = ceil_div(most_rows, limit);
  micro_rows = ceil_div(most_rows, passes);
}

LoaderOptions BatchSplit::loader_options() const {
  return {.batch_size = global_rows,
          .first_row = rows.first,
          .rows = rows.count,
          .capacity = passes * micro_rows};
}

LoaderOptions BatchSplit::loader_options_for_each_of(int64_t samples) const {
  LoaderOptions options = loader_options();
  options.shuffle = false;
  options.end = samples;
  return options;
}

MicroBatch::MicroBatch(int64_t rows, const SampleFormat& format, std::optional<int32_t> document_end,
                       StateTable& states)
    : rows_(rows), format_(format), document_end_(document_end) {
  size_t bytes = sizeof(Header);
  const auto add = [&](TensorSpec spec) {
    const Field field{round_up(bytes, kAlignment), std::move(spec)};
    bytes = field.offset + field.spec.bytes();
    return field;
  };
  const auto for_each_row = [&](TensorSpec spec) {
    spec.shape.insert(spec.shape.begin(), rows);
    return spec;
  };
  const bool is_text = format.inputs.dtype == DType::i32 && format.inputs.shape.size() == 2;
  inputs_ = add(is_text ? TensorSpec{DType::i32, {rows * format.inputs.rows(), format.inputs.columns()}}
                        : for_each_row(format.inputs));
  present_ = add({DType::f32, {rows}});
  if (format.target_words() > 0) targets_ = add(for_each_row(format.targets));
  if (document_end) positions_ = add(inputs_.spec);
  if (is_text) {
    token_types_ = add(inputs_.spec);
    lengths_ = add({DType::i32, {inputs_.spec.rows()}});
  }
  whole_ = states.add("batch", {DType::i32, {narrow<int64_t>(bytes / sizeof(int32_t))}});
}

Tensor MicroBatch::tensor_of(const std::optional<Field>& field, Graph& graph) const {
  return field ? Tensor(graph, StateRef{whole_.state, field->offset, field->spec}) : Tensor();
}

Batch MicroBatch::enter(Recording& recording, DType precision, bool training) const {
  Graph& graph = *recording.graph;
  if (training)
    recording.dropout_counters = tensor_of(Field{offsetof(Header, dropout), dropout_counters_spec()}, graph);
  recording.positions = tensor_of(positions_, graph);
  recording.lengths = tensor_of(lengths_, graph);
  recording.present = tensor_of(present_, graph);
  const Tensor inputs = tensor_of(inputs_, graph);
  const bool are_numbers = is_floating(inputs.dtype());
  return {are_numbers ? cast(inputs, precision) : inputs, tensor_of(token_types_, graph),
          are_numbers && !targets_ ? inputs : tensor_of(targets_, graph), recording.present};
}

StateRef MicroBatch::learning_rate() const {
  return {whole_.state, offsetof(Header, learning_rate), {DType::f32, {1}}};
}

StateRef MicroBatch::target_count() const {
  return {whole_.state, offsetof(Header, targets), {DType::f32, {1}}};
}

void MicroBatch::pack(const HostBatch& batch, int64_t pass, Header header, std::byte* image) const {
  const auto words_of = [&](const Field& field) {
    return std::span(reinterpret_cast<int32_t*>(image + field.offset), field.spec.elements());
  };
  const int64_t first = pass * rows_;
  const auto targets = batch.targets.subspan(first * format_.target_words(), rows_ * format_.target_words());
  if (targets_) std::ranges::copy(targets, words_of(*targets_).begin());

  // Dropout takes each row of the inputs for a sample, and a pair is two rows.
  header.dropout.first_sample =
      static_cast<uint32_t>((header.dropout.first_sample + first) * (inputs_.spec.shape[0] / rows_));
  header.targets =
      static_cast<float>(std::ranges::count_if(targets, [](int32_t target) { return target >= 0; }));
  std::memcpy(image, &header, sizeof(header));

  const std::span inputs = words_of(inputs_);
  const int64_t size = format_.inputs.elements();
  if (token_types_ && !format_.has_token_types) std::ranges::fill(words_of(*token_types_), 0);
  for (int64_t row = 0; row < rows_; ++row) {
    const int32_t* sample = &batch.inputs[(first + row) * format_.input_words()];
    std::copy_n(sample, size, &inputs[row * size]);
    if (format_.has_token_types) std::copy_n(sample + size, size, &words_of(*token_types_)[row * size]);
    reinterpret_cast<float*>(image + present_.offset)[row] = first + row < batch.samples ? 1 : 0;
  }
  if (lengths_) measure_texts(inputs, words_of(*lengths_));
  if (positions_) number_in_documents(inputs, words_of(*positions_));
}

void MicroBatch::measure_texts(std::span<const int32_t> tokens, std::span<int32_t> lengths) const {
  const int64_t width = inputs_.spec.columns();
  for (int64_t i = 0; i < std::ssize(lengths); ++i)
    lengths[i] = narrow<int32_t>(width - std::ranges::count(tokens.subspan(i * width, width), kNoToken));
}

void MicroBatch::number_in_documents(std::span<const int32_t> tokens, std::span<int32_t> positions) const {
  for (int64_t i = 0; i < std::ssize(tokens); ++i) {
    const bool starts = i % inputs_.spec.columns() == 0 || tokens[i - 1] == *document_end_;
    positions[i] = starts ? 0 : positions[i - 1] + 1;
  }
}

}  // namespace lockstep
