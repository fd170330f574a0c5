#include <algorithm>
#include <numeric>

#include <lockstep/kernels/ops/reduction/reduction.h>
#include <lockstep/kernels/ops/shape/rearrange.h>

namespace lockstep {
namespace {

Walk dense_walk(int64_t count) {
  return {{count}, {1}};
}

/// The places `first` to `first + count - 1` along one axis of a tensor.
struct AxisRange {
  AxisRange(const Shape& shape, size_t axis, int64_t first, int64_t count) {
    const int64_t inner = strides_of(shape)[axis];
    const int64_t outer = element_count(shape) / (shape[axis] * inner);
    elements = outer * count * inner;
    start = first * inner;
    walk = Walk({outer, count * inner}, {shape[axis] * inner, 1});
  }

  CopiedPiece as_source() const { return {elements, start, walk, 0, dense_walk(elements)}; }
  CopiedPiece as_target() const { return {elements, 0, dense_walk(elements), start, walk}; }

  int64_t elements;
  int64_t start;
  Walk walk;
};

/// A whole result, read in its own order.
CopiedPiece gathering(const Shape& result, const Walk& from) {
  const int64_t count = element_count(result);
  return {count, 0, from, 0, dense_walk(count)};
}

Tensor record_rearrange(const Rearrange& op, const std::vector<Tensor>& inputs, Where where) {
  const Tensor view = op.is_view() ? inputs[0].part(op.pieces[0].from_first, op.shape) : Tensor();
  return record_into({view}, Write::replace, op, inputs, where)[0];
}

ShardingRule keeping_axes(const std::vector<Tensor>& inputs, const Shape& result) {
  Signature signature{.outputs = {{.shape = result}}};
  for (const Tensor& input : inputs) signature.inputs.push_back(input.spec());
  return ShardingRule::elementwise(signature);
}

/// The gradient of a slice: dy at its place in a tensor of zeros.
Tensor surround_with_zeros(Tensor dy, const Shape& shape, size_t axis, int64_t first) {
  const int64_t end = first + dy.shape()[axis];
  std::vector<CopiedPiece> pieces{AxisRange(shape, axis, first, end - first).as_target()};
  if (first > 0) pieces.push_back(AxisRange(shape, axis, 0, first).as_target());
  if (end < shape[axis]) pieces.push_back(AxisRange(shape, axis, end, shape[axis] - end).as_target());
  return record_rearrange(Rearrange("slice", shape, pieces, {}), {dy}, Where::current());
}

void refuse_too_many_axes(Tensor x, const Shape& shape, std::string_view op, Where where) {
  if (shape.size() <= kMostAxes) return;
  refuse_call(x.graph(), op, fmt::format("{} has more than {} axes", to_string(shape), kMostAxes), where);
}

bool has_positive_sizes(const Shape& shape) {
  return std::ranges::all_of(shape, [](int64_t size) { return size > 0; });
}

}  // namespace

std::optional<Transposition> Transposition::of(const CopiedPiece& piece) {
  constexpr int64_t kNarrowest = 8;
  const Walk& walk = piece.from;
  const auto down = std::find(walk.strides, walk.strides + walk.axes, 1) - walk.strides;
  if (piece.to.axes > 1 || piece.to.step() != 1 || walk.step() <= 1 || down == walk.axes) return std::nullopt;
  const int64_t rows = walk.sizes[down];
  const int64_t columns = walk.run();
  if (std::min(rows, columns) < kNarrowest) return std::nullopt;

  Shape sizes(walk.sizes, walk.sizes + walk.axes);
  Shape from_strides(walk.strides, walk.strides + walk.axes);
  std::ranges::reverse(sizes);
  std::ranges::reverse(from_strides);
  const Shape to_strides = strides_of(sizes);
  const auto row_axis = static_cast<size_t>(walk.axes - 1 - down);
  sizes[row_axis] = sizes.back() = 1;
  return Transposition{.matrices = element_count(sizes),
                       .rows = rows,
                       .columns = columns,
                       .tiles_down = ceil_div(rows, kTile),
                       .tiles_across = ceil_div(columns, kTile),
                       .from_stride = walk.step(),
                       .to_stride = to_strides[row_axis],
                       .from = Walk(sizes, from_strides),
                       .to = Walk(sizes, to_strides)};
}

std::vector<TensorSpec> Rearrange::infer(std::span<const TensorSpec> inputs) const {
  require(std::ranges::count(inputs, inputs[0].dtype, &TensorSpec::dtype) == std::ssize(inputs),
          "tensors of one type", inputs);
  return {{inputs[0].dtype, shape}};
}

bool Rearrange::is_view() const {
  return pieces.size() == 1 && pieces[0].from.axes == 1 && pieces[0].from.step() == 1;
}

Tensor reshape(Tensor x, Shape shape, Where where) {
  const Shape asked = shape;
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    if (has_positive_sizes(shape)) *open = x.spec().elements() / element_count(shape);
  }
  if (!has_positive_sizes(shape) || element_count(shape) != x.spec().elements()) {
    refuse_call(x.graph(), "reshape",
                fmt::format("the {} elements of {} do not make the shape {}", x.spec().elements(),
                            to_string(x.spec()), to_string(asked)),
                where);
  }
  if (shape == x.shape()) return x;
  const auto rule = [](Backward& pass) {
    pass.add_gradient(0, reshape(pass.output_gradient(), pass.input(0).shape()));
  };
  const CopiedPiece all = gathering(shape, dense_walk(element_count(shape)));
  return record_rearrange(Rearrange("reshape", shape, {all}, rule, ShardingRule::view()), {x}, where);
}

