#include <algorithm>

#include <lockstep/core/autodiff.h>
#include <lockstep/core/basic_ops.h>
#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/columns.h>
#include <lockstep/kernels/matmul.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/nn/linear.h>

namespace lockstep {
namespace {

// `block` is of the [outputs, inputs] matrix, whichever way round files hold it.
Piece weight_piece(const Scope& layer, int64_t outputs, int64_t inputs, Block block, int64_t offset,
                   const LinearOptions& options) {
  Piece piece{
      {(layer / "weight").path(), {outputs, inputs}, {0, options.deviation}, options.stored_transposed},
      block,
      offset};
  if (options.stored_transposed) {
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

/// A layer as files know it, and this rank's rows of it.
struct StoredLayer {
  std::string name;
  int64_t features = 0;
  std::vector<Range> rows;
  int64_t own_features = 0;
};

std::vector<StoredLayer> stored_layers(const Scope& parent,
                                       const std::vector<ColumnLinear::Output>& outputs) {
  std::vector<StoredLayer> layers;
  for (const auto& [name, features] : outputs) {
    StoredLayer& layer = !layers.empty() && layers.back().name == name
                             ? layers.back()
                             : layers.emplace_back(StoredLayer{name});
    const Range rows = share_of_features(parent / name, features);
    layer.rows.push_back({layer.features + rows.first, rows.count});
    layer.features += features;
    layer.own_features += rows.count;
  }
  return layers;
}

// "q_proj+k_proj+v_proj"
std::string joint_name(const std::vector<StoredLayer>& layers) {
  std::string name;
  for (const StoredLayer& layer : layers) name += (name.empty() ? "" : "+") + layer.name;
  return name;
}

Tensor side_by_side(const std::vector<Tensor>& parts) {
  return parts.size() == 1 ? parts[0] : join_columns(parts);
}

}  // namespace

ColumnLinear::ColumnLinear(const Scope& parent, int64_t inputs, const std::vector<Output>& outputs,
                           const LinearOptions& options)
    : Module(parent / joint_name(stored_layers(parent, outputs))) {
  const Tuning& tuning = parent.options().tuning;
  const auto what_is_frozen = [&](const StoredLayer& layer) {
    return std::pair(tuning.freezes((parent / layer.name / "weight").path()),
                     tuning.freezes((parent / layer.name / "bias").path()));
  };
  const std::vector<StoredLayer> layers = stored_layers(parent, outputs);
  for (auto layer = layers.begin(); layer != layers.end();) {
    ParameterSpec weight{.shape = {0, inputs}, .sharded = true};
    ParameterSpec bias{.shape = {0}, .sharded = true};
    for (const auto frozen = what_is_frozen(*layer);
         layer != layers.end() && what_is_frozen(*layer) == frozen; ++layer) {
      const Scope scope = parent / layer->name;
      for (const Range& rows : layer->rows) {
        weight.pieces.push_back(weight_piece(scope, layer->features, inputs, {rows, {0, inputs}},
                                             bias.shape[0] * inputs, options));
        bias.pieces.push_back({{(scope / "bias").path(), {layer->features}}, {rows, {0, 1}}, bias.shape[0]});
        weight.shape[0] = bias.shape[0] += rows.count;
      }
    }
    products_.push_back({LinearWeight(parent, std::move(weight)),
                         options.bias ? parent.declare(std::move(bias)) : Parameter()});
  }

  for (const StoredLayer& layer : layers) {
    Update& update = updates_.emplace_back(Update{layer.own_features});
    const Scope scope = parent / layer.name;
    if (tuning.adapts(scope.path()))
      update.adapter.emplace(scope, Adapter::Share{layer.features, inputs, layer.rows});
  }
}

Tensor ColumnLinear::forward(Tensor x) const {
  x = fan_out(x, scope().options().tensor);
  std::vector<Tensor> parts(products_.size());
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = products_[i].weight.apply(x, products_[i].bias);
  const Tensor y = side_by_side(parts);
  if (std::ranges::none_of(updates_, [](const Update& update) { return update.adapter.has_value(); }))
    return y;

  parts.clear();
  for (const auto& [features, adapter] : updates_) {
    parts.push_back(adapter ? (*adapter)(x) : Tensor::empty(x.graph(), x.spec().with_columns(features)));
    if (!adapter) fill_with_zeros(parts.back());
  }
  return y + side_by_side(parts);
}

RowLinear::RowLinear(const Scope& scope, int64_t inputs, int64_t outputs, const LinearOptions& options)
    : Module(scope) {
  const Range columns = share_of_features(scope, inputs);
  weight_ = {scope,
             {.shape = {outputs, columns.count},
              .pieces = {weight_piece(scope, outputs, inputs, {{0, outputs}, columns}, 0, options)},
              .sharded = true}};
  if (options.bias) bias_ = scope.replicated("bias", {outputs}, {});
  if (scope.options().tuning.adapts(scope.path()))
    adapter_.emplace(scope, Adapter::Share{outputs, inputs, {}, columns});
}

Tensor RowLinear::forward(Tensor x) const {
  // The first rank adds the bias, free of charge in its product. The others still train their copies of it.
  const auto as_if_added = [](Backward& pass) {
    pass.add_gradient(0, pass.output_gradient());
    pass.add_gradient(1, record(ColumnSum(), {pass.output_gradient()})[0]);
  };
  const Axis& ranks = scope().options().tensor;
  const Tensor bias = bias_;
  Tensor partial = ranks.index == 0 || !bias ? weight_.apply(x, bias)
                                             : with_gradient(weight_.apply(x, {}), {bias}, as_if_added);
  if (adapter_) partial = partial + (*adapter_)(x);
  return sum_partials(partial, ranks);
}

}  // namespace lockstep
