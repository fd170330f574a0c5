#include <lockstep/kernels/cases/general.h>
#include <lockstep/kernels/cases/references.h>

namespace lockstep::cases {
namespace {

/// Calls `visit` with each position in the shape, in order.
void for_each_position(const Shape& shape, const std::function<void(Shape)>& visit) {
  Shape position(shape.size());
  for (int64_t left = element_count(shape); left > 0; --left) {
    visit(position);
    for (size_t axis = shape.size(); axis-- > 0 && ++position[axis] == shape[axis];) position[axis] = 0;
  }
}

/// An axis of size 1 broadcasts, and positions along axes that x lacks are ignored.
double element_at(const Array& x, const Shape& position) {
  int64_t index = 0;
  auto place = position.end() - std::ssize(x.spec.shape);
  for (const int64_t size : x.spec.shape) index = index * size + *place++ % size;
  return x.values[index];
}

Reference made_of(const Shape& shape, const std::function<double(const Arrays&, Shape position)>& element) {
  return [=](const Arrays& inputs) {
    Values y;
    for_each_position(shape, [&](Shape position) { y.push_back(element(inputs, std::move(position))); });
    return Results{y};
  };
}

void add_moving_cases(Table& table, DType t) {
  const auto row = [&](const std::string& name, const OneResult& call, const std::vector<Shape>& shapes,
                       const Reference& reference) {
    std::vector<Input> inputs;
    inputs.reserve(shapes.size());
    for (const Shape& shape : shapes) {
      inputs.push_back(t == DType::i32 ? tokens(shape, -(1 << 29), 1 << 29) : normal(t, shape));
    }
    OpCase& added = table.add(name, giving(call), inputs, reference).within(kExact);
    if (t == DType::i32 || element_count(shapes[0]) > 5000) added.forward_only();
  };

  const auto permuted = [&](const Shape& shape, const std::vector<int>& order) {
    Shape result(shape.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) result[axis] = shape[order[axis]];
    row(
        "permute.to_" + sizes_label(result) + "_from", [=](const Tensors& x) { return permute(x[0], order); },
        {shape}, made_of(result, [=](const Arrays& x, const Shape& position) {
          Shape source(position.size());
          for (size_t axis = 0; axis < source.size(); ++axis) source[order[axis]] = position[axis];
          return element_at(x[0], source);
        }));
  };
  permuted({}, {});
  permuted({1, 5, 3}, {1, 0, 2});
  permuted({5, 3}, {1, 0});
  permuted({33, 40}, {1, 0});
  permuted({2, 3, 5, 16}, {0, 2, 1, 3});
  permuted({2, 9, 3, 10}, {3, 0, 2, 1});
  permuted({2, 3, 2, 1, 2, 3, 2, 2}, {7, 5, 3, 1, 6, 4, 2, 0});
  permuted({2, 130, 67}, {0, 2, 1});
  row(
      "transpose", [](const Tensors& x) { return transpose(x[0], -1, 0); }, {{2, 3, 4}},
      made_of({4, 3, 2},
              [](const Arrays& x, const Shape& at) { return element_at(x[0], {at[2], at[1], at[0]}); }));
  row(
      "reshape", [](const Tensors& x) { return transpose(reshape(x[0], {-1, 2}), 0, 1); }, {{2, 3, 4}},
      made_of({2, 12}, [](const Arrays& x, const Shape& at) { return x[0].values[2 * at[1] + at[0]]; }));

  const auto sliced = [&](const Shape& shape, int axis, int64_t first, int64_t count) {
    Shape result = shape;
    result[axis] = count;
    row(
        fmt::format("slice.axis_{}_at_{}", axis, first),
        [=](const Tensors& x) { return slice(x[0], axis, first, count); }, {shape},
        made_of(result, [=](const Arrays& x, Shape position) {
          position[axis] += first;
          return element_at(x[0], position);
        }));
  };
  sliced({5, 7}, 0, 1, 3);
  sliced({5, 7}, 1, 0, 7);
  sliced({5, 7}, 1, 6, 1);
  sliced({3, 32}, 1, 8, 16);
  sliced({3, 20}, 1, 0, 8);
  sliced({3, 5, 7}, 1, 2, 2);
  sliced({70, 300}, 1, 3, 290);

  const auto joined = [&](const Shape& shape, int axis, const Shape& counts) {
    std::vector<Shape> parts(counts.size(), shape);
    for (size_t i = 0; i < parts.size(); ++i) parts[i][axis] = counts[i];
    row(
        fmt::format("concat.axis_{}", axis),
        [=](const Tensors& x) { return concat(x, axis - static_cast<int>(shape.size())); }, parts,
        made_of(shape, [=](const Arrays& x, Shape position) {
          size_t part = 0;
          while (position[axis] >= counts[part]) position[axis] -= counts[part++];
          return element_at(x[part], position);
        }));
  };
  joined({3, 5}, 1, {5});
  joined({6, 5}, 0, {1, 3, 2});
  joined({7, 3}, 1, {1, 1, 1});
  joined({3, 24}, 1, {8, 16});
  joined({2, 7, 3}, 1, {4, 3});

  const std::pair<Shape, Shape> broadcasts[] = {
      {{}, {3, 5}}, {{5}, {1, 5}}, {{16}, {3, 16}}, {{3, 1}, {2, 3, 7}}, {{2, 1, 3}, {2, 4, 3}}};
  for (const auto& [from, to] : broadcasts) {
    row(
        "broadcast_to." + sizes_label(to) + "_from",
        [shape = to](const Tensors& x) { return broadcast_to(x[0], shape); }, {from},
        made_of(to, [](const Arrays& x, const Shape& position) { return element_at(x[0], position); }));
  }
}

void add_rearrange_cases(Table& table, DType t) {
  // Bits are moved, so FP16 would only repeat BF16.
  add_moving_cases(table, t == DType::f16 ? DType::i32 : t);
}

void add_batched_product_cases(Table& table, DType t) {
  const auto row = [&](const Shape& a, const Shape& b, const Shape& result) {
    const auto inner_product = [](const Arrays& x, Shape in_a) {
      Shape in_b = in_a;
      double total = 0;
      for (int64_t k = 0; k < x[0].spec.columns(); ++k) {
        in_a.back() = in_b[in_b.size() - 2] = k;
        total += element_at(x[0], in_a) * element_at(x[1], in_b);
      }
      return total;
    };
    table.add("matmul.by_" + sizes_label(b) + "_of",
              giving([](const Tensors& x) { return matmul(x[0], x[1]); }), {normal(t, a), normal(t, b)},
              made_of(result, inner_product));
    return &table.cases.back();
  };
  row({2, 3, 4}, {4, 5}, {2, 3, 5});
  row({1, 1, 1}, {1, 1, 1}, {1, 1, 1});
  row({3, 5, 7}, {3, 7, 2}, {3, 5, 2});
  row({3, 4}, {2, 4, 5}, {2, 3, 5});
  row({2, 1, 3, 4}, {3, 4, 2}, {2, 3, 3, 2});
  if (t == DType::f16) return;
  // Threads take whole matrices, then share each one.
  row({13, 8, 16}, {13, 16, 16}, {13, 8, 16})->forward_only();
  if (t == DType::f32) row({2, 64, 130}, {2, 130, 64}, {2, 64, 64})->forward_only();
}

using Parts = std::vector<JoinColumns::Part>;

// Each input's first `width` columns, then each one's next `width`, and so on.
Parts interleaved(size_t inputs, size_t count, int64_t width) {
  Parts parts;
  for (size_t i = 0; i < count; ++i)
    parts.push_back({i % inputs, static_cast<int64_t>(i / inputs) * width, width});
  return parts;
}

void add_join_cases(Table& table, DType t) {
  const auto row = [&](const std::string& name, const Parts& parts, const std::vector<Shape>& shapes) {
    std::vector<Input> inputs;
    inputs.reserve(shapes.size());
    for (const Shape& shape : shapes) inputs.push_back(normal(t, shape));
    const JoinColumns op(parts);
    table.add("join_columns." + name, just(op), inputs, reference::join_columns(op))
        .within(kExact)
        .forward_only();
  };
  row("one_element", {{0, 0, 1}}, {{1}});
  row("whole_packs", {{1, 8, 16}, {0, 0, 8}, {1, 0, 24}}, {{2, 3, 16}, {6, 24}});
  row("unused_input", {{1, 8, 8}}, {{3, 5}, {3, 16}});
  // Each of these has one reason not to move whole packs.
  row("odd_first", {{0, 0, 8}, {1, 3, 8}}, {{5, 16}, {5, 16}});
  row("odd_count", {{0, 0, 7}, {1, 8, 9}}, {{5, 16}, {5, 24}});
  row("odd_input", {{0, 0, 8}, {1, 8, 8}}, {{5, 16}, {5, 17}});

  row("wide_and_narrow", {{0, 8, 2048}, {1, 0, 8}, {0, 0, 8}}, {{19, 2056}, {19, 8}});
  row("many_inputs", interleaved(17, 33, 8), std::vector<Shape>(17, {2, 16}));
  // As many parts as one CUDA launch takes, and more.
  row("64_parts", interleaved(2, 64, 8), {{3, 256}, {3, 256}});
  row("131_parts", interleaved(3, 131, 3), {{4, 132}, {4, 132}, {4, 132}});

  // Whole inputs have gradients.
  table
      .add(
          "join_columns.whole", [](const Tensors& parts) { return Tensors{join_columns(parts)}; },
          {normal(t, {2, 3, 8}), normal(t, {2, 3, 5}), normal(t, {6, 16})},
          reference::join_columns(JoinColumns({{0, 0, 8}, {1, 0, 5}, {2, 0, 16}})))
      .within(kExact);
  const JoinColumns swap({{1, 0, 16}, {0, 0, 8}});
  table
      .add("join_columns.swapped", just(swap), {normal(t, {3, 8}), normal(t, {3, 16})},
           reference::join_columns(swap))
      .within(kExact);
}

}  // namespace

void add_rearrange_rows(Table& table, DType t) {
  add_rearrange_cases(table, t);
  add_batched_product_cases(table, t);
  add_join_cases(table, t);
  table.pick_for_doctor({"permute.to_2x67x130", "matmul.by_3x7x2", "join_columns.whole_packs"});
}

}  // namespace lockstep::cases
