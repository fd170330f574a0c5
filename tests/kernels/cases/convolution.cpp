#include <lockstep/kernels/image_ops.h>

#include "../harness/op_case.h"

namespace lockstep::test {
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

  // With channels in multiples of 16, a CPU that has BF16 takes it as it is.
  row("native_", {2, 4, 3, 16}, 32, 3, kBias, {.padding = 1});
  row("native_strided_", {1, 5, 6, 32}, 16, 3, kNoBias, {.stride = 2, .padding = 1});
  row("shortcut_", {2, 4, 4, 16}, 16, 1, kNoBias, {.stride = 2});
  if (t != DType::f32) return;

  row("one_pixel_", {1, 1, 1, 1}, 1, 1, kBias, {});
  row("stem_", {1, 10, 10, 3}, 8, 7, kNoBias, {.stride = 2, .padding = 3});
  row("shortcut_of_few_channels_", {3, 18, 18, 2}, 8, 1, kNoBias,
      {.stride = 2});  // oneDNN needs blocked images
  row("depthwise_", {2, 5, 5, 12}, 12, 3, kBias, {.stride = 2, .padding = 1, .groups = 12});
  row("depthwise_doubling_", {1, 5, 5, 3}, 6, 3, kNoBias, {.padding = 2, .dilation = 2, .groups = 3});
  row("windows_of_padding_alone_", {1, 2, 3, 2}, 2, 2, kBias, {.padding = 3});
  row("stride_beyond_the_kernel_", {1, 7, 7, 9}, 3, 2, kNoBias, {.stride = 3});
}

const CaseFile kConvolution(add_convolution_cases);

}  // namespace
}  // namespace lockstep::test
