#include <lockstep/kernels/cuda/any_array.h>
#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/ops/reduction/softmax.h>
#include <lockstep/kernels/ops/vocabulary/accuracy.h>

namespace lockstep::cuda {
namespace {

// x, y [rows, columns]. Here and in the next two, a block takes a row, and each thread the same columns in
// every pass.
// Accesses: reads 1, writes 1, narrow 120 (tails, strides and misaligned operands, which are branches of the
// same kernel).
__global__ void softmax_rows(AnyInput x, AnyOutput y, int64_t columns, bool is_log) {
  const int64_t row = blockIdx.x * columns;
  const auto read = [&](int64_t first) {
    return (x + (row + first)).octet(columns - first, Largest::kIdentity);
  };

  float largest = Largest::kIdentity;
  for_own_octets(0, columns, [&](int64_t first) {
    const Octet values = read(first);
#pragma unroll
    for (int i = 0; i < kOctet; ++i) largest = Largest()(largest, values[i]);
  });
  largest = block_reduce<Largest>(largest);

  float sum = 0;
  for_own_octets(0, columns, [&](int64_t first) {
    const Octet values = read(first);
#pragma unroll
    for (int i = 0; i < kOctet; ++i) sum += expf(values[i] - largest);
  });
  sum = block_reduce<Sum>(sum);

  const float normaliser = is_log ? logf(sum) : 1 / sum;
  for_own_octets(0, columns, [&](int64_t first) {
    Octet values = read(first);
#pragma unroll
    for (int i = 0; i < kOctet; ++i) {
      const float shifted = values[i] - largest;
      values[i] = is_log ? shifted - normaliser : expf(shifted) * normaliser;
    }
    (y + (row + first)).set_octet(values, columns - first);
  });
}

// dy, y, dx [rows, columns].
// Accesses: reads 2, writes 1, narrow 136 (tails, strides and misaligned operands, which are branches of the
// same kernel).
__global__ void softmax_backward_rows(AnyInput dy, AnyInput y, AnyOutput dx, int64_t columns, bool is_log) {
  const int64_t row = blockIdx.x * columns;
  const auto read = [&](AnyInput array, int64_t first) {
    return (array + (row + first)).octet(columns - first);
  };

  float sum = 0;
  for_own_octets(0, columns, [&](int64_t first) {
    const Octet gradients = read(dy, first);
    const Octet weights = is_log ? octet_of(1) : read(y, first);
#pragma unroll
    for (int i = 0; i < kOctet; ++i) sum += gradients[i] * weights[i];
  });
  sum = block_reduce<Sum>(sum);

  for_own_octets(0, columns, [&](int64_t first) {
    Octet gradients = read(dy, first);
    const Octet values = read(y, first);
#pragma unroll
    for (int i = 0; i < kOctet; ++i) {
      gradients[i] = is_log ? gradients[i] - expf(values[i]) * sum : values[i] * (gradients[i] - sum);
    }
    (dx + (row + first)).set_octet(gradients, columns - first);
  });
}

// x [rows, columns] -> indices [rows].
// Accesses: reads 1, writes 0, narrow 33 (tails, strides and misaligned operands, which are branches of the
// same kernel).
__global__ void argmax_rows(AnyInput x, int32_t* indices, int64_t columns) {
  const AnyInput row = x + blockIdx.x * columns;
  float own = kLowestLogit;
  int64_t best = int64_t{threadIdx.x} * kOctet;
  for_own_octets(0, columns, [&](int64_t first) {
    const Octet values = (row + first).octet(columns - first, kLowestLogit);
#pragma unroll
    for (int i = 0; i < kOctet; ++i) {
      if (!outranks(values[i], own)) continue;
      own = values[i];
      best = first + i;
    }
  });

  // The lowest index among the threads that tie, in two halves, since a float cannot hold it whole.
  constexpr int64_t kHalf = 1 << 16;
  const auto lowest = [](bool competes, int64_t number) {
    return static_cast<int64_t>(-block_reduce<Max>(competes ? -static_cast<float>(number) : Max::kIdentity));
  };
  const bool ties = !outranks(block_reduce<Largest>(own), own);
  const int64_t high = lowest(ties, best / kHalf);
  const int64_t low = lowest(ties && best / kHalf == high, best % kHalf);
  if (threadIdx.x == 0) indices[blockIdx.x] = static_cast<int32_t>(high * kHalf + low);
}

// indices [rows] -> y [rows, classes]. A thread makes one octet.
// Accesses: reads 0, writes 1, narrow 16 (a row's class, and the tail).
__global__ void one_hot_octets(const int32_t* indices, float* y, int64_t count, int64_t classes) {
  const int64_t first = thread_index() * kOctet;
  if (first >= count) return;
  int64_t row = first / classes;
  int64_t column = first % classes;
  Octet values;
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    values[i] = first + i < count && indices[row] == column ? 1 : 0;
    if (++column == classes) {
      column = 0;
      ++row;
    }
  }
  AnyOutput{y + first, DType::f32}.set_octet(values, count - first);
}

Grid block_for_each_row(const TensorSpec& spec) {
  return {narrow<unsigned>(spec.rows()), block_threads(spec.columns() / kOctet), kBlockReduceBytes};
}

Kernel make_softmax(const Softmax& op, const Signature& signature, Context& context) {
  return [is_log = op.is_log, x = signature.inputs[0], &context](const KernelArgs& args) {
    launch(softmax_rows, block_for_each_row(x), context.stream, {args.inputs[0], x.dtype},
           {args.outputs[0], x.dtype}, x.columns(), is_log);
  };
}

Kernel make_softmax_backward(const SoftmaxBackward& op, const Signature& signature, Context& context) {
  return [is_log = op.is_log, y = signature.inputs[1], &context](const KernelArgs& args) {
    launch(softmax_backward_rows, block_for_each_row(y), context.stream, {args.inputs[0], y.dtype},
           {args.inputs[1], y.dtype}, {args.outputs[0], y.dtype}, y.columns(), is_log);
  };
}

Kernel make_argmax(const ArgMax& /*op*/, const Signature& signature, Context& context) {
  return [x = signature.inputs[0], &context](const KernelArgs& args) {
    launch(argmax_rows, block_for_each_row(x), context.stream, {args.inputs[0], x.dtype},
           args.out<int32_t>(0), x.columns());
  };
}

Kernel make_one_hot(const OneHot& op, const Signature& signature, Context& context) {
  return [classes = op.classes, count = signature.outputs[0].elements(), &context](const KernelArgs& args) {
    launch(one_hot_octets, one_thread_each(ceil_div(count, kOctet)), context.stream, args.in<int32_t>(0),
           args.out<float>(0), count, classes);
  };
}

}  // namespace

void add_softmax_kernels(KernelTable<Context>& table) {
  table.add(make_softmax);
  table.add(make_softmax_backward);
  table.add(make_argmax);
  table.add(make_one_hot);
}

}  // namespace lockstep::cuda
