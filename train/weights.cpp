#include <algorithm>
#include <cstring>

#include <lockstep/train/weights.h>

namespace lockstep {
namespace {

// Padding is zero.
std::vector<float> assemble(const std::vector<Piece>& pieces, int64_t elements, const WeightSource& source) {
  std::vector<float> values(elements);
  std::vector<float> rectangle;
  for (const Piece& piece : pieces) {
    if (!piece.tensor.is_transposed) {
      source(piece.tensor, piece.rectangle, values.data() + piece.offset);
      continue;
    }
    rectangle.resize(piece.rectangle.elements());
    source(piece.tensor, piece.rectangle, rectangle.data());
    piece.fill(rectangle.data(), values.data());
  }
  return values;
}

void write_rounded(Executor& executor, const StateRef& state, const std::vector<float>& values) {
  if (state.spec.dtype == DType::f32) return executor.write(state, values.data());
  std::vector<std::byte> rounded(state.spec.bytes());
  convert(values.data(), DType::f32, rounded.data(), state.spec.dtype, values.size());
  executor.write(state, rounded.data());
}

void fill_together(Executor& executor, const ParameterStore& store, size_t bucket,
                   const std::vector<StateRef>& places, const WeightSource& source, const Team& team) {
  constexpr int64_t kLeastElements = 1 << 14;
  const int64_t stride = std::max(kLeastElements, kElementsAtATime / team.size);
  const Bucket& whole = store.buckets()[bucket];
  for (int64_t first = whole.owned.first, filled = 0; filled < whole.elements; first += stride) {
    const Range window = intersect({first, stride}, whole.owned);
    std::vector<float> values = assemble(store.pieces_in(bucket, window), window.count, source);
    std::string own(reinterpret_cast<const char*>(&first), sizeof(first));
    own.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
    for (const std::string& theirs : team.all_gather(own)) {
      int64_t start = 0;
      values.resize((theirs.size() - sizeof(start)) / sizeof(float));
      if (values.empty()) continue;
      std::memcpy(&start, theirs.data(), sizeof(start));
      std::memcpy(values.data(), &theirs[sizeof(start)], values.size() * sizeof(float));
      for (const StateRef& place : places)
        write_rounded(executor, place.part(start, {std::ssize(values)}), values);
      filled += std::ssize(values);
    }
  }
}

/// `count` weights are so many elements of what holds them.
int64_t held_elements(const ParameterSpec& spec, int64_t count) {
  return spec.quantized ? ceil_div(count / kBlockWeights * block_bytes(spec.quantized->format), 4) : count;
}

int64_t count_windows(const ParameterSpec& spec) {
  return ceil_div(element_count(spec.shape), kElementsAtATime);
}

std::vector<std::byte> pack_window(const ParameterSpec& spec, DType held, int64_t index,
                                   const WeightSource& source) {
  const Range window =
      intersect({index * kElementsAtATime, kElementsAtATime}, {0, element_count(spec.shape)});
  const std::vector<float> values = assemble(clip_all(spec.pieces, window), window.count, source);
  std::vector<std::byte> bytes(held_elements(spec, window.count) * size_of(held));
  if (spec.quantized) {
    quantize(spec.quantized->format, values, bytes.data());
  } else {
    convert(values.data(), DType::f32, bytes.data(), held, values.size());
  }
  return bytes;
}

}  // namespace

void fill_weights(Engine& engine, const WeightSource& model, const Team& team) {
  const WeightSource source =
      with_frozen_models(model, engine.experiment.frozen_models, engine.experiment.config.seed);
  const RankProgram& program = engine.program;
  const WeightLayout& weights = program.weights();
  for (const ParameterStore* store : {&weights.trained, &weights.frozen, &weights.statistics}) {
    for (size_t i = 0; i < store->buckets().size(); ++i) {
      const Bucket& bucket = store->buckets()[i];
      std::vector places{store->master().own(bucket)};
      if (store->working().state.state != places[0].state) places.push_back(store->working().own(bucket));
      if (store == &weights.statistics && program.optimizer())
        places.push_back(program.optimizer()->settled_statistics().own(bucket));
      fill_bucket(engine.executor, *store, i, places, source, store == &weights.trained ? team : Team());
    }
  }
  for (const FrozenWeight& weight : weights.apart) fill_weight(engine.executor, weight, source);
}

void fill_bucket(Executor& executor, const ParameterStore& store, size_t bucket,
                 const std::vector<StateRef>& places, const WeightSource& source, const Team& team) {
  const Bucket& whole = store.buckets()[bucket];
  if (team.size > 1 && !whole.is_sharded() && whole.gradient_group.size() == team.size)
    return fill_together(executor, store, bucket, places, source, team);
  const Range own = whole.updated;
  for (int64_t first = own.first; first < own.end(); first += kElementsAtATime) {
    const Range window = intersect({first, kElementsAtATime}, own);
    const std::vector<float> values = assemble(store.pieces_in(bucket, window), window.count, source);
    for (const StateRef& place : places)
      write_rounded(executor, place.part(first - own.first, {window.count}), values);
  }
}

PackedWeight pack_weight(const ParameterSpec& spec, DType precision, const WeightSource& source,
                         const std::stop_token& stop) {
  PackedWeight windows;
  while (std::ssize(windows) < count_windows(spec) && !stop.stop_requested())
    windows.push_back(pack_window(spec, spec.held_as(precision).dtype, std::ssize(windows), source));
  return windows;
}

void fill_weight(Executor& executor, const FrozenWeight& weight, const WeightSource& source,
                 PackedWeight start) {
  const DType held = weight.state.spec.dtype;
  for (int64_t index = 0; index < count_windows(weight.spec); ++index) {
    const std::vector<std::byte> bytes =
        index < std::ssize(start) ? std::move(start[index]) : pack_window(weight.spec, held, index, source);
    const int64_t first = held_elements(weight.spec, index * kElementsAtATime);
    executor.write(weight.state.part(first, {narrow<int64_t>(bytes.size() / size_of(held))}), bytes.data());
  }
}

}  // namespace lockstep