Tensor permute(Tensor x, const std::vector<int>& order, Where where) {
  refuse_too_many_axes(x, x.shape(), "permute", where);
  const Shape own_strides = strides_of(x.shape());
  std::vector<int> inverse(x.shape().size(), -1);
  Shape shape(order.size());
  Shape strides(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) {
    const size_t source = axis_index(x, order[axis], "permute", where);
    inverse[source] = static_cast<int>(axis);
    shape[axis] = x.shape()[source];
    strides[axis] = own_strides[source];
  }
  if (order.size() != inverse.size() || std::ranges::count(inverse, -1) > 0) {
    refuse_call(x.graph(), "permute",
                fmt::format("{} does not name each axis of {} once",
                            to_string(Shape(order.begin(), order.end())), to_string(x.spec())),
                where);
  }
  const auto rule = [inverse](Backward& pass) {
    pass.add_gradient(0, permute(pass.output_gradient(), inverse));
  };
  ShardingRule sharding = keeping_axes({x}, shape);
  sharding.inputs[0] = inverse;
  return record_rearrange(
      Rearrange("permute", shape, {gathering(shape, Walk(shape, strides))}, rule, sharding), {x}, where);
}

Tensor transpose(Tensor x, int a, int b, Where where) {
  std::vector<int> order(x.shape().size());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[axis_index(x, a, "transpose", where)], order[axis_index(x, b, "transpose", where)]);
  return permute(x, order, where);
}

Tensor slice(Tensor x, int axis, int64_t first, int64_t count, Where where) {
  const size_t index = axis_index(x, axis, "slice", where);
  if (first < 0 || count < 1 || count > x.shape()[index] - first) {
    refuse_call(x.graph(), "slice",
                fmt::format("axis {} of {} does not have {} places from {} on", axis, to_string(x.spec()),
                            count, first),
                where);
  }
  Shape shape = x.shape();
  shape[index] = count;
  const auto rule = [=](Backward& pass) {
    pass.add_gradient(0, surround_with_zeros(pass.output_gradient(), pass.input(0).shape(), index, first));
  };
  const CopiedPiece range = AxisRange(x.shape(), index, first, count).as_source();
  ShardingRule sharding = keeping_axes({x}, shape);
  if (shape != x.shape()) sharding.cut = {static_cast<int>(index), {{0, first, count}}};
  return record_rearrange(Rearrange("slice", shape, {range}, rule, sharding), {x}, where);
}

Tensor concat(const std::vector<Tensor>& parts, int axis, Where where) {
  if (parts.empty()) {
    fail(Category::config, "concat takes at least one tensor, at {}:{}", where.file_name(), where.line());
  }
  const size_t index = axis_index(parts[0], axis, "concat", where);
  Shape shape = parts[0].shape();
  shape[index] = 0;
  for (const Tensor& part : parts) {
    Shape others = part.shape();
    if (others.size() == shape.size()) others[index] = shape[index];
    if (others != shape) {
      refuse_call(part.graph(), "concat",
                  fmt::format("{} and {} may differ only along axis {}", to_string(parts[0].spec()),
                              to_string(part.spec()), axis),
                  where);
    }
    shape[index] += part.shape()[index];
  }

  std::vector<CopiedPiece> pieces;
  pieces.reserve(parts.size());
  for (int64_t first = 0; const Tensor& part : parts) {
    pieces.push_back(AxisRange(shape, index, first, part.size(axis)).as_target());
    first += part.size(axis);
  }
  const auto rule = [axis](Backward& pass) {
    int64_t first = 0;
    for (size_t input = 0; input < pass.input_count(); ++input) {
      const int64_t count = pass.input(input).size(axis);
      if (pass.needs_gradient(input))
        pass.add_gradient(input, slice(pass.output_gradient(), axis, first, count));
      first += count;
    }
  };
  ShardingRule sharding = keeping_axes(parts, shape);
  if (parts.size() > 1) {
    sharding.cut = {static_cast<int>(index)};
    for (size_t i = 0; i < parts.size(); ++i) sharding.cut->pieces.push_back({i, 0, parts[i].size(axis)});
  }
  return record_rearrange(Rearrange("concat", shape, pieces, rule, sharding), parts, where);
}

Tensor broadcast_to(Tensor x, const Shape& shape, Where where) {
  if (!has_positive_sizes(shape) || common_shape(x.shape(), shape) != shape) {
    refuse_call(x.graph(), "broadcast_to",
                fmt::format("{} does not broadcast to {}", to_string(x.spec()), to_string(shape)), where);
  }
  if (shape == x.shape()) return x;
  refuse_too_many_axes(x, shape, "broadcast_to", where);
  const auto rule = [](Backward& pass) {
    pass.add_gradient(0, sum_to(pass.output_gradient(), {pass.gradient_dtype(0), pass.input(0).shape()}));
  };
  const CopiedPiece all = gathering(shape, Walk::broadcasting(x.shape(), shape));
  return record_rearrange(Rearrange("broadcast_to", shape, {all}, rule, keeping_axes({x}, shape)), {x},
                          where);
}

}  // namespace lockstep
