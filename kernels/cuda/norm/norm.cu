#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/cuda/reduction/column_sum.h>
#include <lockstep/kernels/ops/norm/norm.h>

// A block takes one row at a time, and its threads hold the row in registers, so that it is read once. Only
// what does not fit is read again. Widths and columns count packs.
namespace lockstep::cuda {
namespace {

constexpr int kMaxThreads = 512;

// Packs that a thread holds. In 16-bit types, a block holds 16,384 elements forward and 8,192 backward.
constexpr int kHeldForward = 4;
constexpr int kHeldBackward = 2;

/// Calls `visit(slot, column)` for the packs that this thread holds when its block starts at `first`.
template <int Held, class Visit>
__device__ void for_held(int first, int width, Visit visit) {
#pragma unroll
  for (int slot = 0; slot < Held; ++slot) {
    const auto column = static_cast<int>(first + slot * blockDim.x + threadIdx.x);
    if (column < width) visit(slot, column);
  }
}

// x, residual, y, sum [rows, width]; gain, bias [width]; stats [rows, 2].
// RMS norm has no bias, and without a residual there is no sum.
// Accesses: reads 4, writes 2, narrow 2 (a few numbers for each row).
template <class P>
__global__ void __launch_bounds__(kMaxThreads, 2)
    norm_forward(const P* x, const P* residual, const P* gain, const P* bias, P* y, float* stats, P* sum,
                 int64_t rows, int width, float epsilon, float gain_offset) {
  const auto threads = static_cast<int>(blockDim.x);
  const int first_unheld = kHeldForward * threads + static_cast<int>(threadIdx.x);
  const auto elements = static_cast<float>(width * P::kSize);

  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const int64_t start = row * width;
    P held[kHeldForward] = {};
    for_held<kHeldForward>(0, width, [&](int slot, int column) { held[slot] = x[start + column]; });

    if (residual != nullptr) {
      // The sum may overwrite an input, so a store would hold up the loads that come after it.
      P added[kHeldForward] = {};
      for_held<kHeldForward>(0, width, [&](int slot, int column) { added[slot] = residual[start + column]; });
      for_held<kHeldForward>(0, width, [&](int slot, int column) {
        held[slot] = from_floats<P>(to_floats(held[slot]) + to_floats(added[slot]));
        sum[start + column] = held[slot];
      });
#pragma unroll 1
      for (int64_t at = start + first_unheld; at < start + width; at += threads) {
        sum[at] = from_floats<P>(to_floats(x[at]) + to_floats(residual[at]));
      }
    }

    const P* unheld = (residual != nullptr ? sum : x) + start;
    const auto for_row = [&](auto visit) {
      for_held<kHeldForward>(0, width, [&](int slot, int column) { visit(to_floats(held[slot]), column); });
#pragma unroll 1
      for (int column = first_unheld; column < width; column += threads)
        visit(to_floats(unheld[column]), column);
    };
    const auto row_mean = [&](auto term) {
      float total = 0;
      for_row([&](Floats<P> values, int /*column*/) {
#pragma unroll
        for (int i = 0; i < P::kSize; ++i) total += term(values[i]);
      });
      return block_reduce<Sum>(total) / elements;
    };

    // The variance has a pass of its own: the mean of squares less the squared mean would cancel.
    const float mean = bias != nullptr ? row_mean([](float value) { return value; }) : 0;
    const float variance = row_mean([&](float value) { return (value - mean) * (value - mean); });
    const float scale = rsqrtf(variance + epsilon);
    if (threadIdx.x == 0) {
      stats[2 * row] = mean;
      stats[2 * row + 1] = scale;
    }

    for_row([&](Floats<P> values, int column) {
      const Floats<P> gains = to_floats(gain[column]);
      const Floats<P> biases = to_floats(bias != nullptr ? P(bias[column]) : P{});
#pragma unroll
      for (int i = 0; i < P::kSize; ++i)
        values[i] = (values[i] - mean) * scale * (gains[i] + gain_offset) + biases[i];
      y[start + column] = from_floats<P>(values);
    });
  }
}

// dy, x, dsum, dx [rows, width]; gain [width]; stats [rows, 2]; dgain, dbias, total [gridDim.x, width], each
// the sum over one block's rows. dsum and dx's total may be absent, and RMS norm has no dbias.
// With n = (x - mean) · scale and g = dy · gain:  dx = scale · (g - mean(g) - n · mean(g · n)),
// where RMS norm leaves out mean(g). The grid's y splits a row that one block cannot hold.
// Accesses: reads 4, writes 4, narrow 2 (a few numbers for each row).
template <class P>
__global__ void __launch_bounds__(kMaxThreads, 1)
    norm_backward(const P* dy, const P* x, const P* gain, const float* stats, const P* dsum, P* dx,
                  Floats<P>* dgain, Floats<P>* dbias, Floats<P>* total, int64_t rows, int width,
                  float gain_offset) {
  const auto threads = static_cast<int>(blockDim.x);
  const int first = static_cast<int>(blockIdx.y) * kHeldBackward * threads;
  const auto for_mine = [&](auto visit) { for_held<kHeldBackward>(first, width, visit); };
  const auto elements = static_cast<float>(width * P::kSize);

  P my_gain[kHeldBackward] = {};
  Floats<P> my_dgain[kHeldBackward] = {};
  Floats<P> my_dbias[kHeldBackward] = {};
  Floats<P> my_total[kHeldBackward] = {};
  for_mine([&](int slot, int column) { my_gain[slot] = gain[column]; });

  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const int64_t start = row * width;
    const float mean = stats[2 * row];
    const float scale = stats[2 * row + 1];
    P my_dy[kHeldBackward] = {};
    P my_x[kHeldBackward] = {};
    P my_dsum[kHeldBackward] = {};
    for_mine([&](int slot, int column) {
      my_dy[slot] = dy[start + column];
      my_x[slot] = x[start + column];
      if (dsum != nullptr) my_dsum[slot] = dsum[start + column];
    });

    Pack<float, 2> sums{};  // of g and of g · n
    const auto add_to_sums = [&](Floats<P> gradients, Floats<P> values, Floats<P> gains) {
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) {
        sums[0] += gradients[i] * (gains[i] + gain_offset);
        sums[1] += gradients[i] * (gains[i] + gain_offset) * ((values[i] - mean) * scale);
      }
    };
    for_mine([&](int slot, int /*column*/) {
      add_to_sums(to_floats(my_dy[slot]), to_floats(my_x[slot]), to_floats(my_gain[slot]));
    });
#pragma unroll 1
    for (auto column = static_cast<int>(threadIdx.x); gridDim.y > 1 && column < width; column += threads) {
      if (column >= first && column < first + kHeldBackward * threads) continue;
      add_to_sums(to_floats(dy[start + column]), to_floats(x[start + column]), to_floats(gain[column]));
    }
    sums = block_reduce<Sum>(sums);
    const float mean_g = dbias != nullptr ? sums[0] / elements : 0;
    const float mean_gn = sums[1] / elements;

