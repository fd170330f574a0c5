#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/ops/reduction/text_pooling.h>
#include <lockstep/nn/losses/consulted_model.h>
#include <lockstep/nn/losses/preference.h>
#include <lockstep/nn/recording.h>

namespace lockstep {
namespace {

/// A number for both answers of each sample.
struct Answers {
  Tensor side(int index) const { return reshape(slice(both, 1, index, 1), {-1}); }
  Tensor difference() const { return side(0) - side(1); }

  Tensor both;
};

struct PreferenceKind {
  double usual_beta;
  bool has_reference;
  bool is_by_token;  ///< It takes an answer's mean log-probability, and not the sum.
};

using PairLoss = std::function<Tensor(const Answers& scores, double beta)>;

Loss preference_loss(const Settings& settings, const Scope& scope, PreferenceKind kind,
                     const PairLoss& loss_of) {
  const double beta = settings.get<double>(about("beta", "Scales the difference between the two answers"),
                                           kind.usual_beta, above(0).at_most(1e6));
  std::optional<ConsultedModel> reference;
  if (kind.has_reference) {
    const auto folder = settings.find<std::string>(
        may_change("reference", "A Hugging Face folder with the model to stay near", "model.from"));
    const std::optional<Tuning::Lora>& lora = scope.blueprint().options.tuning.lora;
    if (!folder && lora && !lora->from.empty())
      settings.refuse_missing(
          "reference", "With finetune.lora.from it could be the base, or the base with that adapter merged.");
    reference.emplace(scope / "reference", folder.value_or(""));
  }
  Loss loss{.targets = Loss::Targets::classes, .takes = Loss::Takes::log_probabilities};
  loss.on_preferences = [=](const LanguageModel& model, const Batch& batch) {
    Recording::of(scope).dropout_counters = {};  // its noise would drown the difference
    Tensor by_token = model.log_probabilities(batch);
    if (reference) {
      const auto [hidden, head] = reference->run(model, batch);
      by_token = by_token - detach(head.log_probabilities(hidden, batch.targets));
    }
    const ModuleScope inside(by_token.graph(), scope.path());
    Answers scores{sum_by_answer(scope, by_token)};
    const Answers lengths{sum_by_answer(scope, greater(batch.targets, -1))};
    if (kind.is_by_token) scores.both = scores.both / maximum(lengths.both, 1);
    // Truncation may have left an answer no token, and so a score that beats any other.
    const Tensor is_whole = greater(lengths.side(0) * lengths.side(1), 0);
    const Tensor is_right = greater(scores.difference(), 0);
    scope.add_metric("margin", scores.difference() * beta);
    scope.add_metric("ranked_rightly", is_right);
    return Losses{.values = if_else(is_whole, loss_of(scores, beta), 0), .correct = is_right};
  };
  return loss;
}

}  // namespace

Tensor sum_by_answer(const Scope& scope, Tensor by_token) {
  const Recording& recording = Recording::of(scope);
  by_token = cast(by_token, DType::f32);
  if (!recording.packed) return reshape(sum(by_token, {-1}), {-1, 2});

  const auto knows_borders = [](const Signature& /*signature*/) {
    return ShardingRule{
        .inputs = {{ShardingRule::kMixed, ShardingRule::kGathered}, {0, ShardingRule::kMixed}},
        .output = {0}};
  };
  const Tensor sums = record_manually("the sums of answers", {by_token, recording.texts}, knows_borders, [&] {
    Tensor all = by_token;
    if (const Axis ranks = scope.blueprint().options.context; ranks.size() > 1) {
      all = with_gradient(all_gather(detach(by_token), ranks), {by_token}, [ranks](Backward& pass) {
        pass.add_gradient(1, reduce_scatter(pass.output_gradient(), ranks));
      });
    }
    const Tensor means =
        record(PoolTexts(TextPoolingKind::mean), {reshape(all, {1, -1, 1}), recording.texts})[0];
    return reshape(means * slice(recording.texts, 1, 1, 1), {-1});
  });
  return reshape(sums, {-1, 2});
}

void register_preference_losses() {
  register_loss("dpo", [](const Settings& settings, const Scope& scope) {
    return preference_loss(
        settings, scope, {0.1, /*has_reference=*/true, /*is_by_token=*/false},
        [](const Answers& scores, double beta) { return softplus(scores.difference() * -beta); });
  });
  register_loss("ipo", [](const Settings& settings, const Scope& scope) {
    return preference_loss(settings, scope, {0.1, /*has_reference=*/true, /*is_by_token=*/true},
                           [](const Answers& scores, double beta) {
                             const Tensor error = scores.difference() - 1 / (2 * beta);
                             return error * error;
                           });
  });
  register_loss("simpo", [](const Settings& settings, const Scope& scope) {
    const double gamma =
        settings.get<double>(about("gamma", "The margin that it asks for"), 0.5, at_least(0).at_most(1e6));
    return preference_loss(
        settings, scope, {2, /*has_reference=*/false, /*is_by_token=*/true},
        [gamma](const Answers& scores, double beta) { return softplus(gamma - scores.difference() * beta); });
  });
  register_loss("orpo", [](const Settings& settings, const Scope& scope) {
    return preference_loss(settings, scope, {0.1, /*has_reference=*/false, /*is_by_token=*/true},
                           [](const Answers& scores, double beta) {
                             // A certain answer has infinite odds, and so has a row of padding.
                             const Answers odds{scores.both - log(-expm1(minimum(scores.both, -1e-7)))};
                             return softplus(-odds.difference()) * beta - scores.side(0);
                           });
  });
}

}  // namespace lockstep
