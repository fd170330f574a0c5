#include <lockstep/kernels/ops/vocabulary/accuracy.h>

namespace lockstep {

std::vector<TensorSpec> TopLogit::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 2 && is_floating(inputs[0].dtype) && inputs[0].columns() >= shard.count &&
              inputs[1] == TensorSpec{DType::i32, {inputs[0].rows()}},
          "logits and an int32 target a row", inputs);
  return {{DType::f32, {inputs[0].rows(), 2}}};
}

std::vector<TensorSpec> CountCorrect::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 2 && inputs[0].shape.size() == 3 && inputs[1].dtype == DType::i32 &&
              inputs[0] == TensorSpec{DType::f32, {inputs[0].shape[0], inputs[1].elements(), 2}},
          "fp32 [shards, rows, 2] and an int32 target a row", inputs);
  return {{DType::f32, {1}}};
}

}  // namespace lockstep
