#include <lockstep/core/base/log.h>
#include <lockstep/experiment/hugging_face/model_export.h>
#include <lockstep/experiment/hugging_face/model_folder.h>
#include <lockstep/train/checkpoint/reader.h>
#include <lockstep/train/run/model.h>
#include <lockstep/train/run/status.h>

namespace lockstep {

BlockSource weights_newer_than_model(const std::filesystem::path& folder_or_run, const World& world) {
  const bool has_gone_on = model_in(folder_or_run) != folder_or_run && !has_finished(folder_or_run);
  if (!world.holds_on_first(has_gone_on)) return {};
  const std::optional<Checkpoint> checkpoint = find_checkpoint(CheckpointStore(folder_or_run), world);
  if (!checkpoint) return {};
  notice(fmt::format("the run has not finished, so the weights are those of {}", checkpoint->path.string()));
  return whole_weights(checkpoint->metadata(), checkpoint->final_weights());
}

}  // namespace lockstep
