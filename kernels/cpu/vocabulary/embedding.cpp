#include <lockstep/kernels/ops/vocabulary/embedding.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/vocabulary/embedding.cpp"
#include <lockstep/kernels/cpu/simd.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

Kernel embedding_kernel(const Embedding& op, const Signature& signature, Context& context) {
  const TensorSpec& spec = signature.outputs[0];
  return [shard = op.shard, dtype = spec.dtype, tokens = spec.rows(), width = spec.columns(),
          threads = context.threads](const KernelArgs& args) {
    const Input table(args.inputs[0], dtype);
    const Output y(args.outputs[0], dtype);
    in_parallel(threads, tokens, width, [&](Share share) {
      for (int64_t token = share.begin; token < share.end; ++token) {
        const int64_t row = int64_t{args.in<int32_t>(1)[token]} - shard.first;
        if (row >= 0 && row < shard.count) {
          copy(table + row * width, y + token * width, width);
        } else {
          clear(y + token * width, width);
        }
      }
    });
  };
}

Kernel embedding_backward_kernel(const EmbeddingBackward& op, const Signature& signature, Context& context) {
  const TensorSpec& spec = signature.inputs[0];
  const bool accumulates = signature.accumulates[0];
  return [op, accumulates, dtype = spec.dtype, tokens = spec.rows(), width = spec.columns(),
          threads = context.threads](const KernelArgs& args) {
    const Input dy(args.inputs[0], dtype);
    auto* dtable = args.out<float>(0);
    if (!accumulates) {
      in_parallel(threads, op.table_rows, width,
                  [&](Share rows) { clear(dtable + rows.begin * width, rows.size() * width); });
    }
    // Each row has one owner, which adds its tokens in order. Rows are dealt in turn: low ids are the common
    // ones.
    in_parallel(threads, threads, tokens * width / threads, [&](Share owners) {
      for (int64_t token = 0; token < tokens; ++token) {
        const int64_t row = int64_t{args.in<int32_t>(1)[token]} - op.shard.first;
        const int64_t owner = row % threads;
        if (row < 0 || row >= op.shard.count || owner < owners.begin || owner >= owners.end) continue;
        add(dtable + row * width, dy + token * width, dtable + row * width, width);
      }
    });
  };
}

}  // namespace

void add_embedding_kernels(KernelTable<Context>& table) {
  table.add(embedding_kernel);
  table.add(embedding_backward_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
