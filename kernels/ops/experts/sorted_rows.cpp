#include <lockstep/kernels/ops/experts/sorted_rows.h>

namespace lockstep {
namespace {

bool has_order_and_places(std::span<const TensorSpec> inputs) {
  return inputs.size() == 4 && inputs[0].dtype == DType::i32 && is_floating(inputs[1].dtype) &&
         inputs[1].shape.size() == 2 && inputs[2].dtype == DType::i32 && inputs[3].dtype == DType::i32;
}

std::vector<Tensor> with_gradient_for_rows(const Backward& pass) {
  return {pass.input(0), pass.output_gradient(), pass.input(2), pass.input(3)};
}

}  // namespace

std::vector<TensorSpec> SpreadRows::infer(std::span<const TensorSpec> inputs) const {
  require(has_order_and_places(inputs) && inputs[1].rows() == inputs[3].rows(),
          "offsets, a matrix with a row for each token, an order and places", inputs);
  return {{inputs[1].dtype, {inputs[2].elements(), inputs[1].columns()}}};
}

void SpreadRows::backward(Backward& pass) const {
  pass.add_gradient(1, record(SumRows(usual_share), with_gradient_for_rows(pass))[0]);
}

std::vector<TensorSpec> SumRows::infer(std::span<const TensorSpec> inputs) const {
  require(has_order_and_places(inputs) && inputs[1].rows() == inputs[2].elements(),
          "offsets, sorted rows, their order and places", inputs);
  return {{inputs[1].dtype, {inputs[3].rows(), inputs[1].columns()}}};
}

void SumRows::backward(Backward& pass) const {
  pass.add_gradient(1, record(SpreadRows(usual_share), with_gradient_for_rows(pass))[0]);
}

Tensor spread_rows(const SortedRows& rows, Tensor x, Where where) {
  return record(SpreadRows(rows.usual_share), {rows.offsets, x, rows.order, rows.places}, where)[0];
}

Tensor sum_rows(const SortedRows& rows, Tensor x, Where where) {
  return record(SumRows(rows.usual_share), {rows.offsets, x, rows.order, rows.places}, where)[0];
}

std::vector<TensorSpec> ExpertGate::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 3 && inputs[0].dtype == DType::i32 && is_floating(inputs[1].dtype) &&
              inputs[1].columns() % 2 == 0 && inputs[2] == TensorSpec{DType::f32, {inputs[1].rows(), 1}},
          "offsets, rows of gates and ups, and an fp32 weight for each row", inputs);
  return {inputs[1].with_columns(inputs[1].columns() / 2)};
}

void ExpertGate::backward(Backward& pass) const {
  const std::vector<Tensor> gradients =
      record(ExpertGateBackward(usual_share, formula),
             {pass.input(0), pass.input(1), pass.input(2), pass.output_gradient()});
  pass.add_gradient(1, gradients[0]);
  pass.add_gradient(2, gradients[1]);
}

Tensor ExpertGate::remake(std::span<const Tensor> inputs, std::span<const Tensor> /*outputs*/) const {
  return record(*this, {inputs.begin(), inputs.end()})[0];
}

std::vector<TensorSpec> ExpertGateBackward::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 4 && ExpertGate(usual_share, formula).infer(inputs.first(3))[0] == inputs[3],
          "the gate's inputs and its result's gradient", inputs);
  return {inputs[1], inputs[2]};
}

}  // namespace lockstep