    for_mine([&](int slot, int column) {
      const Floats<P> gradients = to_floats(my_dy[slot]);
      const Floats<P> values = to_floats(my_x[slot]);
      const Floats<P> gains = to_floats(my_gain[slot]);
      Floats<P> result = to_floats(my_dsum[slot]);
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) {
        const float n = (values[i] - mean) * scale;
        result[i] += scale * (gradients[i] * (gains[i] + gain_offset) - mean_g - n * mean_gn);
        my_dgain[slot][i] += gradients[i] * n;
        my_dbias[slot][i] += gradients[i];
      }
      const P rounded = from_floats<P>(result);
      dx[start + column] = rounded;
      my_total[slot] = my_total[slot] + to_floats(rounded);
    });
  }

  for_mine([&](int slot, int column) {
    const int64_t at = int64_t{blockIdx.x} * width + column;
    dgain[at] = my_dgain[slot];
    if (dbias != nullptr) dbias[at] = my_dbias[slot];
    if (total != nullptr) total[at] = my_total[slot];
  });
}

Kernel make_norm(const Norm& op, const Signature& signature, Context& context) {
  return [op, x = signature.inputs[0], &context](const KernelArgs& args) {
    const void* residual = op.adds_residual ? args.inputs[1] : nullptr;
    const void* gain = args.inputs[op.gain_index()];
    const void* bias = op.kind == NormKind::layer ? args.inputs[op.gain_index() + 1] : nullptr;
    void* sum = op.adds_residual ? args.outputs[2] : nullptr;
    const Addresses operands{args.inputs[0], residual, gain, bias, args.outputs[0], sum};
    with_pack_type(x.dtype, x.columns(), operands, [&]<class P>(P) {
      constexpr int64_t kMaxResidentBlocks = 32;  // on a multiprocessor
      const int width = narrow<int>(x.columns()) / P::kSize;
      const Grid grid{narrow<unsigned>(std::min(x.rows(), kMaxResidentBlocks * context.multiprocessors)),
                      block_threads(ceil_div(width, kHeldForward), kMaxThreads), kBlockReduceBytes};
      launch(norm_forward<P>, grid, context.stream, args.in<P>(0), static_cast<const P*>(residual),
             static_cast<const P*>(gain), static_cast<const P*>(bias), args.out<P>(0), args.out<float>(1),
             static_cast<P*>(sum), x.rows(), width, op.epsilon, op.gain_offset);
    });
  };
}

