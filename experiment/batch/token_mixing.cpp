// Records the model on a packed pass, and follows the tensors that have a row for each token. They may go
// only through ops that work token by token, or that know where texts end.

#include <set>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/experiment/batch/batch.h>
#include <lockstep/experiment/batch/token_mixing.h>
#include <lockstep/kernels/ops/attention/head_norm.h>
#include <lockstep/kernels/ops/attention/rope.h>
#include <lockstep/kernels/ops/elementwise/activation.h>
#include <lockstep/kernels/ops/elementwise/arithmetic.h>
#include <lockstep/kernels/ops/elementwise/dropout.h>
#include <lockstep/kernels/ops/matmul/matmul.h>
#include <lockstep/kernels/ops/norm/norm.h>
#include <lockstep/kernels/ops/reduction/reduction.h>
#include <lockstep/kernels/ops/reduction/softmax.h>
#include <lockstep/kernels/ops/reduction/text_pooling.h>
#include <lockstep/kernels/ops/shape/columns.h>
#include <lockstep/kernels/ops/shape/rearrange.h>
#include <lockstep/kernels/ops/vocabulary/embedding.h>
#include <lockstep/nn/losses/objective.h>

namespace lockstep {
namespace {

template <class... Ops>
bool is_one_of(const Op& op) {
  return (... || (dynamic_cast<const Ops*>(&op) != nullptr));
}

/// The model on one packed pass. Its capacity is a prime, so that the axis of tokens is known by its size.
class PackedTrial {
 public:
  PackedTrial(const Experiment& experiment, const SampleFormat& format, int64_t tokens)
      : tokens_(tokens), blueprint_{.options = experiment.layer_options()} {
    Tensor result;
    try {
      result = record_model(experiment, format);
    } catch (const Error& error) {
      // If padded rows do not suit the model either, building its program says so.
      problem = (error.operation.empty() ? "the model" : error.operation + ",") +
                " needs the shape of a padded batch";
    }
    for (const Node& node : graph_.nodes) {
      if (follow(node)) continue;
      problem = describe_with_source(node.op->name(), node.origin) + ", may mix the tokens of different rows";
      break;
    }
    if (!problem && result && is_of_tokens(result.id())) problem = "the model does not end in TextPooling";
  }

  std::optional<std::string> problem;
  std::vector<std::pair<float, const Node*>> numbers;  ///< All that its arithmetic takes from the host.

 private:
  static constexpr int64_t kRows = 5;

  // Returns what must no longer have a row for each token, if anything.
  Tensor record_model(const Experiment& experiment, const SampleFormat& format) {
    const std::unique_ptr<Model> model = build_model(experiment.config.model, blueprint_);
    const Objective objective(*model, experiment.config.loss, blueprint_);
    Recording& recording = blueprint_.recording;
    recording = {.graph = &graph_, .states = &states_, .constants = &constants_};
    for (const ParameterSpec& spec : blueprint_.parameters)
      recording.parameters.push_back(Tensor::empty(graph_, spec.held_as(blueprint_.options.precision)));
    const MicroBatch input({kRows, tokens_},
                           {format, std::nullopt, {narrow<int32_t>(format.inputs.columns())}},
                           states_.add("batch", {}).state);
    batch_ = input.whole().state;
    const Batch batch =
        input.enter(recording, blueprint_.options.precision, experiment.purpose == Purpose::train);

    const bool predicts = experiment.purpose == Purpose::predict;
    const auto* language_model = dynamic_cast<const LanguageModel*>(model.get());
    Tensor result;
    if (!predicts_tokens(model->traits().task)) {
      result =
          predicts ? model->predict(batch) : objective.record(batch, {graph_, input.target_count()}).loss;
      if (predicts && result.size(0) != kRows) problem = "the model's predictions are not one for each text";
    } else if (language_model == nullptr) {
      problem = "the model is no LanguageModel, so its loss may count padding";
    } else if (!predicts && !objective.ignores_padding()) {
      problem = "its loss is not the built-in cross_entropy, and so may count padding";
    } else {
      language_model->hidden(batch);
    }
    return result;
  }

  bool is_of_tokens(ValueId id) const {
    const Value& value = graph_.values[id];
    return of_tokens_.contains(value.storage) ||
           (value.storage == Storage{true, batch_} && has_token_axis(id));
  }

  bool has_token_axis(ValueId id) const {
    return std::ranges::any_of(graph_.values[id].spec.shape,
                               [&](int64_t size) { return size % tokens_ == 0; });
  }

  // [1, tokens, ...] or [tokens, ...], with at least so many further axes.
  bool is_token_by_token(ValueId id, size_t further_axes) const {
    const Shape& shape = graph_.values[id].spec.shape;
    const size_t axis = !shape.empty() && shape[0] == 1 ? 1 : 0;
    return shape.size() > axis + further_axes && shape[axis] == tokens_ &&
           std::none_of(shape.begin() + narrow<ptrdiff_t>(axis) + 1, shape.end(),
                        [&](int64_t size) { return size % tokens_ == 0; });
  }

  bool keeps_tokens_apart(const Node& node) const {
    const Op& op = *node.op;
    const bool takes_vectors =
        is_one_of<MatMul, Norm, SwiGlu, Softmax, ArgMax, JoinColumns, HeadNorm, Rope, Attention>(op);
    const bool takes_elements =
        is_one_of<Add, Cast, Elementwise, Activation, PackedDropout, Embedding, OneHot, Reduce, Rearrange>(
            op);
    if (!takes_vectors && !takes_elements) return false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      const bool is_table = is_one_of<Embedding>(op) ? i == 0 : is_one_of<MatMul>(op) && i > 0;
      if (is_of_tokens(input) ? is_table || !is_token_by_token(input, takes_vectors && i == 0 ? 1 : 0)
                              : has_token_axis(input))
        return false;
    }
    return is_token_by_token(node.outputs[0], 0);
  }

  // False if the node could mix rows.
  bool follow(const Node& node) {
    if (const auto* arithmetic = dynamic_cast<const Elementwise*>(node.op.get())) {
      for (const Elementwise::Slot& slot : arithmetic->slots)
        numbers.emplace_back(slot.number.value_or(0), &node);
    }
    if (std::ranges::none_of(node.inputs, [&](ValueId input) { return is_of_tokens(input); })) return true;
    if (is_one_of<PoolTexts>(*node.op) || node.op->name() == "custom_gradient") return true;
    for (const ValueId output : node.outputs) {
      if (!node.op->is_view()) of_tokens_.insert(graph_.values[output].storage);
    }
    return keeps_tokens_apart(node);
  }

  int64_t tokens_;
  StateTable states_;
  Constants constants_;
  Blueprint blueprint_;
  Graph graph_;
  int batch_ = 0;
  std::set<Storage> of_tokens_;
};

}  // namespace

std::optional<std::string> find_need_for_padding(const Experiment& experiment, const SampleFormat& format) {
  const PackedTrial one(experiment, format, 1009);
  if (one.problem) return one.problem;
  const PackedTrial other(experiment, format, 2003);
  if (other.problem) return other.problem;
  const auto number = &std::pair<float, const Node*>::first;
  const auto [ours, theirs] = std::ranges::mismatch(one.numbers, other.numbers, {}, number, number);
  if (ours == one.numbers.end() && theirs == other.numbers.end()) return std::nullopt;
  const Node& node = *(ours != one.numbers.end() ? ours : theirs)->second;
  return describe_with_source(node.op->name(), node.origin) + ", depends on the rows' length";
}

}  // namespace lockstep
