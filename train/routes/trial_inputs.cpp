#include <cmath>
#include <random>

#include <lockstep/kernels/ops/attention/cached_attention.h>
#include <lockstep/train/routes/trial_inputs.h>

namespace lockstep {
namespace {

std::vector<std::byte> uniform_numbers(const TensorSpec& spec, float bound, size_t seed) {
  constexpr int64_t kPeriod = 262139;  // a prime, so that no wrong stride finds the right values
  std::mt19937 random(seed);
  std::vector<float> values(std::min(spec.elements(), kPeriod));
  for (float& value : values) value = std::uniform_real_distribution(-bound, bound)(random);
  std::vector<std::byte> bytes(values.size() * size_of(spec.dtype));
  convert(values.data(), DType::f32, bytes.data(), spec.dtype, values.size());
  return bytes;
}

/// The longest comes first. The others start and end inside tiles, and some are a single token.
int32_t uneven_length(int64_t index, int64_t longest) {
  constexpr std::array<int64_t, 6> kDivisors{1, 7, INT32_MAX, 2, 19, 3};
  return narrow<int32_t>(std::min(longest, longest / kDivisors[index % std::ssize(kDivisors)] + 1));
}

/// Rows end to end, which leave some padding.
std::vector<int32_t> packed_table(int64_t lines, int64_t tokens, int64_t longest) {
  const auto room = narrow<int32_t>(tokens - tokens / 16);
  std::vector<int32_t> words;
  for (int32_t line = 0, first = 0; line < lines; ++line) {
    const int32_t length = std::min(uneven_length(line, longest), room - first);
    words.insert(words.end(), {first, length, line});
    first += length;
  }
  return words;
}

/// Documents of uneven lengths. A new one starts with each row.
std::vector<int32_t> document_positions(int64_t tokens, int64_t longest, const std::vector<int32_t>& table) {
  std::vector<int32_t> positions(tokens);
  int64_t document = 1;
  for (size_t line = 0; line < table.size(); line += PackedRow::kWords) {
    for (int32_t token = 0, position = 0; token < table[line + 1]; ++token) {
      positions[table[line] + token] = position;
      if (++position < uneven_length(document, longest)) continue;
      position = 0;
      ++document;
    }
  }
  return positions;
}

std::vector<int32_t> attention_integers(const AttentionOptions& options, const Signature& signature,
                                        size_t index) {
  const auto batch = narrow<int32_t>(signature.inputs[0].shape[0]);
  const auto length = narrow<int32_t>(signature.inputs[0].shape[1]);
  const bool packed = options.packing.active();
  const int64_t longest = packed ? std::min(options.packing.row_length, length) : length;
  std::vector<int32_t> table;
  if (packed) table = packed_table(signature.inputs.back().rows(), length, longest);
  for (int32_t row = 0; !packed && row < batch; ++row) table.insert(table.end(), {row * length, length, row});

  const size_t from_the_end = signature.inputs.size() - 1 - index;
  if (packed && from_the_end == 0) return table;
  if (options.in_documents && from_the_end == (packed ? 1 : 0))
    return document_positions(int64_t{batch} * length, longest, table);
  if (options.padded && from_the_end == 0) {
    std::vector<int32_t> lengths(batch);
    for (int32_t row = 0; row < batch; ++row) lengths[row] = uneven_length(row, longest);
    return lengths;
  }
  return {11, 22, 3, 4};  // DropoutCounters
}

/// The slots or the positions of whole prompts, one for each slot, and of padding after them.
std::vector<int32_t> prompt_integers(const CacheLayout& cache, int64_t tokens, bool of_slots) {
  const std::vector<int32_t> table = packed_table(cache.slots, tokens, cache.capacity);
  std::vector<int32_t> words;
  for (size_t line = 0; line < table.size(); line += PackedRow::kWords) {
    for (int32_t position = 0; position < table[line + 1]; ++position)
      words.push_back(of_slots ? table[line + 2] : position);
  }
  words.resize(tokens, -1);
  return words;
}

}  // namespace

const AttentionOptions* attention_options(const Op& op) {
  if (const auto* forward = dynamic_cast<const Attention*>(&op)) return &forward->options;
  const auto* backward = dynamic_cast<const AttentionBackward*>(&op);
  return backward != nullptr ? &backward->options : nullptr;
}

std::vector<std::byte> trial_input(const Op& op, const Signature& signature, size_t index) {
  const TensorSpec& spec = signature.inputs[index];
  if (!is_floating(spec.dtype)) {
    const AttentionOptions* attention = attention_options(op);
    const auto* cached = dynamic_cast<const CachedAttention*>(&op);
    expect(attention != nullptr || cached != nullptr,
           "of the ops with a fast route, only attention reads integers");
    const std::vector<int32_t> words = cached != nullptr
                                           ? prompt_integers(cached->cache, spec.elements(), index == 1)
                                           : attention_integers(*attention, signature, index);
    const std::span bytes = std::as_bytes(std::span(words));
    return {bytes.begin(), bytes.end()};
  }
  float bound = 2;  // which spreads attention's scores over a few units
  if (index == 2) {
    // A bias as large as the sums that it joins, or its loss would pass for rounding.
    const int64_t terms = signature.inputs[1].elements() / spec.elements();
    bound *= std::sqrt(static_cast<float>(terms));
  }
  return uniform_numbers(spec, bound, index + 1);
}

}  // namespace lockstep
