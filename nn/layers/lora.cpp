#include <lockstep/kernels/ops/elementwise/arithmetic.h>
#include <lockstep/kernels/ops/matmul/matmul.h>
#include <lockstep/kernels/ops/reduction/reduction.h>
#include <lockstep/nn/layers/lora.h>
#include <lockstep/nn/recording.h>

namespace lockstep {
namespace {

/// One stack's tensors in a forward pass.
struct LoraTerm {
  Tensor down, up;
  Tensor scales;  ///< [outputs, adapters, 1]: the scale where an output is the adapter's, and otherwise 0.
  Tensor blocks;  ///< B, scaled and block-diagonal.
  Tensor narrow;  ///< x·Aᵀ
};

// Adds a·b to `sum`, or starts it if that is absent.
Tensor add_product(Tensor sum, Transpose transpose, Tensor a, Tensor b, Tensor bias = {}) {
  return record_into({sum}, Write::accumulate, MatMul(transpose, a.dtype()), {a, b, bias})[0];
}

// The same for the frozen matrix.
Tensor add_layers_product(Tensor sum, MatMul::Role role, Tensor a, Tensor matrix) {
  const Transpose transpose = role == MatMul::Role::layer_forward ? Transpose::b : Transpose::none;
  return record_into({sum}, Write::accumulate, MatMul(transpose, a.dtype(), role), {a, matrix})[0];
}

/// The gradient of Adapters::apply. Its inputs are x, what the adapters take of x, the weight, each stack's A
/// and B, and the bias if there is one.
struct LoraGradient {
  static constexpr size_t kInput = 1, kAdapterInput = 2, kWeight = 3, kFirstStack = 4;

  void operator()(Backward& pass) const {
    const Tensor dy = pass.output_gradient();
    std::vector<Tensor> narrow_gradients;
    Tensor dx;
    for (const LoraTerm& term : terms) {
      const ModuleScope inside(dy.graph(), path);
      narrow_gradients.push_back(add_product({}, Transpose::none, dy, term.blocks));
      if (pass.needs_gradient(kInput))
        dx = add_product(dx, Transpose::none, narrow_gradients.back(), term.down);
    }
    // The activation's gradient comes first, so that its all-reduce can run beside the weights' products.
    if (pass.needs_gradient(kInput)) {
      if (has_dropout) pass.add_gradient(kAdapterInput, std::exchange(dx, {}));
      pass.add_gradient(kInput,
                        add_layers_product(dx, MatMul::Role::layer_backward, dy, pass.input(kWeight)));
    }

    const auto outer_product = [](Tensor a, Tensor b) {
      return record(MatMul(Transpose::a, DType::f32), {a, b})[0];
    };
    if (pass.needs_gradient(kWeight)) pass.add_gradient(kWeight, outer_product(dy, pass.input(kInput)));
    const size_t bias = kFirstStack + 2 * terms.size();
    if (bias < pass.input_count() && pass.needs_gradient(bias))
      pass.add_gradient(bias, record(ColumnSum(), {dy})[0]);
    for (size_t i = 0; i < terms.size(); ++i) {
      const ModuleScope inside(dy.graph(), path);
      const LoraTerm& term = terms[i];
      const size_t down = kFirstStack + 2 * i;
      if (pass.needs_gradient(down))
        pass.add_gradient(down, outer_product(narrow_gradients[i], pass.input(kAdapterInput)));
      if (!pass.needs_gradient(down + 1)) continue;
      const auto [outputs, rank] = std::pair(term.up.size(0), term.up.size(1));
      const Tensor blocks = reshape(outer_product(dy, term.narrow), {outputs, -1, rank}) * term.scales;
      pass.add_gradient(down + 1, reshape(sum_to(blocks, {DType::f32, {outputs, 1, rank}}), term.up.shape()));
    }
  }

