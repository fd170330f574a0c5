#include <cmath>

#include <lockstep/core/activity.h>
#include <lockstep/train/predictor.h>

namespace lockstep {

Predictor::Predictor(Replica& replica)
    : replica_(replica),
      routine_(*replica.program.evaluation()),
      queue_(replica.executor, routine_, replica.program.totals()) {}

TensorSpec Predictor::spec() const {
  const Shape& shape = routine_.predictions->spec.shape;
  return {DType::f32, {shape.begin() + 1, shape.end()}};
}

void Predictor::run(Consensus& consensus, const Sink& sink) {
  const Dataset& data = *replica_.experiment.eval_data;
  Loader loader(data, routine_.split.loader_options_for_each_of(data.samples()));
  const int64_t width = spec().elements();
  int64_t delivered = 0;
  const auto deliver = [&](const std::vector<float>& values) {
    const auto bad = std::ranges::find_if_not(values, [](float value) { return std::isfinite(value); });
    if (bad != values.end()) {
      fail(Category::numerical, "the prediction for sample {} is not finite",
           delivered + (bad - values.begin()) / width);
    }
    if (!values.empty()) sink(delivered, values);
    delivered += std::ssize(values) / width;
  };
  for (int64_t position = 0; position < data.samples(); position += routine_.split.global_rows) {
    const HostBatch* batch = consensus.next_batch(loader);
    if (batch == nullptr) return;
    queue_.submit(*batch, {});
    const float* own = queue_.take_predictions();
    activity::begin("writing predictions");
    // Replicas are in the order of their ranks, as their shares of a batch are.
    const int64_t samples = replica_.program.reports_totals() ? batch->samples : 0;
    replica_.world.visit_on_first(std::vector(own, own + samples * width), deliver);
  }
}

}  // namespace lockstep
