#include <algorithm>
#include <cstddef>
#include <cstring>

#include <lockstep/core/scratch.h>
#include <lockstep/kernels/dropout.h>
#include <lockstep/train/batch.h>

namespace lockstep {
namespace {

constexpr size_t kTokensOffset = kAlignment;
static_assert(sizeof(MicroBatch::Header) <= kTokensOffset);

}  // namespace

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

MicroBatch::MicroBatch(int64_t rows, int64_t length, std::optional<int32_t> document_end, StateTable& states)
    : ids_{DType::i32, {rows, length}},
      document_end_(document_end),
      targets_offset_(kTokensOffset + round_up(ids_.bytes(), kAlignment)),
      positions_offset_(targets_offset_ + round_up(ids_.bytes(), kAlignment)),
      whole_(states.add("batch", {DType::i32,
                                  {narrow<int64_t>((positions_offset_ + (document_end ? ids_.bytes() : 0)) /
                                                   sizeof(int32_t))}})) {}

StateRef MicroBatch::tokens() const {
  return field(kTokensOffset, ids_);
}

StateRef MicroBatch::targets() const {
  return field(targets_offset_, ids_);
}

std::optional<StateRef> MicroBatch::positions() const {
  return document_end_ ? std::optional(field(positions_offset_, ids_)) : std::nullopt;
}

StateRef MicroBatch::dropout_counters() const {
  return field(offsetof(Header, dropout), dropout_counters_spec());
}

StateRef MicroBatch::learning_rate() const {
  return field(offsetof(Header, learning_rate), {DType::f32, {1}});
}

StateRef MicroBatch::target_count() const {
  return field(offsetof(Header, targets), {DType::f32, {1}});
}

void MicroBatch::pack(const HostBatch& batch, int64_t pass, Header header, std::byte* image) const {
  const int64_t count = ids_.elements();
  const auto targets = batch.targets.subspan(pass * count, count);
  header.dropout.first_sample += static_cast<uint32_t>(pass * ids_.rows());
  header.targets =
      static_cast<float>(std::ranges::count_if(targets, [](int32_t target) { return target >= 0; }));
  std::memcpy(image, &header, sizeof(header));
  std::memcpy(image + kTokensOffset, &batch.inputs[pass * count], ids_.bytes());
  std::memcpy(image + targets_offset_, targets.data(), ids_.bytes());

  auto* positions = reinterpret_cast<int32_t*>(image + positions_offset_);
  for (int64_t i = 0; document_end_ && i < count; ++i) {
    const bool starts = i % ids_.columns() == 0 || batch.inputs[pass * count + i - 1] == *document_end_;
    positions[i] = starts ? 0 : positions[i - 1] + 1;
  }
}

}  // namespace lockstep
