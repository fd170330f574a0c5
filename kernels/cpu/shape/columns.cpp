#include <algorithm>

#include <lockstep/kernels/cpu/kernels.h>
#include <lockstep/kernels/cpu/parallel.h>
#include <lockstep/kernels/ops/shape/columns.h>

namespace lockstep::cpu {
namespace {

Kernel join_columns_kernel(const JoinColumns& op, const Signature& signature, Context& context) {
  const TensorSpec& joined = signature.outputs[0];
  const auto element_bytes = static_cast<int64_t>(size_of(joined.dtype));
  std::vector<int64_t> widths(signature.inputs.size());
  std::ranges::transform(signature.inputs, widths.begin(), &TensorSpec::columns);
  return [=, parts = op.parts, rows = joined.rows(), columns = joined.columns(),
          threads = context.threads](const KernelArgs& args) {
    in_parallel(threads, rows, columns, [&](Share share) {
      std::byte* to = args.out<std::byte>(0) + share.begin * columns * element_bytes;
      for (int64_t row = share.begin; row < share.end; ++row) {
        for (const auto& [input, first, count] : parts) {
          const std::byte* from = args.in<std::byte>(input) + (row * widths[input] + first) * element_bytes;
          to = std::copy_n(from, count * element_bytes, to);
        }
      }
    });
  };
}

Kernel split_columns_kernel(const SplitColumns& op, const Signature& signature, Context& context) {
  return op.from_joins(signature, [&](const JoinColumns& join, const Signature& part) {
    return join_columns_kernel(join, part, context);
  });
}

}  // namespace

void add_columns_kernels(KernelTable<Context>& table) {
  table.add(join_columns_kernel);
  table.add(split_columns_kernel);
}

}  // namespace lockstep::cpu
