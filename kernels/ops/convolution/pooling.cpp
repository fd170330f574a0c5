#include <algorithm>
#include <limits>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/kernels/ops/convolution/pooling.h>

namespace lockstep {
namespace {

PoolAxis pool_axis(const PoolOptions& options, const Signature& signature, size_t axis, bool backward) {
  const auto along = [&](Pair pair) { return axis == 1 ? pair.height : pair.width; };
  return {.sources = narrow<int>(signature.inputs[0].shape[axis]),
          .targets = narrow<int>(signature.outputs[0].shape[axis]),
          .window = along(options.window),
          .stride = along(options.stride),
          .padding = along(options.padding),
          .backward = backward};
}

}  // namespace

std::vector<TensorSpec> Pool::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 1 && is_floating(inputs[0].dtype) && inputs[0].shape.size() == 4 &&
              inputs[0].elements() > 0,
          "a floating-point [batch, height, width, channels]", inputs);
  TensorSpec y = inputs[0];
  require(y.shape[1] * y.shape[2] <= std::numeric_limits<int32_t>::max(), "images of fewer than 2^31 pixels",
          inputs);
  const auto pooled = [&](int64_t size, int window, int stride, int64_t padding) {
    require(window > 0 && stride > 0, "a window and a stride of at least 1", inputs);
    require(padding >= 0 && 2 * padding <= window, "a padding from 0 to half of the window", inputs);
    require(window <= size + 2 * padding,
            fmt::format("images that hold its window of {} x {} once they are padded", options.window.height,
                        options.window.width),
            inputs);
    return (size + 2 * padding - window) / stride + 1;
  };
  y.shape[1] = pooled(y.shape[1], options.window.height, options.stride.height, options.padding.height);
  y.shape[2] = pooled(y.shape[2], options.window.width, options.stride.width, options.padding.width);
  if (kind == PoolKind::average) return {y};
  return {y, {DType::i32, y.shape}};
}

void Pool::backward(Backward& pass) const {
  const Tensor winners = kind == PoolKind::max ? pass.output(1) : Tensor();
  pass.add_gradient(0,
                    record(PoolBackward(*this, pass.input(0).spec()), {pass.output_gradient(), winners})[0]);
}

std::vector<TensorSpec> PoolBackward::infer(std::span<const TensorSpec> inputs) const {
  require(std::ranges::equal(inputs, forward.infer({&x, 1})), "dy and, for the maximum, the winners", inputs);
  return {x};
}

PoolGeometry::PoolGeometry(const PoolOptions& options, const Signature& signature, bool backward)
    : batch(signature.inputs[0].shape[0]),
      channels(signature.inputs[0].columns()),
      rows(pool_axis(options, signature, 1, backward)),
      columns(pool_axis(options, signature, 2, backward)) {}

Tensor max_pool2d(Tensor x, const PoolOptions& options, Where where) {
  return record(Pool(PoolKind::max, options), {x}, where)[0];
}

Tensor avg_pool2d(Tensor x, const PoolOptions& options, Where where) {
  return record(Pool(PoolKind::average, options), {x}, where)[0];
}

}  // namespace lockstep
