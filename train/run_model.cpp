#include <lockstep/core/log.h>
#include <lockstep/train/checkpoint/reader.h>
#include <lockstep/train/model_export.h>
#include <lockstep/train/model_folder.h>
#include <lockstep/train/run_model.h>
#include <lockstep/train/run_status.h>

namespace lockstep {

BlockSource weights_newer_than_model(const std::filesystem::path& folder_or_run, const World& world) {
  const bool has_gone_on = model_in(folder_or_run) != folder_or_run && !has_finished(folder_or_run);
  if (!world.holds_on_first(has_gone_on)) return {};
  const std::optional<Checkpoint> checkpoint = find_checkpoint(CheckpointShelf(folder_or_run), world);
  const std::optional<ModelCard> card = checkpoint ? checkpoint->card() : std::nullopt;
  if (!card) return {};
  notice(fmt::format("the run has not finished, so the weights are those of {}", checkpoint->path.string()));
  return whole_weights(*card, checkpoint->final_weights());
}

}  // namespace lockstep
