#include <algorithm>

#include <lockstep/core/base/activity.h>
#include <lockstep/data/files/hasher.h>
#include <lockstep/experiment/hugging_face/model_import.h>

namespace lockstep {
namespace {

bool has_frozen(const ModelOutline& model) {
  return std::ranges::any_of(model.tensors, &LogicalTensor::is_frozen);
}

}  // namespace

void for_each_band(const LogicalTensor& tensor, const BlockSource& source,
                   const std::function<void(std::span<const float>)>& visit) {
  const int64_t rows_at_a_time = round_up(ceil_div(kElementsAtATime, tensor.columns()), kBlockWeights);
  std::vector<float> values;
  for (int64_t first = 0; first < tensor.rows(); first += rows_at_a_time) {
    const Rectangle band{intersect({first, rows_at_a_time}, {0, tensor.rows()}), {0, tensor.columns()}};
    values.resize(band.elements());
    source(tensor, band, values.data());
    visit(values);
    activity::beat();
  }
}

BlockSource starting_weights(const std::optional<std::filesystem::path>& folder, uint64_t seed,
                             const ModelOutline& model) {
  BlockSource fresh = [seed](const LogicalTensor& tensor, const Rectangle& rectangle, float* values) {
    initialise(tensor, rectangle, seed, values);
  };
  return folder ? folder_weights(*folder, model, std::move(fresh)) : fresh;
}

BlockSource with_frozen_weights(BlockSource trained, const std::optional<std::filesystem::path>& folder,
                                uint64_t seed, const ModelOutline& model) {
  if (!has_frozen(model)) return trained;
  return [trained = std::move(trained), frozen = starting_weights(folder, seed, model)](
             const LogicalTensor& tensor, const Rectangle& rectangle, float* values) {
    (tensor.is_frozen ? frozen : trained)(tensor, rectangle, values);
  };
}

std::string frozen_fingerprint(const std::optional<std::filesystem::path>& folder, uint64_t seed,
                               const ModelOutline& model) {
  if (!has_frozen(model)) return "";
  // Fresh weights can differ in their last bits between machines' mathematics libraries.
  if (!folder) return fmt::format("fresh, from seed {}", seed);
  const BlockSource source = starting_weights(folder, seed, model);
  Hasher hash;
  for (const LogicalTensor& tensor : model.tensors) {
    if (!tensor.is_frozen) continue;
    for_each_band(tensor, source, [&](std::span<const float> values) { hash.add(values); });
  }
  return hash.hex();
}

}  // namespace lockstep
