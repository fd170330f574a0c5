#include <lockstep/compiler/plan/micro_batch.h>
#include <lockstep/experiment/batch/batch_split.h>

namespace lockstep {
namespace {

int64_t largest_useful(const Experiment& experiment, const Layout& layout, DeviceKind device) {
  const int64_t tokens = int64_t{device == DeviceKind::cuda ? 16384 : 2048} * layout.parallel.context;
  int64_t rows = tokens / size_in_tokens(experiment.train_format ? *experiment.train_format
                                                                 : experiment.eval_format.value());
  if (const int stages = layout.parallel.pipeline; stages > 1) {
    rows =
        std::min(rows, experiment.samples_in_a_step() / layout.replicas() / (kPassesToFillAStage * stages));
  }
  return std::max(rows, least_micro_batch(experiment, layout));
}

}  // namespace

int64_t least_micro_batch(const Experiment& experiment, const Layout& layout) {
  if (experiment.needs_one_pass()) return ceil_div(experiment.samples_in_a_step(), layout.replicas());
  return experiment.train_format ? ceil_div(experiment.samples_in_a_step(), kMostPasses * layout.replicas())
                                 : 1;
}

Layout with_micro_batch(Layout layout, const Experiment& experiment, DeviceKind device,
                        const std::function<bool(const Layout&)>& fits, std::optional<int64_t> recorded) {
  if (layout.micro_batch) return layout;
  const auto up_to = [&](int64_t limit) -> const Layout& {
    layout.micro_batch = EvenPasses(experiment.samples_in_a_step(), limit, layout.replicas()).rows;
    return layout;
  };
  int64_t enough = least_micro_batch(experiment, layout);
  int64_t too_large =
      *up_to(std::max(enough, recorded.value_or(largest_useful(experiment, layout, device)))).micro_batch;
  if (too_large <= enough || fits(layout)) return layout;
  while (enough + 1 < too_large) {
    const int64_t middle = (enough + too_large) / 2;
    (fits(up_to(middle)) ? enough : too_large) = middle;
  }
  return up_to(enough);
}

}  // namespace lockstep
