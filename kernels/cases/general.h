#pragma once

#include <cmath>

#include <lockstep/core/passes/autodiff.h>
#include <lockstep/kernels/check/table.h>
#include <lockstep/kernels/ops.h>

// What the rows for the public ops share.
namespace lockstep::cases {

/// The element of `shape` that broadcasting gives to element `index` of `result`.
inline int64_t broadcast_source(const Shape& shape, const Shape& result, int64_t index) {
  int64_t source = 0;
  int64_t stride = 1;
  for (size_t back = 1; back <= shape.size(); ++back) {
    const int64_t size = shape[shape.size() - back];
    source += index % result[result.size() - back] % size * stride;
    index /= result[result.size() - back];
    stride *= size;
  }
  return source;
}

/// "2x3", for the name of a row.
inline std::string sizes_label(const Shape& shape) {
  std::string label = shape.empty() ? "scalar" : "";
  for (const int64_t size : shape) label += (label.empty() ? "" : "x") + std::to_string(size);
  return label;
}

/// A recorder that gives one result.
using OneResult = std::function<Tensor(const Tensors&)>;

inline Recorder giving(const OneResult& function) {
  return [=](const Tensors& inputs) { return Tensors{function(inputs)}; };
}

/// (x, dy) -> the FP32 gradient by x, for the places where finite differences cannot tell it.
inline Recorder gradient_of(const OneResult& function) {
  return [=](const Tensors& inputs) {
    const Tensor gradient = Tensor::empty(inputs[0].graph(), {DType::f32, inputs[0].shape()});
    differentiate(function(inputs), inputs[1], {{inputs[0], gradient}});
    return Tensors{gradient};
  };
}

inline Input unvaried(Input input) {
  input.varies = false;
  return input;
}

}  // namespace lockstep::cases
