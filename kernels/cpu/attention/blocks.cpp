#include <tuple>

#include <lockstep/kernels/cpu/attention/blocks.h>

namespace lockstep::cpu {

namespace {

int64_t most_blocks(const AttentionTiling& tiling) {
  return tiling.rows + tiling.batch * tiling.length / AttentionBlock::kSize;
}

template <class Item>
void append_to(std::span<Item>& items, const Item& item) {
  items = {items.data(), items.size() + 1};
  items.back() = item;
}

}  // namespace

size_t AttentionRows::scratch_bytes(const AttentionTiling& tiling) {
  return Scratch::bytes<AttentionBlock>(most_blocks(tiling)) + Scratch::bytes<TokenRun>(tiling.rows + 1);
}

AttentionRows::AttentionRows(const AttentionOptions& options, const AttentionTiling& tiling,
                             const KernelArgs& args, size_t first_optional, Scratch& scratch)
    : blocks(scratch.take<AttentionBlock>(most_blocks(tiling)), 0),
      padding(scratch.take<TokenRun>(tiling.rows + 1), 0) {
  size_t next = first_optional;
  if (options.dropout.active()) counters = args.in<DropoutCounters>(next++);
  if (options.in_documents) positions = args.in<int32_t>(next++);
  const int32_t* lengths = options.padded ? args.in<int32_t>(next) : nullptr;

  int64_t covered = 0;
  const auto pad_until = [&](int64_t token) {
    if (token > covered) append_to(padding, {covered, token - covered});
  };
  const auto add_row = [&](TokenRun row, int64_t sample) {
    if (row.length == 0 || row.first < covered) return;  // Two threads must not write the same token.
    pad_until(row.first);
    covered = row.end();
    for (int64_t index = 0; index * AttentionBlock::kSize < row.length; ++index)
      append_to(blocks, {row, sample, index});
  };

  const auto length = static_cast<int32_t>(tiling.length);
  if (options.packing.active()) {
    for (const PackedRow& line : std::span(args.in<PackedRow>(next), tiling.rows)) {
      const PackedRow row = line.clamped(length, options.packing.row_length);
      add_row({row.first, row.length}, row.sample);
    }
  } else {
    for (int64_t sample = 0; sample < tiling.batch; ++sample)
      add_row({sample * length, unpadded_length(lengths, sample, length)}, sample);
  }
  pad_until(tiling.batch * length);
  std::ranges::sort(blocks, std::greater(), [](const AttentionBlock& block) {
    return std::tuple(block.row.length, block.row.first, block.index);
  });
}

}  // namespace lockstep::cpu
