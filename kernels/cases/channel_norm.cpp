#include <algorithm>
#include <cmath>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/passes/simplify.h>
#include <lockstep/kernels/check/table.h>
#include <lockstep/kernels/fusion/fusions.h>
#include <lockstep/kernels/image_ops.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/norm/channel_norm.h>

// Batch norm and group norm.
namespace lockstep::cases {
namespace {

constexpr float kChannelEpsilon = 1e-3F;

/// The mean and the biased variance of each bin of x's elements. Those in bin -1 count in none.
struct BinStatistics {
  BinStatistics(const Values& x, int64_t bins, const std::function<int64_t(int64_t)>& bin_of)
      : count(bins), mean(bins), variance(bins) {
    std::vector<int64_t> bin(x.size());
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      bin[i] = bin_of(i);
      if (bin[i] >= 0) ++count[bin[i]];
    }
    for (size_t i = 0; i < x.size(); ++i) {
      if (bin[i] >= 0) mean[bin[i]] += x[i] / count[bin[i]];
    }
    for (size_t i = 0; i < x.size(); ++i) {
      if (bin[i] >= 0) variance[bin[i]] += (x[i] - mean[bin[i]]) * (x[i] - mean[bin[i]]) / count[bin[i]];
    }
  }

  Values count, mean, variance;
};

/// The inputs start with x, the gain and the bias.
Values normalised_bins(const Arrays& inputs, const Values& mean, const Values& variance,
                       const std::function<int64_t(int64_t)>& bin_of) {
  Values y = inputs[0].values;
  const int64_t channels = inputs[0].spec.columns();
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    const int64_t bin = bin_of(i);
    const double n = bin < 0 ? 0 : (y[i] - mean[bin]) / std::sqrt(variance[bin] + kChannelEpsilon);
    y[i] = bin < 0 ? 0 : n * inputs[1].values[i % channels] + inputs[2].values[i % channels];
  }
  return y;
}

/// (x, gain, bias, present) -> (y, mean, variance, count).
Results batch_normalised(const Arrays& inputs) {
  const int64_t channels = inputs[0].spec.columns();
  const int64_t sample_size = inputs[0].spec.elements() / inputs[0].spec.shape[0];
  const auto bin_of = [&](int64_t i) { return inputs[3].values[i / sample_size] != 0 ? i % channels : -1; };
  const BinStatistics of(inputs[0].values, channels, bin_of);
  return {normalised_bins(inputs, of.mean, of.variance, bin_of), of.mean, of.variance, {of.count[0]}};
}

Reference group_normalised(int64_t groups) {
  return [=](const Arrays& inputs) -> Results {
    const int64_t channels = inputs[0].spec.columns();
    const int64_t sample_size = inputs[0].spec.elements() / inputs[0].spec.shape[0];
    const auto bin_of = [&](int64_t i) {
      return i / sample_size * groups + i % channels / (channels / groups);
    };
    const BinStatistics of(inputs[0].values, inputs[0].spec.shape[0] * groups, bin_of);
    return {normalised_bins(inputs, of.mean, of.variance, bin_of)};
  };
}

Shape with_ranks(int64_t ranks, Shape shape) {
  shape.insert(shape.begin(), ranks);
  return shape;
}

Tensors record_batch_norm(const Tensors& in) {
  const auto alone = [](Tensor own) { return own.part(0, with_ranks(1, own.shape())); };
  const auto [y, mean, variance, count] = batch_norm(in[0], in[1], in[2], in[3], kChannelEpsilon, alone);
  return {y, mean, variance, count};
}

/// Several ranks' calls in one graph. Each fills its slot of one stack when its turn comes. After the last
/// turn, `settle` moves the nodes that depend on the stack behind all others.
class SharedGather {
 public:
  explicit SharedGather(int64_t ranks) : ranks_(ranks) {}

  Tensor operator()(int64_t rank, Tensor own) {
    Graph& graph = own.graph();
    if (arrived_ == 0) {
      stack_ = Tensor::empty(graph, {DType::f32, with_ranks(ranks_, own.shape())});
      first_reader_ = graph.nodes.size();
    }
    copy_into(stack_.part(rank * own.spec().elements(), own.shape()), own);
    if (++arrived_ == ranks_) settle(graph);
    return stack_;
  }

 private:
  void settle(Graph& graph) {
    arrived_ = 0;
    std::vector<Storage> late{graph.values[stack_.id()].storage};
    std::vector<Node> early, waiting;
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
      const Node& node = graph.nodes[i];
      const bool waits = i >= first_reader_ && std::ranges::any_of(node.inputs, [&](ValueId input) {
                           return std::ranges::count(late, graph.values[input].storage) > 0;
                         });
      (waits ? waiting : early).push_back(node);
      if (!waits) continue;
      for (const ValueId output : node.outputs) late.push_back(graph.values[output].storage);
    }
    early.insert(early.end(), waiting.begin(), waiting.end());
    graph.nodes = std::move(early);
  }

  int64_t ranks_;
  int64_t arrived_ = 0;
  size_t first_reader_ = 0;
  Tensor stack_;
};

