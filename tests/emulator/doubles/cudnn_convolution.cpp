// Stands in for kernels/cuda/convolution/cudnn_convolution.cpp. It follows the types, sizes, strides and
// addresses that cuDNN would be given. Only a GPU can say which calls the real one has an engine for: this
// one lacks a few, so that every route of the back end runs.

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/convolution/cudnn_convolution.h>

#include "emulator/emulator.h"

namespace lockstep::cuda {
namespace {

using ConvValues = std::vector<double>;

size_t elements_of(const ConvView& view) {
  return view.dims[0] * view.dims[1] * view.dims[2] * view.dims[3];
}

int64_t offset_in(const ConvView& view, int64_t outer, int64_t channel, int64_t row, int64_t column) {
  return outer * view.strides[0] + channel * view.strides[1] + row * view.strides[2] +
         column * view.strides[3];
}

bool is_packed_channels_last(const ConvView& view) {
  const auto [count, channels, height, width] = view.dims;
  return view.strides == std::array<int64_t, 4>{height * width * channels, 1, width * channels, channels};
}

/// Tensor cores keep 10 bits of an FP32 operand's mantissa.
ConvValues read_operand(const void* tensor, const ConvView& view, bool tensor_cores) {
  std::vector<float> values(elements_of(view));
  convert(tensor, view.dtype, values.data(), DType::f32, values.size());
  if (tensor_cores) {
    for (float& value : values) value = std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0xFFFFE000);
  }
  return {values.begin(), values.end()};
}

/// Calls `visit(x, weight, y)` with the offsets of every product that the forward pass adds to y.
template <class Visit>
void for_each_product(const ConvCall& call, Visit visit) {
  const auto [samples, filters, rows, columns] = call.y.dims;
  const int64_t depth = call.weight.dims[1];
  const int64_t filters_in_group = filters / (call.x.dims[1] / depth);
  for (int64_t pixel = 0; pixel < samples * rows * columns; ++pixel) {
    const int64_t sample = pixel / (rows * columns);
    const int64_t row = pixel / columns % rows;
    const int64_t column = pixel % columns;
    for (int64_t tap = 0; tap < call.weight.dims[2] * call.weight.dims[3]; ++tap) {
      const int64_t i = tap / call.weight.dims[3];
      const int64_t j = tap % call.weight.dims[3];
      const int64_t x_row = row * call.stride[0] + i * call.dilation[0] - call.padding[0];
      const int64_t x_column = column * call.stride[1] + j * call.dilation[1] - call.padding[1];
      if (x_row < 0 || x_row >= call.x.dims[2] || x_column < 0 || x_column >= call.x.dims[3]) continue;
      for (int64_t filter = 0; filter < filters; ++filter) {
        for (int64_t k = 0; k < depth; ++k) {
          visit(offset_in(call.x, sample, filter / filters_in_group * depth + k, x_row, x_column),
                offset_in(call.weight, filter, k, i, j), offset_in(call.y, sample, filter, row, column));
        }
      }
    }
  }
}

void compute_convolution(const ConvCall& call, const ConvAddresses& at) {
  std::memset(at.workspace, 0xFF, call.workspace_bytes);
  const ConvValues first = read_operand(at.first, call.first(), call.tensor_cores);
  const ConvValues second = read_operand(at.second, call.second(), call.tensor_cores);
  ConvValues sums(elements_of(call.result()));
  for_each_product(call, [&](int64_t x, int64_t weight, int64_t y) {
    if (call.pass == ConvPass::forward) sums[y] += first[x] * second[weight];
    if (call.pass == ConvPass::input_gradient) sums[x] += first[y] * second[weight];
    if (call.pass == ConvPass::weight_gradient) sums[weight] += first[y] * second[x];
  });
  const std::vector<float> result(sums.begin(), sums.end());
  const emulator::Faults faults = emulator::planted_faults();
  convert(result.data(), DType::f32, at.result, call.result().dtype,
          result.size() - (faults.wrong_convolution ? 1 : 0));
  if (faults.crashing_convolution) emulator::raise_illegal_address();
}

void check_conv_addresses(const ConvCall& call, const ConvAddresses& at) {
  const auto check_range = [](const char* name, const void* start, size_t bytes) {
    if (reinterpret_cast<uintptr_t>(start) % 16 != 0) fail(Category::device, "cuDNN: {} is misaligned", name);
    if (!emulator::is_device_memory(start, bytes)) fail(Category::device, "cuDNN: {} is out of bounds", name);
  };
  const auto bytes_of = [](const ConvView& view) { return elements_of(view) * size_of(view.dtype); };
  check_range("the first operand", at.first, bytes_of(call.first()));
  check_range("the second operand", at.second, bytes_of(call.second()));
  check_range("the result", at.result, bytes_of(call.result()));
  check_range("the workspace", at.workspace, call.workspace_bytes);
}

std::optional<std::string> missing_engine(const ConvCall& call) {
  const bool whole_vectors = call.weight.dims[0] % 8 == 0 && call.weight.dims[1] % 8 == 0;
  if (call.result().dtype != call.first().dtype && !whole_vectors) {
    return "a result of another type needs channels in multiples of 8";
  }
  if (call.pass != ConvPass::forward && call.stride[0] > 1 && call.dilation[0] > 1) {
    return "no deterministic engine takes both a stride and a dilation";
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> broken_conv_rule(const ConvCall& call, int /*compute_capability*/) {
  const auto& [pass, x, weight, y, stride, padding, dilation, tensor_cores, workspace_bytes] = call;
  if (!std::ranges::all_of(std::array{x, weight, y}, is_packed_channels_last))
    return "channels must come last";
  if (call.first().dtype != call.second().dtype) return "the operands' types differ";
  if (call.result().dtype != call.first().dtype && call.result().dtype != DType::f32) {
    return "the result must have the operands' type or FP32";
  }
  if (x.dims[0] != y.dims[0] || y.dims[1] != weight.dims[0]) return "y has other samples or channels";
  if (x.dims[1] % weight.dims[1] != 0 || y.dims[1] % (x.dims[1] / weight.dims[1]) != 0) {
    return "the channels do not divide into groups";
  }
  for (size_t axis = 0; axis < 2; ++axis) {
    const int64_t slack =
        x.dims[axis + 2] + 2 * padding[axis] - (weight.dims[axis + 2] - 1) * dilation[axis] - 1;
    if (slack < 0 || y.dims[axis + 2] != slack / stride[axis] + 1) return "y has another height or width";
  }
  return std::nullopt;
}

ConvPlanner open_cudnn_convolutions(cudaStream_t stream, int compute_capability) {
  return [=](const ConvCall& call) -> ConvPlan {
    // As a refusal, a malformed call would hide behind the back end's own kernels.
    if (const auto rule = broken_conv_rule(call, compute_capability))
      fail(Category::device, "cuDNN: {}", *rule);
    if (const auto reason = missing_engine(call)) return {.refusal = *reason};
    return {.run = [=](const ConvAddresses& at) {
      check_conv_addresses(call, at);
      if (emulator::planted_faults().failing_convolution)
        fail(Category::device, "cuDNN's convolution failed: a planted fault");
      check(emulator::enqueue(stream, [=] { compute_convolution(call, at); }), "cuDNN's convolution");
    }};
  };
}

}  // namespace lockstep::cuda
