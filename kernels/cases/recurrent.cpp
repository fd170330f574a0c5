#include <cmath>
#include <numeric>

#include <lockstep/kernels/check/table.h>
#include <lockstep/kernels/ops/recurrent/causal_conv.h>
#include <lockstep/kernels/ops/recurrent/scan.h>
#include <lockstep/kernels/ops/shape/columns.h>

namespace lockstep::cases {
namespace {

/// Takes a sequence's state through one token, and appends that token's result.
using TokenStep = std::function<void(const Arrays& inputs, int64_t token, double* state, Values& results)>;

TokenStep scan_step(const ScanOptions& o) {
  return [o](const Arrays& inputs, int64_t token, double* state, Values& results) {
    const double* row = &inputs[0].values[token * o.width()];
    const auto head_at = [&](int first, double length) {
      Values x(row + first, row + first + o.key_dim);
      const double factor = length / std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 1e-6));
      for (double& value : x) value *= o.is_delta ? factor : 1;
      return x;
    };
    for (int head = 0; head < o.heads; ++head) {
      const Values q = head_at(o.query(head), 1 / std::sqrt(o.key_dim));
      const Values k = head_at(o.key(head), 1);
      const double decay = std::exp(inputs[1].values[token * o.heads + head]);
      for (int j = 0; j < o.value_dim; ++j) {
        const auto element = [&](int64_t i) -> double& {
          return state[(int64_t{head} * o.key_dim + i) * o.value_dim + j];
        };
        double u = row[o.value(head) + j];
        for (int i = 0; i < o.key_dim; ++i) {
          if (element(i) != 0)
            u -= (element(i) *= decay) * (o.is_delta ? k[i] : 0);  // a fresh state takes no NaN
        }
        u *= inputs[2].values[token * o.heads + head];
        double& out = results.emplace_back();
        for (int i = 0; i < o.key_dim; ++i) out += (element(i) += k[i] * u) * q[i];
      }
    }
  };
}

void conv_step(const Arrays& inputs, int64_t token, double* state, Values& results) {
  const int64_t channels = inputs[0].spec.columns();
  for (int64_t j = 0; j < channels; ++j) {
    double value = inputs[0].values[token * channels + j];
    double sum = inputs[1].values[kConvTaps * channels + j] + inputs[1].values[j] * value;
    for (int back = 1; back < kConvTaps; ++back) {
      std::swap(value, state[(back - 1) * channels + j]);
      // What a token does not see is left out, and so cannot pass a NaN on.
      if (value != 0) sum += inputs[1].values[back * channels + j] * value;
    }
    results.push_back(sum / (1 + std::exp(-sum)));
  }
}

Reference through_documents(const TokenStep& step, int64_t state_size, bool has_positions) {
  return [=](const Arrays& inputs) -> Results {
    Values state(state_size);
    Values results;
    for (int64_t token = 0; token < inputs[0].spec.rows(); ++token) {
      const bool starts =
          token % inputs[0].spec.shape[1] == 0 || (has_positions && inputs.back().values[token] == 0);
      if (starts) std::ranges::fill(state, 0);
      step(inputs, token, state.data(), results);
    }
    return {results};
  };
}

Input gates_of(Shape shape, double least, double most) {
  return {{DType::f32, std::move(shape)},
          [=](int64_t /*index*/, Random& random) { return least + (most - least) * random.uniform(); }};
}

std::vector<Input> scan_inputs(const ScanOptions& o, DType t, int64_t rows, int64_t length,
                               double fastest_decay) {
  const Shape gates{rows, length, o.heads};
  return {normal(t, {rows, length, o.width()}, 0, o.is_delta ? 1 : 0.5), gates_of(gates, -fastest_decay, 0),
          gates_of(gates, 0, 1)};
}

