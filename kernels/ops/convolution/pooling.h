#pragma once

#include <lockstep/core/base/random.h>
#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/image_ops.h>

namespace lockstep {

enum class PoolKind { max, average };

/// (x [batch, height, width, channels]) -> (y), and for the maximum (y, winners).
/// winners is int32 and shaped like y: the pixel of x that each element came from, as row · width + column.
/// As in PyTorch, that is the first of the largest, or the last NaN.
struct Pool final : Op {
  Pool(PoolKind kind, const PoolOptions& options) : kind(kind), options(options) {}

  std::string_view name() const override { return kind == PoolKind::max ? "max_pool2d" : "avg_pool2d"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override {
    return ShardingRule::along(signature, {1, 2});
  }
  void backward(Backward& pass) const override;

  PoolKind kind;
  PoolOptions options;
};

/// (dy, [winners]) -> dx.
struct PoolBackward final : Op {
  PoolBackward(const Pool& forward, TensorSpec x) : forward(forward), x(std::move(x)) {}

  std::string_view name() const override { return forward.name(); }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;

  Pool forward;
  TensorSpec x;
};

/// The positions `begin` to `end - 1` along one axis of an image. There may be none.
struct PixelRange {
  int begin, end;
};

/// Both directions of pooling gather: a pixel of the target is made from a rectangle of the source. Going
/// forward that is its window, and going backward the windows that it lies in.
struct PoolAxis {
  LOCKSTEP_HOST_DEVICE PixelRange sources_of(int target) const {
    const int start = backward ? target + padding - window + 1 : target * stride - padding;
    const int end = backward ? (target + padding) / stride + 1 : start + window;
    const int begin = backward ? (start + stride - 1) / stride : start;
    return {begin > 0 ? begin : 0, end < sources ? end : sources};
  }

  int sources, targets;
  int window, stride, padding;
  bool backward;
};

/// What the kernels of both back ends know of one call.
struct PoolGeometry {
  PoolGeometry(const PoolOptions& options, const Signature& signature, bool backward);

  float inverse_area() const {
    return 1 / (static_cast<float>(rows.window) * static_cast<float>(columns.window));
  }

  int64_t batch, channels;
  PoolAxis rows, columns;
};

}  // namespace lockstep
