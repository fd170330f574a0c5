#include <lockstep/kernels/ops/update/exact.h>

namespace lockstep {

std::vector<TensorSpec> AddInOrder::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 1 && inputs[0].dtype == DType::f32 && inputs[0].shape.size() > 1,
          "a stack in fp32", inputs);
  return {{DType::f32, {inputs[0].shape.begin() + 1, inputs[0].shape.end()}}};
}

std::vector<TensorSpec> Checksum::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 1 && size_of(inputs[0].dtype) == 2, "one tensor of 16-bit words", inputs);
  return {{DType::i32, {1}}};
}

std::vector<TensorSpec> BinSquares::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 1 && inputs[0].dtype == DType::f32 && inputs[0].elements() % kBlock == 0,
          "whole blocks in fp32", inputs);
  return {{DType::i32, {kBins, 2}}};
}

std::vector<TensorSpec> SumBins::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 1 && inputs[0].dtype == DType::i32 && inputs[0].rows() % BinSquares::kBins == 0,
          "a stack of bins", inputs);
  return {{DType::f32, {1}}};
}

}  // namespace lockstep
