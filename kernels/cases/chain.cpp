#include <cmath>

#include <lockstep/kernels/check/table.h>
#include <lockstep/kernels/fusion/fusions.h>
#include <lockstep/kernels/ops.h>

// Element-wise ops that have been fused.
namespace lockstep::cases {
namespace {

/// (x, y, a row, an FP32 scalar) -> two results, which share a term that is not written.
Tensors record_chain(const Tensors& in) {
  const Tensor shared = in[0] * in[1] + in[2];
  const Tensors results{maximum(shared, 0.25) - in[0], sqrt(abs(shared) + 1) / in[3]};
  Graph& graph = shared.graph();
  graph = fuse_chains(std::move(graph));
  expect(graph.nodes.back().outputs.size() == results.size(), "one kernel makes both results");
  return results;
}

Results chained(const Arrays& in) {
  const DType dtype = in[0].spec.dtype;
  const auto stored = [&](double value) { return rounded({value}, dtype)[0]; };
  Results results(2);
  for (size_t i = 0; i < in[0].values.size(); ++i) {
    const double shared =
        stored(stored(in[0].values[i] * in[1].values[i]) + in[2].values[i % in[2].values.size()]);
    results[0].push_back((shared < 0.25 ? 0.25 : shared) - in[0].values[i]);
    results[1].push_back(stored(std::sqrt(stored(std::abs(shared) + 1))) / in[3].values[0]);
  }
  return results;
}

}  // namespace

void add_chain_rows(Table& table, DType t) {
  for (const Shape& shape : std::vector<Shape>{{1, 1}, {3, 7}, {4, 16}, {37, 531}}) {
    table
        .add("chain", record_chain,
             {normal(t, shape), normal(t, shape), normal(t, {shape.back()}), constant(DType::f32, {0.75})},
             chained)
        .forward_only();
  }
  table.pick_for_doctor({"chain.4x16"});
}

}  // namespace lockstep::cases
