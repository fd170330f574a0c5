#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include <lockstep/kernels/fusion/fusions.h>
#include <lockstep/kernels/ops/matmul/fp8.h>

namespace lockstep {
namespace {

/// One ToFp8, which serves all products that take these numbers.
struct Rounding {
  ValueId source;
  DType dtype;
  size_t before;  ///< The first of those products.
  bool by_rows = false;
  bool transposed = false;
  int readers = 0;
  const Node* maker = nullptr;
  std::vector<Tensor> results;
};

class Fp8Rewrite {
 public:
  explicit Fp8Rewrite(Graph& graph) : graph_(graph), nodes_(std::exchange(graph.nodes, {})) {
    for (size_t i = 0; i < nodes_.size(); ++i) look_at(i);
    for (Rounding& rounding : roundings_) take_over_maker(rounding);
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const OriginScope like(graph_, nodes_[i].origin);
      for (auto [one, end] = placed_.equal_range(i); one != end; ++one)
        record_rounding(roundings_[one->second]);
      if (operands_.contains(i)) {
        record_product(i);
      } else if (std::ranges::count(roundings_, &nodes_[i], &Rounding::maker) == 0) {
        graph_.nodes.push_back(nodes_[i]);
      }
    }
  }

 private:
  struct Uses {
    std::vector<size_t> writers;
    int readers = 0;
    std::vector<size_t> current;  ///< Roundings of what it holds now.
  };

  const Value& value(ValueId id) const { return graph_.values[id]; }

  bool all_suit(const std::vector<ValueId>& ids) const {
    return std::ranges::all_of(ids, [&](ValueId id) {
      return value(id).offset % kFp8Alignment == 0 && value(id).spec.columns() % kFp8Alignment == 0;
    });
  }

  const MatMul* as_eligible(const Node& node) const {
    const auto* product = dynamic_cast<const MatMul*>(node.op.get());
    if (product == nullptr || product->role == MatMul::Role::other || node.origin.block == kNoBlock)
      return nullptr;
    return all_suit(node.inputs) && all_suit(node.outputs) ? product : nullptr;
  }

  static bool is_transposed(const MatMul& product, size_t input) {
    return input == 0 ? product.transpose == Transpose::a : product.transpose != Transpose::b;
  }

  void look_at(size_t index) {
    const Node& node = nodes_[index];
    if (node.op->is_view()) return;
    for (const ValueId input : node.inputs) ++uses_[value(input).storage].readers;
    if (const MatMul* product = as_eligible(node)) {
      for (const size_t input : {0, 1}) {
        const bool is_gradient = input == 0 && product->role == MatMul::Role::layer_backward;
        const size_t found = rounding_for(node.inputs[input], is_gradient ? DType::e5m2 : DType::e4m3, index);
        (is_transposed(*product, input) ? roundings_[found].transposed : roundings_[found].by_rows) = true;
        ++roundings_[found].readers;
        operands_[index][input] = found;
      }
    }
    for (const ValueId output : node.outputs) {
      Uses& uses = uses_[value(output).storage];
      uses.writers.push_back(index);
      std::erase_if(uses.current,
                    [&](size_t i) { return value(roundings_[i].source).overlaps(value(output)); });
    }
  }

  // Backward rounds a weight again, or else a copy of the whole model would be alive at the turn.
  size_t rounding_for(ValueId id, DType dtype, size_t reader) {
    const Value& wanted = value(id);
    Uses& uses = uses_[wanted.storage];
    for (const size_t i : uses.current) {
      const Rounding& known = roundings_[i];
      const Value& held = value(known.source);
      const bool is_kept =
          !uses.writers.empty() || nodes_[known.before].origin.backward == nodes_[reader].origin.backward;
      if (is_kept && known.dtype == dtype && held.offset == wanted.offset &&
          held.spec.rows() == wanted.spec.rows() && held.spec.columns() == wanted.spec.columns())
        return i;
    }
    uses.current.push_back(roundings_.size());
    roundings_.push_back({id, dtype, reader});
    return uses.current.back();
  }

  void take_over_maker(Rounding& rounding) {
    const Value& source = value(rounding.source);
    const Uses& uses = uses_.at(source.storage);
    if (!source.storage.is_state && uses.writers.size() == 1 && uses.readers == rounding.readers) {
      const Node& maker = nodes_[uses.writers[0]];
      if (ToFp8::can_take_over(*maker.op) && value(maker.outputs[0]).spec == source.spec &&
          all_suit(maker.inputs)) {
        rounding.maker = &maker;
        rounding.before = uses.writers[0];
      }
    }
    placed_.emplace(rounding.before, &rounding - roundings_.data());
  }

  void record_rounding(Rounding& rounding) {
    std::vector<Tensor> inputs;
    for (const ValueId id : rounding.maker != nullptr ? rounding.maker->inputs : std::vector{rounding.source})
      inputs.emplace_back(graph_, id);
    rounding.results = record(ToFp8(rounding.dtype, rounding.by_rows, rounding.transposed,
                                    rounding.maker != nullptr ? rounding.maker->op : nullptr),
                              inputs, graph_.origin.source);
  }

  void record_product(size_t index) {
    Node node = nodes_[index];
    const auto product = dynamic_cast<const MatMul&>(*node.op);
    node.inputs.insert(node.inputs.begin(), 2, 0);
    for (const size_t input : {0, 1}) {
      const std::vector<Tensor>& results = roundings_[operands_.at(index)[input]].results;
      node.inputs[input] = (is_transposed(product, input) ? results.back() : results[1]).id();
      node.inputs[input + 2] = results[0].id();
    }
    node.op = std::make_shared<ScaledMatMul>(product.result);
    graph_.nodes.push_back(std::move(node));
  }

  Graph& graph_;
  std::vector<Node> nodes_;
  std::map<Storage, Uses> uses_;
  std::vector<Rounding> roundings_;
  std::map<size_t, std::array<size_t, 2>> operands_;  // by product
  std::multimap<size_t, size_t> placed_;              // by the node that they precede
};

}  // namespace

Graph multiply_in_fp8(Graph graph) {
  const Fp8Rewrite rewrite(graph);
  return graph;
}

}  // namespace lockstep