/// (gain, bias, then each rank's x and present) -> each rank's y, then the last one's statistics.
Tensors record_on_ranks(const Tensors& in) {
  const int64_t ranks = std::ssize(in) / 2 - 1;
  const auto shared = std::make_shared<SharedGather>(ranks);
  Tensors results;
  BatchNormResult last;
  for (int64_t rank = 0; rank < ranks; ++rank) {
    last = batch_norm(in[2 + 2 * rank], in[0], in[1], in[3 + 2 * rank], kChannelEpsilon,
                      [=](Tensor own) { return (*shared)(rank, own); });
    results.push_back(last.y);
  }
  results.insert(results.end(), {last.mean, last.variance, last.count});
  return results;
}

/// The same, from one batch of all the ranks' samples.
Results normalised_as_one_batch(const Arrays& inputs) {
  Arrays whole{inputs[2], inputs[0], inputs[1], inputs[3]};
  for (size_t i = 4; i < inputs.size(); i += 2) {
    whole[0].spec.shape[0] += inputs[i].spec.shape[0];
    whole[0].values.insert(whole[0].values.end(), inputs[i].values.begin(), inputs[i].values.end());
    whole[3].values.insert(whole[3].values.end(), inputs[i + 1].values.begin(), inputs[i + 1].values.end());
  }
  const Results all = batch_normalised(whole);
  Results results;
  auto y = all[0].begin();
  for (size_t i = 2; i < inputs.size(); y += std::ssize(inputs[i].values), i += 2)
    results.emplace_back(y, y + std::ssize(inputs[i].values));
  results.insert(results.end(), all.begin() + 1, all.end());
  return results;
}

std::vector<Input> with_gain_and_bias(const Input& x) {
  const Shape vector{x.spec.columns()};
  return {x, normal(x.spec.dtype, vector, 1, 0.3), normal(x.spec.dtype, vector)};
}

// An FP32 mean near 1000 is good to 3e-5, and y inherits that. A variance that cancelled would be off by 0.1.
constexpr Tolerance kAroundLargeMean{.relative = 1e-4};

void add_batch_norm_cases(Table& table, DType t) {
  const auto row = [&](const char* variant, const Input& x, const Values& present = {1}) -> OpCase& {
    std::vector<Input> inputs = with_gain_and_bias(x);
    inputs.push_back(cycling(DType::f32, {x.spec.shape[0]}, present));
    inputs.back().varies = false;
    return table.add(fmt::format("batch_norm.{}", variant), record_batch_norm, inputs, batch_normalised);
  };
  row("one_element", normal(t, {1, 1}));
  row("table", normal(t, {9, 19}), {1, 1, 0, 1});
  row("images", normal(t, {3, 2, 3, 16}, 0.5, 2));
  row("many_channels", normal(t, {5, 72}));
  row("no_sample", normal(t, {2, 3, 5}), {0});
  // Three parts, of which the first has no sample and the second ends inside one.
  row("parts", normal(t, {5, 25, 25, 8}), {0, 0, 1, 1, 1});
  row("epsilon_matters", normal(t, {6, 8}, 0, 0.02));
  row("squares_overflow_fp16", normal(t, {6, 8}, 0, 1000));
  row("large_mean", normal(t, {4, 75, 8}, 1000, t == DType::bf16 ? 8 : 1)).within(kAroundLargeMean);

  Input wild_padding = normal(t, {4, 3, 8});
  wild_padding.element = [](int64_t index, Random& random) {
    return index / 24 % 2 == 0 ? random.normal() : index % 2 == 0 ? HUGE_VAL : NAN;
  };
  row("wild_padding", wild_padding, {1, 0});

  const auto on_ranks = [&](const char* variant, const std::vector<Values>& presences,
                            double mean) -> OpCase& {
    std::vector<Input> inputs = with_gain_and_bias(normal(t, {5}));
    inputs.erase(inputs.begin());
    std::vector<size_t> all_ys;
    for (const Values& present : presences) {
      all_ys.push_back(all_ys.size());
      inputs.push_back(
          normal(t, {std::ssize(present), 2, 5}, mean + 4 * static_cast<double>(all_ys.size()), 3));
      inputs.push_back(constant(DType::f32, present));
    }
    return table.add(fmt::format("batch_norm.{}", variant), record_on_ranks, inputs, normalised_as_one_batch)
        .differentiating(all_ys);
  };
  on_ranks("two_ranks", {{1, 1, 1}, {1, 0}}, 0);
  on_ranks("a_rank_without_samples", {{0, 0}, {1, 1}, {1}}, 0);
  on_ranks("all_ranks_without_samples", {{0}, {0}}, 0);
  on_ranks("two_ranks_large_mean", {{1, 1}, {1, 1}}, 1000).within(kAroundLargeMean);

  for (const Shape& shape : {Shape{3, 19}, Shape{2, 9, 9, 8}}) {
    std::vector<Input> inputs = with_gain_and_bias(normal(t, shape));
    inputs.push_back(cycling(DType::f32, {shape.back()}, {0.5, -1, 0, 2, 0.25}));
    inputs.push_back(cycling(DType::f32, {shape.back()}, {1, 0.125, 7}));
    inputs[3].varies = inputs[4].varies = false;
    table.add(
        "batch_norm_with",
        [](const Tensors& in) {
          return Tensors{batch_norm_with(in[0], in[1], in[2], in[3], in[4], kChannelEpsilon)};
        },
        inputs,
        [channels = shape.back()](const Arrays& in) {
          return Results{
              normalised_bins(in, in[3].values, in[4].values, [=](int64_t i) { return i % channels; })};
        });
  }
}

