#include <numeric>

#include <lockstep/core/base/log.h>
#include <lockstep/train/evaluator.h>

namespace lockstep {

// In double, so that the rounding of a long sum does not depend on how the samples were shared out.
struct Evaluator::Sums {
  Sums operator+(const Sums& other) const {
    return {loss + other.loss, targets + other.targets, correct + other.correct, judged + other.judged,
            samples + other.samples};
  }

  double loss = 0;
  double targets = 0;
  double correct = 0;
  double judged = 0;
  int64_t samples = 0;
};

Evaluator::Evaluator(Engine& engine)
    : engine_(engine),
      queue_(engine.executor, *engine.program.evaluation(),
             engine.program.evaluation()->totals.part(0, {Totals::kWords})) {}

Evaluator::Sums Evaluator::run_on(const MixedSource& samples, Consensus& consensus,
                                  std::map<std::string, double>& side_terms) {
  LoaderOptions options =
      engine_.program.evaluation()->split.loader_options_for_each_of(samples.first + samples.samples);
  options.start = samples.first;
  Loader loader(*engine_.experiment.eval_data, options);
  Sums own;
  const auto add_oldest = [&] {
    const auto totals = queue_.take<Totals>();
    own = own + Sums{totals.loss_sum, totals.targets, totals.correct, totals.judged};
    engine_.program.evaluation()->side_terms.add_named(queue_.side_words(), side_terms);
  };
  for (int64_t position = options.start; position < options.end; position += options.batch_size) {
    if (queue_.full()) add_oldest();
    const HostBatch* batch = consensus.next_batch(loader);
    if (batch == nullptr) break;
    queue_.submit(*batch, {});
  }
  while (!queue_.empty()) add_oldest();
  const std::vector<Sums> all =
      engine_.world.all_gather_values(engine_.program.reports_totals() ? own : Sums());
  return std::accumulate(all.begin(), all.end(), Sums{.samples = samples.samples});
}

std::optional<Evaluation> Evaluator::run(Consensus& consensus) {
  const Experiment& experiment = engine_.experiment;
  std::vector<MixedSource> sources = experiment.eval_sources;
  if (sources.empty()) sources.push_back({.samples = experiment.eval_data->samples()});
  const std::optional<Call>& swap = engine_.program.swap();
  if (swap) engine_.executor.run(*swap);
  Sums all;
  std::map<std::string, double> side_terms;
  std::map<std::string, double> by_source;
  for (auto source = sources.begin(); source != sources.end() && !consensus.halted(); ++source) {
    const Sums sums = run_on(*source, consensus, side_terms);
    if (!source->name.empty()) by_source[source->name] = sums.loss / sums.targets;
    all = all + sums;
  }
  if (swap) engine_.executor.run(*swap);
  if (consensus.halted()) return std::nullopt;

  if (all.targets == 0) warn("every target in data.eval is masked, so it has no loss");
  for (auto& [name, sum] : side_terms) {
    const std::vector<double> sums =
        engine_.world.all_gather_values(engine_.program.reports_side_terms() ? sum : 0);
    sum = std::accumulate(sums.begin(), sums.end(), 0.0) / all.targets;
  }
  const bool is_language = experiment.has_perplexity;
  return Evaluation{all.loss / all.targets,
                    all.samples,
                    is_language || all.judged > 0 ? std::optional(all.correct / all.judged) : std::nullopt,
                    is_language,
                    side_terms,
                    by_source};
}

}  // namespace lockstep
