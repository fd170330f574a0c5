#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>

#include <lockstep/experiment/batch/batch.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/elementwise/dropout.h>

namespace lockstep {

std::span<int32_t> MicroBatch::Field::in(std::byte* image) const {
  return {reinterpret_cast<int32_t*>(image + offset), static_cast<size_t>(*this ? spec.elements() : 0)};
}

MicroBatch::MicroBatch(PassSize size, Options options, int state)
    : size_(size), options_(std::move(options)) {
  size_t bytes = sizeof(Header);
  const auto add = [&](Shape shape, DType dtype = DType::i32) {
    const Field field{round_up(bytes, kAlignment), {dtype, std::move(shape)}};
    bytes = field.offset + field.spec.bytes();
    return field;
  };
  const auto for_each_row = [&](Shape shape) {
    shape.insert(shape.begin(), size.rows);
    return shape;
  };
  const SampleFormat& format = options_.format;
  const bool is_packed = options_.packing.active();
  const int64_t texts = size.rows * format.texts();
  Shape inputs =
      format.has_texts() ? Shape{texts, format.inputs.columns()} : for_each_row(format.inputs.shape);
  if (is_packed) inputs = {1, size.tokens};
  const bool is_one_sample = is_packed && format.packs_into_one();  // to the loss

  inputs_ = add(inputs, format.inputs.dtype);
  present_ = add({is_one_sample ? 1 : size.rows}, DType::f32);
  if (format.target_words() > 0)
    targets_ = add(is_one_sample || format.is_preference() ? inputs : for_each_row(format.targets.shape),
                   format.targets.dtype);
  if (options_.document_end || options_.unplaced_token) document_positions_ = add(inputs);
  if (options_.short_length && format.inputs.columns() > *options_.short_length) is_long_ = add(inputs);
  if (format.is_text()) token_types_ = add(inputs);
  if (format.is_text() && !is_packed) lengths_ = add({texts});
  if (format.is_text() || is_packed) texts_ = add({texts, PackedRow::kWords});
  if (is_packed) {
    positions_ = add(inputs);
    token_places_ = add({size.tokens, 2});
    text_places_ = add({texts, 2});
  }
  if (options_.sources > 0) sources_ = add({size.tokens});
  if (options_.skips_unscored) {
    for (Field* field : {&scored_tokens_, &scored_targets_, &scored_ranks_})
      *field = add({size.tokens / options_.context.size()});
  }
  whole_ = {state, 0, {DType::i32, {narrow<int64_t>(bytes / sizeof(int32_t))}}};
}

Tensor MicroBatch::tensor_of(const Field& field, Graph& graph) const {
  return field ? Tensor(graph, StateRef{whole_.state, field.offset, field.spec}) : Tensor();
}

Batch MicroBatch::enter(Recording& recording, DType precision, bool training) const {
  const auto tensor = [&](const Field& field) { return tensor_of(field, recording.graph); };
  if (training) recording.dropout_counters = tensor({offsetof(Header, dropout), dropout_counters_spec()});
  recording.positions = tensor(document_positions_);
  recording.is_long = tensor(is_long_);
  recording.lengths = tensor(lengths_);
  recording.present = tensor(present_);
  recording.texts = tensor(texts_);
  if (positions_)
    recording.packed = {options_.packing, tensor(positions_), recording.own_part(tensor(token_places_)),
                        tensor(text_places_)};
  if (sources_) {
    recording.sources = [&recording, indices = tensor(sources_), count = options_.sources] {
      return one_hot(recording.own_part(indices), count);
    };
  }
  if (scored_tokens_)
    recording.scored = {tensor(scored_tokens_), tensor(scored_targets_), tensor(scored_ranks_)};
  const Tensor inputs = recording.own_part(tensor(inputs_));
  const bool are_numbers = is_floating(inputs.dtype());
  return {are_numbers ? cast(inputs, precision) : inputs, recording.own_part(tensor(token_types_)),
          are_numbers && !targets_ ? inputs : recording.own_part(tensor(targets_)), recording.present};
}

StateRef MicroBatch::learning_rate() const {
  return {whole_.state, offsetof(Header, learning_rate), {DType::f32, {1}}};
}

StateRef MicroBatch::target_count() const {
  return {whole_.state, offsetof(Header, targets), {DType::f32, {1}}};
}

StateRef MicroBatch::limits() const {
  return {whole_.state, offsetof(Header, limits), {DType::f32, {2}}};
}

int32_t MicroBatch::pack(const HostBatch& batch, const Pass& pass, Header header, std::byte* image) const {
  const SampleFormat& format = options_.format;
  const std::span rows = std::span(batch.rows).subspan(pass.first, pass.rows);
  const std::span places = std::span(batch.share.places).subspan(pass.first, pass.rows);
  const std::span targets = targets_.in(image);
  std::ranges::fill(targets, format.targets.dtype == DType::i32 ? kNoTarget : 0);
  std::ranges::fill(token_types_.in(image), 0);
  for (size_t row = 0; int32_t& present : present_.in(image))
    present = std::bit_cast<int32_t>(row++ < rows.size() ? 1.0F : 0.0F);

  if (options_.packing.active()) {
    lay_end_to_end(rows, places, image);
    header.dropout.first_sample = 0;
  } else {
    lay_padded(rows, image);
    // Dropout takes each row of the inputs for a sample, and a pair is two rows.
    header.dropout.first_sample = static_cast<uint32_t>(places.empty() ? 0 : places[0] * format.texts());
  }
  if (options_.document_end) number_in_documents(rows, image);
  if (options_.unplaced_token) number_placed_tokens(image);
  if (is_long_) mark_long_sequences(image);
  if (sources_) mark_sources(rows, image);
  if (scored_tokens_) list_scored(image);

  const auto count =
      narrow<int32_t>(std::ranges::count_if(own_targets(image), [](int32_t target) { return target >= 0; }));
  header.targets = static_cast<float>(count);
  std::memcpy(image, &header, sizeof(header));
  return count;
}

void MicroBatch::lay_padded(std::span<const HostRow> rows, std::byte* image) const {
  const SampleFormat& format = options_.format;
  const std::span inputs = inputs_.in(image);
  const int64_t size = format.inputs.elements();
  for (int64_t row = 0; const HostRow& sample : rows) {
    std::ranges::copy(sample.inputs.first(size), &inputs[row * size]);
    std::ranges::copy(sample.inputs.subspan(size),
                      token_types_.in(image).data() + (token_types_ ? row * size : 0));
    std::ranges::copy(sample.targets, targets_.in(image).data() + row++ * format.target_words());
  }
  std::ranges::fill(inputs.subspan(rows.size() * size), 0);

  const auto width = narrow<int32_t>(inputs_.spec.columns());
  auto* lines = reinterpret_cast<PackedRow*>(texts_.in(image).data());
  for (int32_t text = 0; int32_t& length : lengths_.in(image)) {
    const int32_t first = text * width;
    length = width - narrow<int32_t>(std::ranges::count(inputs.subspan(first, width), kNoToken));
    lines[text] = {first, length, text};
    ++text;
  }
}

void MicroBatch::lay_end_to_end(std::span<const HostRow> rows, std::span<const int64_t> places,
                                std::byte* image) const {
  const SampleFormat& format = options_.format;
  std::ranges::fill(inputs_.in(image), format.is_text() ? kNoToken : 0);
  for (const Field* field : {&positions_, &token_places_, &text_places_})
    std::ranges::fill(field->in(image), 0);
  const std::span lines(reinterpret_cast<PackedRow*>(texts_.in(image).data()), texts_.spec.rows());
  const std::span positions = positions_.in(image);
  const std::span token_places = token_places_.in(image);

  int32_t first = 0;
  size_t line = 0;
  for (size_t row = 0; row < rows.size(); ++row) {
    const auto [inputs, targets, lengths, is_one_document, source] = rows[row];
    const int64_t width = std::ranges::max(lengths);
    if (!format.has_token_targets())
      std::ranges::copy(targets, targets_.in(image).data() + row * targets.size());
    for (int64_t text = 0; text < format.texts(); ++text) {
      const PackedRow own{first, lengths[text], narrow<int32_t>(places[row] * format.texts() + text)};
      std::copy_n(&inputs[text * width], own.length, &inputs_.in(image)[first]);
      if (format.has_token_targets())
        std::copy_n(&targets[text * width], own.length, &targets_.in(image)[first]);
      if (format.has_token_types)
        std::copy_n(&inputs[(format.texts() + text) * width], own.length, &token_types_.in(image)[first]);
      for (int32_t position = 0; position < own.length; ++position, ++first) {
        token_places[2 * static_cast<size_t>(first)] = own.sample;
        token_places[2 * static_cast<size_t>(first) + 1] = positions[first] = position;
      }
      text_places_.in(image)[2 * line] = own.sample;
      lines[line++] = own;
    }
  }
  std::ranges::fill(lines.subspan(line), PackedRow{first, 0, 0});
}

void MicroBatch::number_in_documents(std::span<const HostRow> rows, std::byte* image) const {
  const std::span tokens = inputs_.in(image);
  const std::span in_row = positions_.in(image);
  const std::span positions = document_positions_.in(image);
  const int64_t texts = options_.format.texts();
  int64_t row = -1;
  for (int64_t i = 0; i < std::ssize(tokens); ++i) {
    const bool starts_row = (in_row.empty() ? i % inputs_.spec.columns() : in_row[i]) == 0;
    row += starts_row ? 1 : 0;
    const bool has_borders = row / texts >= std::ssize(rows) || !rows[row / texts].is_one_document;
    positions[i] =
        starts_row || (has_borders && tokens[i - 1] == *options_.document_end) ? 0 : positions[i - 1] + 1;
  }
}

void MicroBatch::number_placed_tokens(std::byte* image) const {
  const std::span tokens = inputs_.in(image);
  const std::span positions = document_positions_.in(image);
  std::ranges::fill(positions, 0);
  for (const PackedRow& text :
       std::span(reinterpret_cast<PackedRow*>(texts_.in(image).data()), texts_.spec.rows())) {
    for (int32_t i = text.first, next = 0; i < text.first + text.length; ++i)
      positions[i] = tokens[i] == options_.unplaced_token ? -1 : next++;
  }
}

// A padded row ends with its last target, as it would if it were packed.
void MicroBatch::mark_long_sequences(std::byte* image) const {
  const std::span marks = is_long_.in(image);
  const std::span positions = (document_positions_ ? document_positions_ : positions_).in(image);
  const std::span targets = targets_.in(image);
  const int64_t width = inputs_.spec.columns();
  const bool may_be_padded = !positions_ && targets.size() == marks.size();
  bool is_padding = false;
  for (int64_t i = std::ssize(marks), length = 0; i-- > 0;) {
    const int64_t position = positions.empty() ? i % width : positions[i];
    is_padding = may_be_padded && (is_padding || i % width == width - 1) && targets[i] < 0;
    if (length == 0 && !is_padding) length = position + 1;
    marks[i] = length > options_.short_length ? 1 : 0;
    if (position == 0) length = 0;
  }
}

std::span<int32_t> MicroBatch::own_targets(std::byte* image) const {
  const std::span all = targets_.in(image);
  const Range own = options_.context.share(std::ssize(all));
  return all.subspan(own.first, own.count);
}

void MicroBatch::mark_sources(std::span<const HostRow> rows, std::byte* image) const {
  const std::span sources = sources_.in(image);
  const std::span targets = targets_.in(image);
  std::ranges::fill(sources, -1);
  for (size_t token = 0; const HostRow& row : rows) {
    for (const size_t end = token + row.targets.size(); token < end; ++token)
      sources[token] = targets[token] >= 0 ? row.source : -1;
  }
}

void MicroBatch::list_scored(std::byte* image) const {
  const std::span targets = own_targets(image);
  const std::span tokens = scored_tokens_.in(image);
  const std::span ranks = scored_ranks_.in(image);
  const std::span kept = scored_targets_.in(image);
  for (const std::span list : {tokens, ranks, kept}) std::ranges::fill(list, kNoTarget);
  for (int32_t token = 0, rank = 0; token < std::ssize(targets); ++token) {
    if (targets[token] < 0) continue;
    tokens[rank] = token;
    kept[rank] = targets[token];
    ranks[token] = rank++;
  }
}

}  // namespace lockstep