/// The ReLU of a norm's first result, plus input `residual` if there is one, through the fusion.
void add_rectified_case(Table& table, const std::string& name, const Recorder& norm,
                        std::vector<Input> inputs, const Reference& normalised, bool has_residual) {
  const size_t residual = inputs.size();
  if (has_residual) inputs.push_back(normal(inputs[0].spec.dtype, inputs[0].spec.shape));
  const auto record_fused = [=](const Tensors& in) {
    const Tensor y = norm(in)[0];
    const Tensor result = relu(has_residual ? in[residual] + y : y);
    Graph& graph = result.graph();
    graph = fuse_rectified_norms(remove_annotations(std::move(graph)));
    expect(dynamic_cast<const NormaliseChannels*>(graph.nodes.back().op.get()) != nullptr,
           "the ReLU is fused");
    return Tensors{result};
  };
  table.add(name + (has_residual ? "_residual_relu" : "_relu"), record_fused, inputs, [=](const Arrays& in) {
    Values y = normalised(in)[0];
    for (size_t i = 0; i < y.size(); ++i) {
      if (has_residual) y[i] += in[residual].values[i];
      if (y[i] < 0) y[i] = 0;
    }
    return Results{y};
  });
}

void add_rectified_cases(Table& table, DType t) {
  const auto in_groups = [](const Tensors& in) {
    return Tensors{group_norm(in[0], 4, in[1], in[2], kChannelEpsilon)};
  };
  for (const bool has_residual : {false, true}) {
    for (const Shape& shape : {Shape{9, 19}, Shape{4, 2, 3, 16}}) {
      std::vector<Input> inputs = with_gain_and_bias(normal(t, shape, 0.5, 2));
      inputs.push_back(cycling(DType::f32, {shape[0]}, {1, 1, 0, 1}));
      inputs.back().varies = false;
      add_rectified_case(table, "batch_norm.with", record_batch_norm, inputs, batch_normalised, has_residual);
    }
    add_rectified_case(table, "group_norm.with", in_groups, with_gain_and_bias(normal(t, {2, 2, 3, 16})),
                       group_normalised(4), has_residual);
  }
}

void add_group_norm_cases(Table& table, DType t) {
  const auto row = [&](const char* variant, const Input& x, int groups) -> OpCase& {
    return table.add(
        fmt::format("group_norm.{}", variant),
        [=](const Tensors& in) { return Tensors{group_norm(in[0], groups, in[1], in[2], kChannelEpsilon)}; },
        with_gain_and_bias(x), group_normalised(groups));
  };
  row("one_element", normal(t, {1, 1}), 1);
  row("table", normal(t, {3, 21}), 3);
  row("images", normal(t, {2, 2, 3, 16}, 0.5, 2), 4);
  row("instances", normal(t, {2, 7, 5}), 5);
  row("one_wide_group", normal(t, {2, 3, 72}), 1);
  row("parts", normal(t, {2, 32, 33, 8}), 4);
  row("large_mean", normal(t, {2, 150, 8}, 1000, t == DType::bf16 ? 8 : 1), 2).within(kAroundLargeMean);
}

}  // namespace

void add_channel_norm_rows(Table& table, DType t) {
  add_batch_norm_cases(table, t);
  add_group_norm_cases(table, t);
  add_rectified_cases(table, t);
  table.pick_for_doctor({"batch_norm.images", "group_norm.images"});
}

}  // namespace lockstep::cases
