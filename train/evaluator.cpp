#include <numeric>

#include <lockstep/core/base/log.h>
#include <lockstep/train/evaluator.h>

namespace lockstep {
namespace {

// In double, so that the rounding of a long sum does not depend on how the samples were shared out.
struct Sums {
  double loss = 0;
  double targets = 0;
  double correct = 0;
  double judged = 0;
  int64_t samples = 0;
};

}  // namespace

Evaluator::Evaluator(Engine& engine)
    : engine_(engine),
      queue_(engine.executor, *engine.program.evaluation(),
             engine.program.evaluation()->totals.part(0, {Totals::kWords})) {}

std::optional<Evaluation> Evaluator::run(Consensus& consensus) {
  const Dataset& data = *engine_.experiment.eval_data;
  const LoaderOptions options =
      engine_.program.evaluation()->split.loader_options_for_each_of(data.samples());
  Loader loader(data, options);
  const std::optional<Call>& swap = engine_.program.swap();
  if (swap) engine_.executor.run(*swap);

  Sums own;
  std::map<std::string, double> side_terms;
  const auto add_oldest = [&] {
    const auto totals = queue_.take<Totals>();
    own.loss += totals.loss_sum;
    own.targets += totals.targets;
    own.correct += totals.correct;
    own.judged += totals.judged;
    engine_.program.evaluation()->side_terms.add_named(queue_.side_words(), side_terms);
  };
  for (int64_t position = 0; position < data.samples(); position += options.batch_size) {
    if (queue_.full()) add_oldest();
    const HostBatch* batch = consensus.next_batch(loader);
    if (batch == nullptr) break;
    if (engine_.program.mesh().context.index == 0) own.samples += std::ssize(batch->rows);
    queue_.submit(*batch, {});
  }
  while (!queue_.empty()) add_oldest();
  if (swap) engine_.executor.run(*swap);
  if (consensus.halted()) return std::nullopt;

  Sums all;
  for (const Sums& sums : engine_.world.all_gather_values(engine_.program.reports_totals() ? own : Sums())) {
    all = {all.loss + sums.loss, all.targets + sums.targets, all.correct + sums.correct,
           all.judged + sums.judged, all.samples + sums.samples};
  }
  if (all.targets == 0) warn("every target in data.eval is masked, so it has no loss");
  for (auto& [name, sum] : side_terms) {
    const std::vector<double> sums =
        engine_.world.all_gather_values(engine_.program.mesh().tensor.index == 0 ? sum : 0);
    sum = std::accumulate(sums.begin(), sums.end(), 0.0) / all.targets;
  }
  const bool is_language = engine_.experiment.needs.targets == DataNeeds::Targets::tokens;
  return Evaluation{all.loss / all.targets, all.samples,
                    is_language || all.judged > 0 ? std::optional(all.correct / all.judged) : std::nullopt,
                    is_language, side_terms};
}

}  // namespace lockstep
