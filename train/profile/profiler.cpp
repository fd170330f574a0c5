#include <lockstep/core/base/activity.h>
#include <lockstep/core/base/log.h>
#include <lockstep/train/profile/breakdown.h>
#include <lockstep/train/profile/profiler.h>

namespace lockstep {

Profiler::Profiler(Engine& engine, int64_t first_step)
    : engine_(engine),
      first_(std::min(first_step + engine.experiment.config.profile.after, engine.experiment.steps)),
      last_(std::min(first_ + engine.experiment.config.profile.steps - 1, engine.experiment.steps)) {}

void Profiler::start() {
  activity::begin("starting the profile");
  timeline_.emplace(engine_.executor.device(), engine_.program.program(), engine_.program.step()->calls,
                    last_ - first_ + 1);
  engine_.world.barrier();
  timeline_->start();
  is_timing_ = true;
}

void Profiler::stop(int64_t step_reached) {
  if (!std::exchange(is_timing_, false)) return;
  timeline_->stop();
  last_ = step_reached;
  if (last_ < first_) timeline_.reset();
}

void Profiler::report(const std::filesystem::path& trace_file) {
  if (!timeline_) return;
  activity::begin("writing the profile");
  const World& world = engine_.world;
  std::vector<Breakdown> ranks;
  world.visit_on_first(Breakdown::of(*timeline_, last_ - first_ + 1).pack(),
                       [&](const std::vector<char>& bytes) { ranks.push_back(Breakdown::unpack(bytes)); });
  if (world.is_first()) {
    say(fmt::format(
        "\nProfile of steps {} to {} on {}{}\n{}", first_, last_, engine_.executor.device().description(),
        world.size() > 1 ? fmt::format(": the mean of {} ranks", world.size()) : "", profile_table(ranks)));
  }
  try {
    write_trace(trace_file, *timeline_, world);
    say(fmt::format("The trace is in {}", trace_file.string()));
  } catch (const Error& error) {
    if (error.category != Category::io) throw;
    warn(fmt::format("the profile's trace is lost: {}", error.what()));  // which is no reason to end a run
  }
  timeline_.reset();
}

}  // namespace lockstep
