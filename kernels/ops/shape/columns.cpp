#include <algorithm>
#include <numeric>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/shape/columns.h>

namespace lockstep {

std::vector<TensorSpec> JoinColumns::infer(std::span<const TensorSpec> inputs) const {
  require(!inputs.empty() && !parts.empty(), "at least one input and one part", inputs);
  for (const TensorSpec& input : inputs) {
    require(is_floating(input.dtype) && input.dtype == inputs[0].dtype && !input.shape.empty() &&
                input.rows() == inputs[0].rows(),
            "floating-point tensors of one type with equal numbers of rows", inputs);
  }
  int64_t columns = 0;
  for (const auto& [input, first, count] : parts) {
    require(input < inputs.size() && first >= 0 && count > 0 && first + count <= inputs[input].columns(),
            fmt::format("an input {} that has {} columns from column {}", input, count, first), inputs);
    columns += count;
  }
  return {inputs[0].with_columns(columns)};
}

std::optional<ShardingRule> JoinColumns::sharding(const Signature& signature) const {
  ShardingRule rule = ShardingRule::along(signature, {});
  rule.cut = {rule.output.back()};
  for (const auto& [input, first, count] : parts) rule.cut->pieces.push_back({input, first, count});
  return rule;
}

void JoinColumns::backward(Backward& pass) const {
  for (size_t input = 0; input < pass.input_count(); ++input) {
    if (std::ranges::count(parts, input, &Part::input) != 1 ||
        std::ranges::find(parts, input, &Part::input)->count != pass.input(input).spec().columns()) {
      Op::backward(pass);
    }
  }
  int64_t first = 0;
  for (const Part& part : parts) {
    if (pass.needs_gradient(part.input)) {
      const Tensor columns = record(JoinColumns({{0, first, part.count}}), {pass.output_gradient()})[0];
      const Shape shape = pass.input(part.input).shape();
      pass.add_gradient(part.input, columns.shape() == shape ? columns : columns.part(0, shape));
    }
    first += part.count;
  }
}

std::vector<TensorSpec> SplitColumns::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 1 && is_floating(inputs[0].dtype) && std::ranges::min(widths) > 0 &&
              std::reduce(widths.begin(), widths.end()) == inputs[0].columns(),
          "a floating-point tensor that is as wide as its parts", inputs);
  std::vector<TensorSpec> parts(widths.size());
  std::ranges::transform(widths, parts.begin(), [&](int64_t width) { return inputs[0].with_columns(width); });
  return parts;
}

void SplitColumns::backward(Backward& pass) const {
  std::vector<Tensor> parts(widths.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    parts[i] = pass.output_gradient(i);
    if (!parts[i]) parts[i] = zeros(pass.output(i).graph(), pass.output(i).spec());
  }
  pass.add_gradient(0, join_columns(parts));
}

Kernel SplitColumns::from_joins(
    const Signature& signature,
    const std::function<Kernel(const JoinColumns&, const Signature&)>& make) const {
  std::vector<Kernel> joins;
  for (int64_t first = 0; const TensorSpec& part : signature.outputs) {
    joins.push_back(make(JoinColumns({{0, first, part.columns()}}), {signature.inputs, {part}, {false}}));
    first += part.columns();
  }
  return [joins](const KernelArgs& args) {
    for (size_t i = 0; i < joins.size(); ++i) joins[i]({args.inputs, args.outputs.subspan(i, 1), {}});
  };
}

Tensor join_columns(const std::vector<Tensor>& parts, Where where) {
  if (parts.empty()) fail(Category::config, "join_columns needs at least one part");
  std::vector<JoinColumns::Part> whole(parts.size());
  for (size_t input = 0; input < parts.size(); ++input)
    whole[input] = {input, 0, parts[input].spec().columns()};
  return record(JoinColumns(std::move(whole)), parts, where)[0];
}

Tensor zeros(Graph& graph, TensorSpec spec, Where where) {
  const Tensor result = Tensor::empty(graph, std::move(spec));
  fill_with_zeros(result, where);
  return result;
}

Tensor pad_columns(Tensor x, int64_t first, int64_t total, Where where) {
  std::vector<Tensor> parts{x};
  if (first > 0) parts.insert(parts.begin(), zeros(x.graph(), x.spec().with_columns(first), where));
  if (const int64_t after = total - first - x.spec().columns(); after > 0)
    parts.push_back(zeros(x.graph(), x.spec().with_columns(after), where));
  return parts.size() == 1 ? x : concat(parts, -1, where);
}

}  // namespace lockstep