void add_scan_cases(Table& table, DType t) {
  const auto row = [&](const char* name, ScanOptions o, int64_t rows, int64_t length,
                       const std::vector<int>& documents = {}, double fastest_decay = 0.1) {
    std::vector<Input> inputs = scan_inputs(o, t, rows, length, fastest_decay);
    if (!documents.empty()) inputs.push_back(document_positions(length, documents));
    // On tensor cores a result has passed through three products, each of two rounded operands.
    table
        .add(fmt::format("scan.{}", name), just(Scan(o)), inputs,
             through_documents(scan_step(o), int64_t{o.heads} * o.key_dim * o.value_dim, !documents.empty()))
        .within(t == DType::bf16 ? Tolerance().with_roundings(6, t) : Tolerance());
  };
  row("one_element", {1, 1, 1, 1, true}, 1, 1);
  row("delta", {2, 1, 8, 5, true}, 1, 70);
  row("delta_with_documents", {1, 1, 7, 8, true}, 1, 130, {1, 63, 3, 63});
  row("delta_with_wide_heads", {1, 1, 72, 80, true}, 1, 5);
  row("delta_that_forgets_at_once", {1, 1, 4, 4, true}, 2, 9, {}, 60);
  row("mamba", {4, 2, 6, 3, false}, 1, 11);
  row("mamba_with_documents", {1, 1, 8, 8, false}, 1, 131, {60, 71});
  table.pick_for_doctor({"scan.delta_with_wide"});
}

Input conv_taps(int64_t channels) {
  return normal(DType::f32, {kConvTaps + 1, channels}, 0, 0.5);
}

void add_causal_conv_cases(Table& table, DType t) {
  const auto row = [&](const char* name, const Shape& shape, const std::vector<int>& documents = {}) {
    std::vector inputs{normal(t, shape), conv_taps(shape[2])};
    if (!documents.empty()) inputs.push_back(document_positions(shape[1], documents));
    table.add(fmt::format("causal_conv.{}", name), just(CausalConv()), inputs,
              through_documents(conv_step, (kConvTaps - 1) * shape[2], !documents.empty()));
  };
  row("one_element", {1, 1, 1});
  row("short_rows", {3, 2, 37});
  row("several_runs", {2, 37, 24});
  row("documents", {2, 35, 16}, {1, 2, 14, 18, 3, 32});
  table.pick_for_doctor({"causal_conv.documents"});
}

/// `inputs` are those before the slots, the positions and the states. Slot 0 goes on, 1 is idle and 2 starts
/// anew.
template <class SomeOp>
void add_cached_case(Table& table, const std::string& name, const SomeOp& op, std::vector<Input> inputs,
                     const TensorSpec& states, const TokenStep& step) {
  for (const Values& values : {Values{0, 0, -1, 2, 2, 2, 2, 2}, Values{5, 6, 0, 0, 1, 2, 3, 4}})
    inputs.emplace_back(constant(DType::i32, values)).spec.shape = {1, 8};
  inputs.push_back(normal(DType::f32, states.shape));
  const auto recorder = [op](const Tensors& in) {
    return record_into({{}, in.back()}, Write::accumulate, op, {in.begin(), in.end() - 1});
  };
  const auto reference = [step, size = states.elements() / states.shape[0]](const Arrays& in) {
    Results results{{}, in.back().values};
    const Values& slots = in[in.size() - 3].values;
    for (int64_t token = 0; token < std::ssize(slots); ++token) {
      if (slots[token] < 0) {
        results[0].resize(results[0].size() / token * (token + 1));
        continue;
      }
      double* state = &results[1][std::llround(slots[token]) * size];
      if (in[in.size() - 2].values[token] == 0) std::fill_n(state, size, 0);
      step(in, token, state, results[0]);
    }
    return results;
  };
  table.add(name, recorder, inputs, reference).forward_only();
}

}  // namespace

void add_recurrent_rows(Table& table, DType t) {
  add_scan_cases(table, t);
  add_causal_conv_cases(table, t);
  table
      .add("split_columns", just(SplitColumns({8, 1, 15})), {normal(t, {2, 3, 24})},
           [](const Arrays& inputs) {
             Results parts(3);
             for (size_t i = 0; i < inputs[0].values.size(); ++i)
               parts[i % 24 < 8 ? 0 : i % 24 == 8 ? 1 : 2].push_back(inputs[0].values[i]);
             return parts;
           })
      .within(kExact)
      .differentiating({0, 2});
  table.pick_for_doctor({"split_columns"});
  if (t != DType::f32) return;
  for (const bool is_delta : {true, false}) {
    const CachedScan op({4, 2, 9, 37, is_delta}, 3);
    add_cached_case(table, is_delta ? "cached_scan.delta" : "cached_scan.mamba", op,
                    scan_inputs(op.options, t, 1, 8, 0.3), op.state_spec(), scan_step(op.options));
  }
  const CachedCausalConv op(3);
  add_cached_case(table, "cached_causal_conv", op, {normal(t, {1, 8, 150}), conv_taps(150)},
                  op.state_spec(150), conv_step);
  table.pick_for_doctor({"cached_scan.delta", "cached_causal_conv"});
}

}  // namespace lockstep::cases
