#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/ops/reduction/text_pooling.h>

// A thread takes one column of one text, so a warp reads whole lines of each token.
namespace lockstep::cuda {
namespace {

struct TextPoolingShape {
  TextPoolingShape(TextPoolingKind kind, const Signature& signature)
      : kind(kind),
        tokens(narrow<int32_t>(signature.inputs[0].rows())),
        texts(signature.inputs[1].rows()),
        width(signature.inputs[0].columns()) {}

  TextPoolingKind kind;
  int32_t tokens;
  int64_t texts, width;
};

template <class T>
__device__ float pool_text_column(const T* x, int length, const TextPoolingShape& shape) {
  if (length == 0) return 0;
  float result = to_float(x[0]);
  for (int token = 1; token < length; ++token) {
    const float value = to_float(x[token * shape.width]);
    if (shape.kind != TextPoolingKind::max) {
      result += value;
    } else if (value > result || isnan(value)) {
      result = value;
    }
  }
  return shape.kind == TextPoolingKind::mean ? result / static_cast<float>(length) : result;
}

// x [tokens, width] -> y [texts, width].
// Accesses: exempt (it runs once in a pass, and a warp's accesses lie side by side).
template <class T>
__global__ void pool_texts(const T* x, const PackedRow* lines, T* y, TextPoolingShape shape) {
  const int64_t at = thread_index();
  if (at >= shape.texts * shape.width) return;
  const PackedRow line = pooled_tokens(lines[at / shape.width], shape.kind, shape.tokens);
  y[at] =
      from_float<T>(pool_text_column(x + line.first * shape.width + at % shape.width, line.length, shape));
}

// dx [tokens, width] is zero beforehand.
// Accesses: exempt (it runs once in a pass, and a warp's accesses lie side by side).
template <class T>
__global__ void unpool_texts(const T* x, const PackedRow* lines, const T* dy, T* dx, TextPoolingShape shape) {
  const int64_t at = thread_index();
  if (at >= shape.texts * shape.width) return;
  const PackedRow line = pooled_tokens(lines[at / shape.width], shape.kind, shape.tokens);
  const int64_t first = line.first * shape.width + at % shape.width;
  const bool is_max = shape.kind == TextPoolingKind::max;
  const float top = is_max ? pool_text_column(x + first, line.length, shape) : 0;
  const auto weight_of = [&](int token) {
    return !is_max || to_float(x[first + token * shape.width]) == top ? 1.0F : 0.0F;
  };
  float total = 0;
  for (int token = 0; token < line.length; ++token) total += weight_of(token);
  for (int token = 0; token < line.length; ++token)
    dx[first + token * shape.width] = from_float<T>(to_float(dy[at]) * weight_of(token) / total);
}

Kernel make_pool_texts(const PoolTexts& op, const Signature& signature, Context& context) {
  return [shape = TextPoolingShape(op.kind, signature), dtype = signature.inputs[0].dtype,
          &context](const KernelArgs& args) {
    with_element_type(dtype, [&]<class T>(T) {
      launch(pool_texts<T>, one_thread_each(shape.texts * shape.width), context.stream, args.in<T>(0),
             args.in<PackedRow>(1), args.out<T>(0), shape);
    });
  };
}

Kernel make_unpool_texts(const PoolTextsBackward& op, const Signature& signature, Context& context) {
  return [shape = TextPoolingShape(op.kind, signature), dx = signature.outputs[0],
          &context](const KernelArgs& args) {
    check(cudaMemsetAsync(args.outputs[0], 0, dx.bytes(), context.stream), "cudaMemsetAsync");
    with_element_type(dx.dtype, [&]<class T>(T) {
      launch(unpool_texts<T>, one_thread_each(shape.texts * shape.width), context.stream, args.in<T>(0),
             args.in<PackedRow>(1), args.in<T>(2), args.out<T>(0), shape);
    });
  };
}

}  // namespace

void add_text_pooling_kernels(KernelTable<Context>& table) {
  table.add(make_pool_texts);
  table.add(make_unpool_texts);
}

}  // namespace lockstep::cuda
