#include <cmath>

#include <lockstep/kernels/ops/convolution/pooling.h>

#include "../harness/op_case.h"

namespace lockstep::test {
namespace {

/// y, and for the maximum the pixel that each element came from.
Reference pooled_images(PoolKind kind, PoolOptions options) {
  return [=](const Arrays& inputs) -> Results {
    const auto [window, stride, padding] = options;
    const Shape& shape = inputs[0].spec.shape;
    const int64_t height = shape[1], width = shape[2], channels = shape[3];
    Values y, winners;
    const auto pool = [&](const double* image, int64_t top, int64_t left) {
      double sum = 0;
      double largest = -HUGE_VAL;
      int64_t winner = -1;
      for (int64_t row = top; row < top + window.height; ++row) {
        for (int64_t column = left; column < left + window.width; ++column) {
          if (row < 0 || row >= height || column < 0 || column >= width) continue;
          const double value = image[(row * width + column) * channels];
          sum += value;
          if (winner >= 0 && value <= largest) continue;
          if (std::isnan(largest) && !std::isnan(value)) continue;
          largest = value;
          winner = row * width + column;
        }
      }
      y.push_back(kind == PoolKind::max ? largest : sum / window.height / window.width);
      winners.push_back(static_cast<double>(winner));
    };
    for (int64_t sample = 0; sample < shape[0]; ++sample) {
      const double* image = &inputs[0].values[sample * height * width * channels];
      for (int64_t top = -padding.height; top + window.height <= height + padding.height;
           top += stride.height) {
        for (int64_t left = -padding.width; left + window.width <= width + padding.width;
             left += stride.width) {
          for (int64_t channel = 0; channel < channels; ++channel) pool(image + channel, top, left);
        }
      }
    }
    return kind == PoolKind::max ? Results{y, winners} : Results{y};
  };
}

Reference only_y(const Reference& reference) {
  return [=](const Arrays& inputs) { return Results{reference(inputs)[0]}; };
}

/// Finite differences need a single largest value. Among these, which every type holds, no two pixels of a
/// channel that are fewer than 251 apart are equal.
Input images_without_ties(DType dtype, const Shape& shape) {
  return {{dtype, shape}, [channels = shape.back()](int64_t index, Random&) {
            return static_cast<double>((index / channels * 97 + index % channels * 59) % 251 - 160) / 64;
          }};
}

void add_pooling_cases(Table& table, DType t) {
  const auto rows = [&](const char* variant, const Shape& shape, PoolOptions options) {
    table.add(
        fmt::format("max_pool2d.{}", variant),
        [=](const Tensors& in) { return Tensors{max_pool2d(in[0], options)}; },
        {images_without_ties(t, shape)}, only_y(pooled_images(PoolKind::max, options)));
    table.add(
        fmt::format("avg_pool2d.{}", variant),
        [=](const Tensors& in) { return Tensors{avg_pool2d(in[0], options)}; }, {normal(t, shape)},
        pooled_images(PoolKind::average, options));
  };
  rows("one_pixel", {1, 1, 1, 1}, {1, 1, 0});
  rows("edges_left_over", {2, 5, 7, 3}, {});
  rows("resnet", {2, 7, 6, 16}, {3, 2, 1});
  rows("overlapping", {1, 4, 3, 19}, {3, 1, 1});
  rows("gaps", {2, 8, 7, 2}, {2, 3, 1});
  rows("oblong", {2, 6, 9, 2}, {{2, 5}, {1, 3}, {0, 2}});
  rows("window_beyond_image", {3, 2, 2, 8}, {4, 1, 2});
  rows("threads", {2, 16, 15, 40}, {});

  const auto winners = [&](const char* name, const Values& values) {
    const PoolOptions options{3, 2, 1};
    table
        .add(name, just(Pool(PoolKind::max, options)), {cycling(t, {2, 5, 4, 17}, values)},
             pooled_images(PoolKind::max, options))
        .within(kExact)
        .forward_only();
  };
  winners("max_pool2d.first_of_equals", {1, -2, 1, 0, 1});
  winners("max_pool2d.all_infinitely_small", {-HUGE_VAL});
  winners("max_pool2d.last_nan", {3, NAN, HUGE_VAL, 1, 2, -1, 0});
}

const CaseFile kPooling(add_pooling_cases);

}  // namespace
}  // namespace lockstep::test
