#include <lockstep/core/log.h>
#include <lockstep/train/evaluator.h>

namespace lockstep {
namespace {

// In double, so that the rounding of a long sum does not depend on how the samples were shared out.
struct Sums {
  double loss = 0;
  double targets = 0;
  double correct = 0;
  int64_t samples = 0;
};

}  // namespace

Evaluator::Evaluator(Replica& replica)
    : replica_(replica), queue_(replica.executor, *replica.program.evaluation(), replica.program.totals()) {}

std::optional<Evaluation> Evaluator::run(Consensus& consensus) {
  const TokenDataset& data = *replica_.experiment.eval_data;
  LoaderOptions options = replica_.program.evaluation()->split.loader_options();
  options.shuffle = false;
  options.end = data.samples();
  Loader loader(data, options);

  Sums own;
  const auto add_oldest = [&] {
    const auto totals = queue_.take<Totals>();
    own.loss += totals.loss_sum;
    own.targets += totals.targets;
    own.correct += totals.correct;
  };
  for (int64_t position = 0; position < data.samples(); position += options.batch_size) {
    if (queue_.full()) add_oldest();
    const HostBatch* batch = consensus.next_batch(loader);
    if (batch == nullptr) break;
    own.samples += batch->samples;
    queue_.submit(*batch, {});
  }
  while (!queue_.empty()) add_oldest();
  if (consensus.halted()) return std::nullopt;

  Sums all;
  for (const Sums& sums :
       replica_.world.all_gather_values(replica_.program.reports_totals() ? own : Sums())) {
    all = {all.loss + sums.loss, all.targets + sums.targets, all.correct + sums.correct,
           all.samples + sums.samples};
  }
  if (all.targets == 0) warn("every target in data.eval is masked, so it has no loss");
  return Evaluation{all.loss / all.targets, all.samples, all.correct / all.targets};
}

}  // namespace lockstep
