#include <algorithm>

#include <xxhash.h>

#include <lockstep/train/model_import.h>

namespace lockstep {
namespace {

bool has_frozen(const ModelOutline& model) {
  return std::ranges::any_of(model.tensors, &LogicalTensor::is_frozen);
}

}  // namespace

BlockSource starting_weights(const std::optional<std::filesystem::path>& folder, uint64_t seed,
                             const ModelOutline& model) {
  return [seed, stored = folder ? folder_weights(*folder, model) : nullptr](
             const LogicalTensor& tensor, const Block& block, float* values) {
    stored && !is_adapter(tensor.name) ? stored(tensor, block, values)
                                       : initialise(tensor, block, seed, values);
  };
}

BlockSource with_frozen_weights(BlockSource trained, const std::optional<std::filesystem::path>& folder,
                                uint64_t seed, const ModelOutline& model) {
  if (!has_frozen(model)) return trained;
  return [trained = std::move(trained), frozen = starting_weights(folder, seed, model)](
             const LogicalTensor& tensor, const Block& block, float* values) {
    (tensor.is_frozen ? frozen : trained)(tensor, block, values);
  };
}

std::string frozen_fingerprint(const std::optional<std::filesystem::path>& folder, uint64_t seed,
                               const ModelOutline& model) {
  if (!has_frozen(model)) return "";
  // Fresh weights can differ in their last bits between machines' mathematics libraries.
  if (!folder) return fmt::format("fresh, from seed {}", seed);
  const BlockSource source = starting_weights(folder, seed, model);
  uint64_t hash = 0;
  std::vector<float> values;
  for (const LogicalTensor& tensor : model.tensors) {
    if (!tensor.is_frozen) continue;
    values.resize(tensor.columns());
    for (const int64_t row : {int64_t{0}, tensor.rows() / 2, tensor.rows() - 1}) {
      source(tensor, {{row, 1}, {0, tensor.columns()}}, values.data());
      hash = XXH64(values.data(), values.size() * sizeof(float), hash);
    }
  }
  return fmt::format("{:016x}", hash);
}

}  // namespace lockstep
