#include <cmath>

#include <lockstep/kernels/check/table.h>
#include <lockstep/kernels/image_ops.h>
#include <lockstep/kernels/ops/convolution/pooling.h>

namespace lockstep::cases {
namespace {

/// torch.nn.Convolution's formula, for NHWC images.
Results direct_convolution(const ConvOptions& options, const Arrays& inputs) {
  const auto& [stride, padding, dilation, groups] = options;
  const double* x = inputs[0].values.data();
  const double* weight = inputs[1].values.data();
  const Shape& x_shape = inputs[0].spec.shape;
  const Shape& weight_shape = inputs[1].spec.shape;
  const auto [samples, height, width, channels] = std::tuple(x_shape[0], x_shape[1], x_shape[2], x_shape[3]);
  const auto [filters, depth, rows, columns] =
      std::tuple(weight_shape[0], weight_shape[1], weight_shape[2], weight_shape[3]);

  // A window is placed by its top left corner, which may lie in the padding.
  const auto window_sum = [&](int64_t sample, int64_t top, int64_t left, int64_t filter) {
    const int64_t first_channel = filter / (filters / groups) * depth;
    double sum = inputs.size() == 3 ? inputs[2].values[filter] : 0;
    for (int64_t i = 0, row = top; i < rows; ++i, row += dilation.height) {
      for (int64_t j = 0, column = left; j < columns; ++j, column += dilation.width) {
        if (row < 0 || row >= height || column < 0 || column >= width) continue;
        const double* pixel = x + ((sample * height + row) * width + column) * channels + first_channel;
        for (int64_t k = 0; k < depth; ++k)
          sum += pixel[k] * weight[((filter * depth + k) * rows + i) * columns + j];
      }
    }
    return sum;
  };

  const int64_t last_top = height - 1 + padding.height - (rows - 1) * dilation.height;
  const int64_t last_left = width - 1 + padding.width - (columns - 1) * dilation.width;
  Values y;
  for (int64_t sample = 0; sample < samples; ++sample) {
    for (int64_t top = -padding.height; top <= last_top; top += stride.height) {
      for (int64_t left = -padding.width; left <= last_left; left += stride.width) {
        for (int64_t filter = 0; filter < filters; ++filter)
          y.push_back(window_sum(sample, top, left, filter));
      }
    }
  }
  return {y};
}

void add_convolution_cases(Table& table, DType t) {
  enum Bias { kNoBias, kBias };
  const auto row = [&](const std::string& name, const Shape& x, int64_t filters, Pair kernel, Bias bias,
                       const ConvOptions& options) {
    std::vector<Input> inputs{normal(t, x),
                              normal(t, {filters, x[3] / options.groups, kernel.height, kernel.width})};
    if (bias == kBias) inputs.push_back(normal(t, {filters}));
    table.add(
        "conv2d." + name,
        [=](const Tensors& in) {
          return Tensors{conv2d(in[0], in[1], bias == kBias ? in[2] : Tensor(), options)};
        },
        inputs, [=](const Arrays& in) { return direct_convolution(options, in); });
  };

  // With channels in multiples of 8, cuDNN's stand-in gives an FP32 result for 16-bit operands. Without, the
  // operands are widened. Misaligned operands, which every row is tried with, take our own CUDA kernels.
  row("whole_vectors_", {2, 4, 5, 8}, 8, 3, kBias, {.padding = 1});
  row("grey_", {2, 7, 6, 1}, 5, 3, kBias, {.padding = 1});  // its pixels make two partial sums
  row("pointwise_", {1, 3, 4, 24}, 16, 1, kNoBias, {});
  row("grouped_", {2, 4, 4, 6}, 9, 2, kBias, {.groups = 3});
  // Every setting differs between the axes, and the stride leaves the last row unread.
  row("unequal_axes_", {2, 8, 7, 3}, 4, {3, 2}, kNoBias,
      {.stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 3}});
  // cuDNN's stand-in refuses the gradients of this one.
  row("strided_and_dilated_", {1, 9, 8, 2}, 3, 3, kBias, {.stride = 2, .padding = 1, .dilation = 2});
  if (t == DType::f16) return;

  // From 32 filters on, a CPU multiplies patches.
  row("patches_", {2, 5, 4, 9}, 33, {3, 2}, kBias, {.stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 3}});
  row("patches_pointwise_", {1, 2, 3, 32}, 32, 1, kNoBias, {});
  // With channels in multiples of 16, a CPU that has BF16 takes it as it is.
  row("native_", {2, 4, 3, 16}, 16, 3, kBias, {.padding = 1});
  row("native_strided_", {1, 5, 6, 32}, 16, 3, kNoBias, {.stride = 2, .padding = 1});
  row("shortcut_", {2, 4, 4, 16}, 16, 1, kNoBias, {.stride = 2});
  if (t != DType::f32) return;

  row("patches_shortcut_", {2, 3, 4, 32}, 32, 1, kNoBias, {.stride = 2});
  row("patches_of_padding_", {1, 1, 2, 8}, 32, 2, kNoBias, {.padding = 2});
  row("one_pixel_", {1, 1, 1, 1}, 1, 1, kBias, {});
  row("stem_", {1, 10, 10, 3}, 8, 7, kNoBias, {.stride = 2, .padding = 3});
  row("shortcut_of_few_channels_", {3, 18, 18, 2}, 8, 1, kNoBias,
      {.stride = 2});  // oneDNN needs blocked images
  row("depthwise_", {2, 5, 5, 12}, 12, 3, kBias, {.stride = 2, .padding = 1, .groups = 12});
  row("depthwise_doubling_", {1, 5, 5, 3}, 6, 3, kNoBias, {.padding = 2, .dilation = 2, .groups = 3});
  row("windows_of_padding_alone_", {1, 2, 3, 2}, 2, 2, kBias, {.padding = 3});
  row("stride_beyond_the_kernel_", {1, 7, 7, 9}, 3, 2, kNoBias, {.stride = 3});
}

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

}  // namespace

void add_convolution_rows(Table& table, DType t) {
  add_convolution_cases(table, t);
  add_pooling_cases(table, t);
  table.pick_for_doctor({"conv2d.whole_vectors", "max_pool2d.resnet", "avg_pool2d.resnet"});
}

}  // namespace lockstep::cases
