#include <algorithm>

#include <lockstep/train/weights.h>

namespace lockstep {
namespace {

// Padding is zero.
std::vector<float> assemble(const std::vector<Piece>& pieces, int64_t elements, const BlockSource& source) {
  std::vector<float> values(elements);
  std::vector<float> block;
  for (const Piece& piece : pieces) {
    block.resize(piece.block.elements());
    source(piece.tensor, piece.block, block.data());
    piece.fill(block.data(), values.data());
  }
  return values;
}

void write_rounded(Executor& executor, const StateRef& state, const std::vector<float>& values) {
  if (state.spec.dtype == DType::f32) return executor.write(state, values.data());
  std::vector<std::byte> rounded(state.spec.bytes());
  convert(values.data(), DType::f32, rounded.data(), state.spec.dtype, values.size());
  executor.write(state, rounded.data());
}

}  // namespace

void fill_weights(Replica& replica, const BlockSource& source) {
  const RankProgram& program = replica.program;
  fill_buffer(replica.executor, program.store(), program.store().master(), source);
  fill_buffer(replica.executor, program.frozen(), program.frozen().working(), source);
  for (const LoneWeight& weight : program.quantized()) fill_weight(replica.executor, weight, source);
}

void fill_buffer(Executor& executor, const ParameterStore& store, const FlatBuffer& buffer,
                 const BlockSource& source) {
  const int state = buffer.state.state;
  const bool has_working_copy = state == store.master().state.state && state != store.working().state.state;
  for (size_t i = 0; i < store.buckets().size(); ++i) {
    const Bucket& bucket = store.buckets()[i];
    for (int64_t first = bucket.own.first; first < bucket.own.end(); first += kElementsAtATime) {
      const Range window = intersect({first, kElementsAtATime}, bucket.own);
      const std::vector<float> values = assemble(store.pieces_in(i, window), window.count, source);
      write_rounded(executor, buffer.part(bucket, window), values);
      if (has_working_copy) write_rounded(executor, store.working().part(bucket, window), values);
    }
  }
}

void fill_weight(Executor& executor, const LoneWeight& weight, const BlockSource& source) {
  const int64_t elements = element_count(weight.spec.shape);
  for (int64_t first = 0; first < elements; first += kElementsAtATime) {
    const Range window = intersect({first, kElementsAtATime}, {0, elements});
    const std::vector<float> values = assemble(clip_all(weight.spec.pieces, window), window.count, source);
    if (!weight.spec.blocks) {
      write_rounded(executor, weight.state.part(first, {window.count}), values);
      continue;
    }
    const Quantization format = weight.spec.blocks->format;
    const auto words_for = [&](int64_t count) {
      return ceil_div(count / kBlockWeights * block_bytes(format), 4);
    };
    std::vector<int32_t> words(words_for(window.count));
    quantize(format, values, reinterpret_cast<std::byte*>(words.data()));
    executor.write(weight.state.part(words_for(first), {std::ssize(words)}), words.data());
  }
}

}  // namespace lockstep
