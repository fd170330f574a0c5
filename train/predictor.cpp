#include <cmath>
#include <queue>

#include <lockstep/core/base/activity.h>
#include <lockstep/train/predictor.h>

namespace lockstep {

Predictor::Predictor(Engine& engine)
    : engine_(engine),
      routine_(*engine.program.evaluation()),
      queue_(engine.executor, routine_, routine_.totals) {}

bool Predictor::is_by_token() const {
  return routine_.split.packing() && predicts_tokens(engine_.experiment.model.traits.task);
}

TensorSpec Predictor::spec() const {
  const Shape& shape = routine_.predictions[0].spec.shape;
  TensorSpec one{DType::f32, {shape.begin() + 1, shape.end()}};
  if (is_by_token()) one.shape[0] = engine_.experiment.eval_format->inputs.columns();
  return one;
}

void Predictor::run(Consensus& consensus, const Sink& sink) {
  const Dataset& data = *engine_.experiment.eval_data;
  Loader loader(data, routine_.split.loader_options_for_each_of(data.samples()));
  const TensorSpec one = spec();
  for (int64_t position = 0; position < data.samples(); position += routine_.split.global_rows()) {
    const HostBatch* batch = consensus.next_batch(loader);
    if (batch == nullptr) return;
    queue_.submit(*batch, {});
    const std::vector<const float*> passes = queue_.take_predictions();
    activity::begin("writing predictions");

    std::vector<Span> spans;
    std::vector<float> values;
    for (size_t pass = 0; engine_.program.reports_totals() && pass < passes.size(); ++pass) {
      const auto [size, first, rows] = batch->share.passes[pass];
      int64_t count = 0;
      for (int64_t row = first; row < first + rows; ++row) {
        spans.push_back(
            {position + batch->share.places[row],
             is_by_token() ? one.elements() / one.shape[0] * batch->rows[row].lengths[0] : one.elements()});
        count += spans.back().values;
      }
      values.insert(values.end(), passes[pass], passes[pass] + count);
    }
    std::queue<std::vector<Span>> of_ranks;
    engine_.world.visit_on_first(spans, [&](std::vector<Span> theirs) { of_ranks.push(std::move(theirs)); });
    engine_.world.visit_on_first(values, [&](const std::vector<float>& theirs) {
      deliver(of_ranks.front(), theirs, sink);
      of_ranks.pop();
    });
  }
}

void Predictor::deliver(std::span<const Span> spans, std::span<const float> values, const Sink& sink) const {
  const int64_t width = spec().elements();
  std::vector<float> padded;
  while (!spans.empty()) {
    // Consecutive whole samples go together.
    int64_t samples = 1;
    while (!is_by_token() && samples < std::ssize(spans) &&
           spans[samples].sample == spans[0].sample + samples)
      ++samples;
    std::span<const float> some = values.first(samples * spans[0].values);
    values = values.subspan(some.size());
    const auto bad = std::ranges::find_if_not(some, [](float value) { return std::isfinite(value); });
    if (bad != some.end())
      fail(Category::numerical, "the prediction for sample {} is not finite",
           spans[0].sample + (bad - some.begin()) / width);
    if (is_by_token()) {
      padded.assign(some.begin(), some.end());
      padded.resize(width);
      some = padded;
    }
    sink(spans[0].sample, some);
    spans = spans.subspan(samples);
  }
}

}  // namespace lockstep
