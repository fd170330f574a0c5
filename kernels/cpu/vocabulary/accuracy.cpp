#include <algorithm>

#include <lockstep/kernels/cpu/kernels.h>
#include <lockstep/kernels/cpu/parallel.h>
#include <lockstep/kernels/ops/vocabulary/accuracy.h>

namespace lockstep::cpu {
namespace {

struct Largest {
  float logit = kLowestLogit;
  int64_t column = 0;
};

Largest first_largest(const std::byte* logits, DType dtype, int64_t columns) {
  constexpr int64_t kChunk = 512;
  float values[kChunk];
  Largest largest;
  for (int64_t first = 0; first < columns; first += kChunk) {
    const int64_t count = std::min(kChunk, columns - first);
    convert(logits + first * size_of(dtype), dtype, values, DType::f32, count);
    for (int64_t i = 0; i < count; ++i) {
      if (outranks(values[i], largest.logit)) largest = {values[i], first + i};
    }
  }
  return largest;
}

Kernel top_logit_kernel(const TopLogit& op, const Signature& signature, Context& context) {
  const TensorSpec& spec = signature.inputs[0];
  return [shard = op.shard, dtype = spec.dtype, rows = spec.rows(), columns = spec.columns(),
          threads = context.threads](const KernelArgs& args) {
    in_parallel(threads, rows, columns, [&](Share share) {
      for (int64_t row = share.begin; row < share.end; ++row) {
        const Largest largest =
            first_largest(args.in<std::byte>(0) + row * columns * size_of(dtype), dtype, shard.count);
        const bool is_target = shard.count > 0 && shard.first + largest.column == args.in<int32_t>(1)[row];
        args.out<float>(0)[2 * row] = largest.logit;
        args.out<float>(0)[2 * row + 1] = is_target ? 1 : 0;
      }
    });
  };
}

Kernel count_correct_kernel(const CountCorrect& /*op*/, const Signature& signature, Context& /*context*/) {
  const int64_t shards = signature.inputs[0].shape[0];
  const int64_t rows = signature.inputs[0].shape[1];
  const bool accumulates = signature.accumulates[0];
  return [=](const KernelArgs& args) {
    int64_t correct = 0;
    for (int64_t row = 0; row < rows; ++row) {
      if (is_correct(args.in<float>(0) + 2 * row, shards, 2 * rows, args.in<int32_t>(1)[row])) ++correct;
    }
    float& count = *args.out<float>(0);
    count = (accumulates ? count : 0) + static_cast<float>(correct);
  };
}

}  // namespace

void add_accuracy_kernels(KernelTable<Context>& table) {
  table.add(top_logit_kernel);
  table.add(count_correct_kernel);
}

}  // namespace lockstep::cpu
