#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include <lockstep/core/base/team.h>
#include <lockstep/experiment/model_outline.h>

namespace lockstep {

/// Gives the FP32 values of one rectangle of a logical tensor, row-major.
using WeightSource = std::function<void(const LogicalTensor&, const Rectangle&, float* values)>;

/// What PyTorch keeps beside a batch norm's statistics. Nothing uses it unless the momentum is cumulative.
constexpr std::string_view kBatchCounter = ".num_batches_tracked";

/// About the most that is asked of one at a time.
constexpr int64_t kElementsAtATime = int64_t{1} << 20;

/// Shows a tensor's elements in order, a multiple of kBlockWeights rows at a time.
void for_each_row_range(const LogicalTensor& tensor, const WeightSource& source,
                        const std::function<void(std::span<const float>)>& visit);

/// The weights that a run starts from: a Hugging Face folder's, or else fresh ones, as transformers draws
/// them. Adapters are always fresh, and so is a head that the folder lacks. Refuses by name a tensor that the
/// folder lacks, has too many or has in another shape.
WeightSource starting_weights(const std::optional<std::filesystem::path>& folder, uint64_t seed,
                              const ModelOutline& model);

/// A checkpoint holds only what is trained. The frozen tensors are those that the run started from.
WeightSource with_frozen_weights(WeightSource trained, const std::optional<std::filesystem::path>& folder,
                                 uint64_t seed, const ModelOutline& model);

/// A hash of the frozen tensors, which tells whether they are the ones that a run was trained on. The team
/// reads them all. Empty if none is frozen. It is of the same kind as `like`, if that is given.
std::string frozen_fingerprint(const std::optional<std::filesystem::path>& folder, uint64_t seed,
                               const ModelOutline& model, const Team& team, std::string_view like = {});

/// The weights of a Hugging Face folder. Refuses by name a tensor that the model lacks or needs, or that has
/// another shape. With `fresh`, adapters come from there, as do the tensors of a head that would be refused.
WeightSource folder_weights(const std::filesystem::path& folder, const ModelOutline& model,
                            WeightSource fresh = {});

/// The tensors of the model's head.
std::vector<LogicalTensor> whole_head(const ModelOutline& model);

/// The tensors of the model's head that the folder does not have.
std::vector<LogicalTensor> fresh_head(const std::filesystem::path& folder, const ModelOutline& model);

}  // namespace lockstep
