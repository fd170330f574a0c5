#include "../references.h"

namespace lockstep::test {
namespace {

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

const CaseFile kJoin(add_join_cases);

}  // namespace
}  // namespace lockstep::test
