#include <cmath>

#include <lockstep/core/settings/text.h>
#include <lockstep/train/checkpoint/retention.h>

namespace lockstep {

void Retention::prune(const CheckpointStore& store) {
  std::map<int64_t, Terms> present;
  for (const int64_t step : store.steps()) {
    if (auto known = known_.extract(step)) {
      present.insert(std::move(known));
    } else if (const auto manifest = Manifest::parse(store.manifest_text(step), store.path_of(step))) {
      const RunIdentity& run = manifest->identity;
      present[step] = {parse_integer(run.find("checkpoint.keep").value_or("")).value_or(0),
                       manifest->train_state.is_interim, run.eval_data, manifest->train_state.eval_loss};
    }
  }
  known_ = std::move(present);
  for (const int64_t step : expired(known_, keep_)) store.remove(step);
}

std::vector<int64_t> Retention::expired(const std::map<int64_t, Terms>& checkpoints, int64_t keep) {
  std::map<uint32_t, std::pair<double, int64_t>> best;
  for (const auto& [step, terms] : checkpoints) {
    if (!std::isfinite(terms.eval_loss.value_or(NAN))) continue;
    auto& lowest = best.try_emplace(terms.eval_data, *terms.eval_loss, step).first->second;
    if (*terms.eval_loss <= lowest.first) lowest = {*terms.eval_loss, step};
  }
  std::vector<int64_t> steps;
  int64_t newer = 0;
  for (auto each = checkpoints.rbegin(); each != checkpoints.rend(); ++each) {
    const auto& [step, terms] = *each;
    const bool is_recent =
        terms.is_interim ? each == checkpoints.rbegin() : newer++ < std::max(keep, terms.keep);
    const bool is_best = best.contains(terms.eval_data) && best[terms.eval_data].second == step;
    if (!is_recent && !is_best) steps.push_back(step);
  }
  return steps;
}

}  // namespace lockstep
