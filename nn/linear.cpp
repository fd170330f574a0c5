#include <map>

#include <lockstep/core/autodiff.h>
#include <lockstep/core/basic_ops.h>
#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/matmul.h>
#include <lockstep/nn/linear.h>

namespace lockstep {
namespace {

// `block` is of the [outputs, inputs] matrix, whichever way round files hold it.
Piece weight_piece(const Scope& layer, int64_t outputs, int64_t inputs, Block block, int64_t offset,
                   const LinearOptions& options) {
  Piece piece{{(layer / "weight").path(), {outputs, inputs}, {0, options.deviation}},
              block,
              offset,
              options.stored_transposed};
  if (piece.transposed) {
    std::swap(piece.tensor.shape[0], piece.tensor.shape[1]);
    std::swap(piece.block.rows, piece.block.columns);
  }
  return piece;
}

Range share_of_features(const Scope& layer, int64_t features) {
  const Axis& ranks = layer.options().tensor;
  if (features < ranks.size()) {
    fail(Category::config, "parallel.tensor is {}, but {} has only {} features to share", ranks.size(),
         layer.path(), features);
  }
  return ranks.share(features);
}

// "q_proj+k_proj+v_proj"
std::string joint_name(const std::vector<ColumnLinear::Output>& outputs) {
  std::string name = outputs.front().name;
  for (size_t i = 1; i < outputs.size(); ++i) {
    if (outputs[i].name != outputs[i - 1].name) name += "+" + outputs[i].name;
  }
  return name;
}

}  // namespace

ColumnLinear::ColumnLinear(const Scope& parent, int64_t inputs, const std::vector<Output>& outputs,
                           const LinearOptions& options)
    : Module(parent / joint_name(outputs)) {
  std::map<std::string, int64_t> stored_features;
  for (const Output& output : outputs) stored_features[output.name] += output.features;

  ParameterSpec weight{.sharded = true};
  ParameterSpec bias{.sharded = true};
  std::map<std::string, int64_t> features_before;
  int64_t local_features = 0;
  for (const Output& output : outputs) {
    const Scope layer = parent / output.name;
    const int64_t stored = stored_features[output.name];
    Range rows = share_of_features(layer, output.features);
    rows.first += features_before[output.name];
    weight.pieces.push_back(
        weight_piece(layer, stored, inputs, {rows, {0, inputs}}, local_features * inputs, options));
    bias.pieces.push_back({{(layer / "bias").path(), {stored}}, {rows, {0, 1}}, local_features});
    features_before[output.name] += output.features;
    local_features += rows.count;
  }
  weight.shape = {local_features, inputs};
  bias.shape = {local_features};
  weight_ = parent.declare(std::move(weight));
  if (options.bias) bias_ = parent.declare(std::move(bias));
}

Tensor ColumnLinear::forward(Tensor x) const {
  return linear(fan_out(x, scope().options().tensor), weight_, bias_);
}

RowLinear::RowLinear(const Scope& scope, int64_t inputs, int64_t outputs, const LinearOptions& options)
    : Module(scope) {
  const Range columns = share_of_features(scope, inputs);
  weight_ =
      scope.declare({.shape = {outputs, columns.count},
                     .pieces = {weight_piece(scope, outputs, inputs, {{0, outputs}, columns}, 0, options)},
                     .sharded = true});
  if (options.bias) bias_ = scope.replicated("bias", {outputs}, {});
}

Tensor RowLinear::forward(Tensor x) const {
  const Axis& ranks = scope().options().tensor;
  const Tensor bias = bias_;
  if (ranks.index == 0 || !bias) return sum_partials(linear(x, weight_, bias), ranks);

  // The first rank adds the bias, free of charge in its product. The others still train their copies of it.
  const auto as_if_added = [](Backward& pass) {
    pass.add_gradient(0, pass.output_gradient());
    pass.add_gradient(1, record(ColumnSum(), {pass.output_gradient()})[0]);
  };
  return sum_partials(with_gradient(linear(x, weight_), {bias}, as_if_added), ranks);
}

}  // namespace lockstep