/// As many blocks as the GPU runs at once: more would only add partial sums.
Grid backward_grid(const TensorSpec& x, int width, const Context& context) {
  const unsigned threads = block_threads(ceil_div(width, kHeldBackward), kMaxThreads);
  const unsigned splits = ceil_div(narrow<unsigned>(width), kHeldBackward * threads);
  const unsigned resident = context.multiprocessors * (kMaxThreads / threads);
  const auto parts = std::clamp<int64_t>(resident / splits, 1, NormBackward::most_gpu_partials(x));
  return {{narrow<unsigned>(parts), splits}, threads, kBlockReduceBytes};
}

Kernel make_norm_backward(const NormBackward& op, const Signature& signature, Context& context) {
  const bool has_bias = op.kind == NormKind::layer;
  return [has_bias, gain_offset = op.gain_offset, has_total = op.sums_columns, x = signature.inputs[1],
          accumulates = signature.accumulates, &context](const KernelArgs& args) {
    const void* dsum = args.inputs.size() == 5 ? args.inputs[4] : nullptr;
    const Addresses operands{args.inputs[0], args.inputs[1], args.inputs[2], dsum, args.outputs[0]};
    with_pack_type(x.dtype, x.columns(), operands, [&]<class P>(P) {
      const int width = narrow<int>(x.columns()) / P::kSize;
      const Grid grid = backward_grid(x, width, context);
      const int64_t parts = grid.blocks.x;
      Scratch scratch(args.workspace);
      auto* dgain = scratch.take<float>(parts * x.columns());
      auto* dbias = has_bias ? scratch.take<float>(parts * x.columns()) : nullptr;
      auto* total = has_total ? scratch.take<float>(parts * x.columns()) : nullptr;
      launch(norm_backward<P>, grid, context.stream, args.in<P>(0), args.in<P>(1), args.in<P>(2),
             args.in<float>(3), static_cast<const P*>(dsum), args.out<P>(0),
             reinterpret_cast<Floats<P>*>(dgain), reinterpret_cast<Floats<P>*>(dbias),
             reinterpret_cast<Floats<P>*>(total), x.rows(), width, gain_offset);
      size_t output = 1;
      for (const float* partials : {dgain, dbias, total}) {
        if (partials == nullptr) continue;
        sum_partials(partials, parts, x.columns(), args.out<float>(output), accumulates[output],
                     context.stream);
        ++output;
      }
    });
  };
}

}  // namespace

void add_norm_kernels(KernelTable<Context>& table) {
  table.add(make_norm);
  table.add(make_norm_backward);
}

}  // namespace lockstep::cuda
