#include <algorithm>

#include <lockstep/core/graph/record.h>
#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/matmul/matmul.h>
#include <lockstep/kernels/ops/shape/columns.h>
#include <lockstep/nn/layers/linear.h>
#include <lockstep/nn/layers/lora.h>

namespace lockstep {
namespace {

// `rectangle` is of the [outputs, inputs] matrix, whichever way round files hold it.
Piece weight_piece(const Scope& layer, int64_t outputs, int64_t inputs, Rectangle rectangle, int64_t offset,
                   const LinearOptions& options) {
  const Init init = options.init.value_or(Init::for_inputs(inputs));
  Piece piece{
      {(layer / "weight").path(), {outputs, inputs}, init, options.stored_transposed}, rectangle, offset};
  if (options.stored_transposed) {
    std::swap(piece.tensor.shape[0], piece.tensor.shape[1]);
    std::swap(piece.rectangle.rows, piece.rectangle.columns);
  }
  return piece;
}

LogicalTensor bias_of(const Scope& layer, int64_t outputs, int64_t inputs, const LinearOptions& options) {
  return {(layer / "bias").path(), {outputs}, options.init ? Init() : Init::for_inputs(inputs)};
}

Parameter declare_whole_bias(const Scope& layer, int64_t outputs, int64_t inputs,
                             const LinearOptions& options) {
  if (!options.bias) return {};
  return layer.blueprint().declare(ParameterSpec::replicated(bias_of(layer, outputs, inputs, options)));
}

Range share_of_features(const Scope& layer, int64_t features) {
  const Axis& ranks = layer.blueprint().options.tensor;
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
  std::vector<Placement::Segment> segments;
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
    layer.segments.push_back({features, rows.count});
    layer.features += features;
  }
  return layers;
}

// "q_proj+k_proj+v_proj"
std::string joint_name(const std::vector<StoredLayer>& layers) {
  std::string name;
  for (const StoredLayer& layer : layers) name += (name.empty() ? "" : "+") + layer.name;
  return name;
}

}  // namespace

Linear::Linear(const Scope& scope, int64_t inputs, int64_t outputs, const LinearOptions& options)
    : Module(scope),
      weight_(scope.blueprint().declare(
          {{outputs, inputs},
           {weight_piece(scope, outputs, inputs, {{0, outputs}, {0, inputs}}, 0, options)}})),
      bias_(declare_whole_bias(scope, outputs, inputs, options)) {}

Tensor Linear::forward(Tensor x) const {
  return linear(x, weight_, bias_);
}

struct ColumnLinear::Parts {
  /// There is one, unless the config treats some outputs differently from others.
  struct Product {
    LinearWeight weight;
    Parameter bias;
    Adapters adapters;
  };

  std::vector<Product> products;
};

ColumnLinear::ColumnLinear(const Scope& scope, int64_t inputs, int64_t outputs, const LinearOptions& options)
    : ColumnLinear(scope, inputs, {{"", outputs}}, options) {}

ColumnLinear::ColumnLinear(const Scope& parent, int64_t inputs, const std::vector<Output>& outputs,
                           const LinearOptions& options)
    : Module(parent / joint_name(stored_layers(parent, outputs))), parts_(std::make_shared<Parts>()) {
  const auto treatment_of = [&](const StoredLayer& layer) {
    const Scope scope = parent / layer.name;
    const Blueprint& blueprint = parent.blueprint();
    const LogicalTensor weight =
        blueprint.classified(weight_piece(scope, layer.features, inputs, {}, 0, options).tensor);
    const LogicalTensor bias = options.bias
                                   ? blueprint.classified(bias_of(scope, layer.features, inputs, options))
                                   : LogicalTensor();
    return std::tuple(weight.is_frozen, blueprint.options.tuning.quantizes(weight.name), weight.group,
                      bias.is_frozen, bias.group);
  };
  const std::vector<StoredLayer> layers = stored_layers(parent, outputs);
  for (auto layer = layers.begin(); layer != layers.end();) {
    ParameterSpec weight{.shape = {0, inputs}};
    ParameterSpec bias{.shape = {0}};
    std::vector<Placement::Segment> segments;
    std::vector<Adapters::Layer> adapted;
    for (const auto treatment = treatment_of(*layer);
         layer != layers.end() && treatment_of(*layer) == treatment; ++layer) {
      const Scope scope = parent / layer->name;
      adapted.push_back({scope, layer->features, layer->rows});
      segments.insert(segments.end(), layer->segments.begin(), layer->segments.end());
      for (const Range& rows : layer->rows) {
        weight.pieces.push_back(weight_piece(scope, layer->features, inputs, {rows, {0, inputs}},
                                             bias.shape[0] * inputs, options));
        bias.pieces.push_back(
            {bias_of(scope, layer->features, inputs, options), {rows, {0, 1}}, bias.shape[0]});
        weight.shape[0] = bias.shape[0] += rows.count;
      }
    }
    const Placement placement = weight.placement = bias.placement = Placement::sharded(0, segments);
    parts_->products.push_back({LinearWeight(parent, std::move(weight)),
                                options.bias ? parent.blueprint().declare(std::move(bias)) : Parameter(),
                                Adapters(scope(), adapted, inputs, placement)});
  }
}

Tensor ColumnLinear::forward(Tensor x) const {
  x = fan_out(x, scope().blueprint().options.tensor);
  std::vector<Tensor> parts;
  for (const auto& [weight, bias, adapters] : parts_->products)
    parts.push_back(adapters.apply(x, weight, bias));
  return parts.size() == 1 ? parts[0] : join_columns(parts);
}

struct RowLinear::Parts {
  LinearWeight weight;
  Parameter bias;
  Adapters adapters;
};

RowLinear::RowLinear(const Scope& scope, int64_t inputs, int64_t outputs, const LinearOptions& options)
    : Module(scope), parts_(std::make_shared<Parts>()) {
  const Range columns = share_of_features(scope, inputs);
  const Placement placement = Placement::sharded(1, {{inputs, columns.count}});
  parts_->weight = {scope,
                    {.shape = {outputs, columns.count},
                     .pieces = {weight_piece(scope, outputs, inputs, {{0, outputs}, columns}, 0, options)},
                     .placement = placement}};
  parts_->bias = declare_whole_bias(scope, outputs, inputs, options);
  parts_->adapters = {scope, std::vector<Adapters::Layer>{{scope, outputs, {{0, outputs}}}}, inputs,
                      placement};
}

Tensor RowLinear::forward(Tensor x) const {
  // The first rank adds the bias, free of charge in its product. The others still train their copies of it.
  const auto as_if_added = [](Backward& pass) {
    pass.add_gradient(0, pass.output_gradient());
    pass.add_gradient(1, record(ColumnSum(), {pass.output_gradient()})[0]);
  };
  const Axis& ranks = scope().blueprint().options.tensor;
  const auto& [weight, own_bias, adapters] = *parts_;
  const Tensor bias = own_bias;
  const Tensor partial = ranks.index == 0 || !bias
                             ? adapters.apply(x, weight, bias)
                             : with_gradient(adapters.apply(x, weight, {}), {bias}, as_if_added);
  return sum_partials(partial, ranks);
}

}  // namespace lockstep
