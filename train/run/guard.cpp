#include <lockstep/core/settings/tree.h>
#include <lockstep/data/format/output_guard.h>
#include <lockstep/train/routes/route_record.h>
#include <lockstep/train/run/folder.h>
#include <lockstep/train/run/guard.h>
#include <lockstep/train/run/own_models.h>

namespace lockstep {

void check_run_folder(const Config& config) {
  namespace fs = std::filesystem;
  const RunFolder run(resolved_path(config.output), /*writes=*/false);
  const auto refuse = [&](const std::string& why, std::string_view or_else = "") {
    fail(Category::config, "output is {}, but {}\nSet another output{}.", config.output.string(), why,
         or_else);
  };
  std::error_code absent;
  const auto holds = [&](const fs::path& path) { return exists(path, absent) && !is_empty(path, absent); };

  check_outside_checkpoints(config.output);
  if (!is_directory(run.path(), absent)) return;
  if (const Setting* base = config.model.as_written("from");
      base != nullptr && equivalent(expand_home(base->text), run.model(), absent))
    refuse("the run's model would replace model.from");
  if (holds(run.path() / "config.json")) refuse("that folder holds a model");
  if (const fs::path store = run.checkpoints().path();
      is_symlink(store, absent) && !is_directory(store, absent))
    refuse("its `checkpoints` is a link to no folder", ", or make that folder");
  if (const fs::path store = resolved_path(run.checkpoints().path()); store.parent_path() != run.path() &&
                                                                      store.filename() == "checkpoints" &&
                                                                      read_status(store.parent_path()))
    refuse("its `checkpoints` is a link to those of " + store.parent_path().string());
  if (const std::optional<fs::path> owner = run.checkpoints().other_owner())
    refuse("its `checkpoints` is a link to those of " + owner->string());

  const bool has_status = read_status(run.path()).has_value();
  if (has_status && run.checkpoints().holds_any()) return refuse_foreign_model(config.output);
  if (has_finished(run.path()) || (has_status && holds(run.model())))
    refuse("that run has finished, and has no checkpoint to go on from", ", or remove the folder");
  // A job writes its status and its metrics before the others.
  std::vector<fs::path> foreign{run.model()};
  if (!has_status) foreign.insert(foreign.end(), {run.path() / "status.json", run.metrics()});
  if (!has_status || !exists(run.metrics(), absent))
    foreign.insert(foreign.end(), {run.config(), run.profile()});
  if (holds(run.routes()) && !RouteRecord::parse(MappedFile(run.routes()).text()))
    foreign.push_back(run.routes());
  for (const fs::path& path : foreign) {
    if (holds(path))
      refuse(fmt::format("the run would replace its `{}`, which no run wrote", path.filename().string()));
  }
}

}  // namespace lockstep
