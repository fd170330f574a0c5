#include <lockstep/kernels/ops/vocabulary/cross_entropy.h>

namespace lockstep {
namespace {

bool logits_match(const TensorSpec& logits, const TensorSpec& targets, VocabularyShard shard) {
  return is_floating(logits.dtype) && logits.columns() >= shard.count &&
         targets == TensorSpec{DType::i32, {logits.rows()}};
}

}  // namespace

std::vector<TensorSpec> LogitStats::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 2 && logits_match(inputs[0], inputs[1], shard), "logits and an int32 target a row",
          inputs);
  return {{DType::f32, {inputs[0].rows(), 2}}};
}

std::vector<TensorSpec> TokenLoss::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 2 && inputs[0].shape.size() == 3 && inputs[1].dtype == DType::i32 &&
              inputs[0] == TensorSpec{DType::f32, {inputs[0].shape[0], inputs[1].elements(), 2}},
          "fp32 [shards, rows, 2] and an int32 target a row", inputs);
  return {{DType::f32, {inputs[1].elements()}}, {DType::f32, {1}}};
}

std::vector<TensorSpec> LogitGradient::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 4 && logits_match(inputs[0], inputs[2], shard) &&
              inputs[1] == TensorSpec{DType::f32, {inputs[0].rows()}} &&
              (inputs[3] == TensorSpec{DType::f32, {1}} || inputs[3] == inputs[1]),
          "logits, their log-sum-exp, targets and the loss's gradient", inputs);
  return {inputs[0]};
}

std::vector<TensorSpec> LogitStatsAndGradient::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 3 && logits_match(inputs[0], inputs[1], shard) &&
              inputs[2] == TensorSpec{DType::f32, {1}},
          "logits, an int32 target a row and the loss's gradient", inputs);
  return {{DType::f32, {inputs[0].rows(), 2}}, inputs[0]};
}

}  // namespace lockstep