  std::string path;
  std::vector<LoraTerm> terms;
  bool has_dropout;
};

}  // namespace

Adapters::Adapters(const Scope& product, std::span<const Layer> layers, int64_t inputs,
                   const Placement& placement)
    : scope_(product / "lora") {
  Blueprint& blueprint = product.blueprint();
  const Tuning& tuning = blueprint.options.tuning;
  if (!tuning.lora) return;
  const int64_t rank = tuning.lora->rank;
  const bool is_row_layer = placement.axis == 1;
  const Range own_inputs = is_row_layer ? blueprint.options.tensor.share(inputs) : Range{0, inputs};

  struct Specs {
    ParameterSpec down, up;
    std::vector<Range> outputs;
  };
  std::map<std::tuple<bool, int, bool, int>, Specs> by_treatment;
  int64_t outputs = 0;
  for (const Layer& layer : layers) {
    const int64_t first_output = outputs;
    for (const Range& rows : layer.rows) outputs += rows.count;
    if (!tuning.adapts(layer.scope.path())) continue;
    const LogicalTensor down = blueprint.classified(
        {layer.scope.path() + std::string(kLoraDown), {rank, inputs}, lora_down_init(inputs)});
    const LogicalTensor up =
        blueprint.classified({layer.scope.path() + std::string(kLoraUp), {layer.outputs, rank}});
    Specs& specs = by_treatment[{down.is_frozen, down.group, up.is_frozen, up.group}];
    specs.down.pieces.push_back(
        {down, {{0, rank}, own_inputs}, std::ssize(specs.outputs) * rank * own_inputs.count});
    specs.outputs.push_back({first_output, outputs - first_output});
    for (int64_t row = first_output; const Range& rows : layer.rows) {
      specs.up.pieces.push_back({up, {rows, {0, rank}}, row * rank});
      row += rows.count;
    }
  }
  for (const auto& [treatment, specs] : by_treatment) {
    const Shape down_shape{std::ssize(specs.outputs) * rank, own_inputs.count};
    stacks_.push_back(
        {blueprint.declare({down_shape, specs.down.pieces, is_row_layer ? placement : Placement()}),
         blueprint.declare({{outputs, rank}, specs.up.pieces, is_row_layer ? Placement() : placement}),
         specs.outputs});
  }
  // Only a dropout that is used takes a site, since the sites' numbers decide all masks.
  if (!stacks_.empty() && tuning.lora->dropout > 0)
    dropout_.emplace(*scope_, tuning.lora->dropout, is_row_layer ? inputs : 0);
}

Tensor Adapters::block_scales(size_t stack, int64_t outputs) const {
  const std::vector<Range>& blocks = stacks_[stack].outputs;
  const float scale = scope_->blueprint().options.tuning.lora->scale();
  std::string name = "LoRA's scales";  // so layers of one shape share them
  for (const Range& block : blocks) name += fmt::format(" {}+{}", block.first, block.count);
  const TensorSpec spec{DType::f32, {outputs, std::ssize(blocks), 1}};
  return Recording::of(*scope_).constant(name, spec, [blocks, scale, spec](void* elements) {
    const std::span scales(static_cast<float*>(elements), spec.elements());
    std::ranges::fill(scales, 0.0F);
    for (size_t adapter = 0; adapter < blocks.size(); ++adapter) {
      for (int64_t output = blocks[adapter].first; output < blocks[adapter].end(); ++output)
        scales[output * blocks.size() + adapter] = scale;
    }
  });
}

Tensor Adapters::apply(Tensor x, const LinearWeight& weight, Tensor bias) const {
  if (stacks_.empty() || !Recording::of(*scope_).uses_adapters) return weight.apply(x, bias);
  const Tensor dropped = dropout_ ? (*dropout_)(x) : x;
  LoraGradient rule{scope_->path(), {}, dropped.id() != x.id()};
  Tensor y;
  for (size_t i = 0; i < stacks_.size(); ++i) {
    const ModuleScope inside(x.graph(), rule.path);
    LoraTerm& term = rule.terms.emplace_back(LoraTerm{stacks_[i].down, stacks_[i].up});
    const int64_t outputs = term.up.size(0);
    term.narrow = linear(dropped, term.down);
    term.scales = block_scales(i, outputs);
    const auto by_output = [](const Signature& signature) { return ShardingRule::along(signature, {1}); };
    term.blocks = record_manually("lora", {term.up}, by_output, [&] {
      const Tensor up = reshape(term.up, {outputs, 1, -1});
      return reshape(elementwise(Formula::multiply, {up, term.scales}, x.dtype()), {outputs, -1});
    });
    y = add_product(y, Transpose::b, term.narrow, term.blocks, i == 0 ? bias : Tensor());
  }
  const Tensor matrix = weight.matrix(x.dtype());
  add_layers_product(y, MatMul::Role::layer_forward, x, matrix);

  std::vector inputs{x, dropped, matrix};
  for (const LoraTerm& term : rule.terms) inputs.insert(inputs.end(), {term.down, term.up});
  inputs.push_back(bias);
  return with_gradient(y, inputs, rule);
}

}  // namespace lockstep
