#include <lockstep/core/activity.h>
#include <lockstep/core/log.h>
#include <lockstep/train/profile/profiler.h>
#include <lockstep/train/profile/table.h>
#include <lockstep/train/profile/trace.h>

namespace lockstep {

Profiler::Profiler(Replica& replica, int64_t first_step)
    : replica_(replica),
      first_(std::min(first_step + replica.experiment.config.profile.after, replica.experiment.steps)),
      last_(std::min(first_ + replica.experiment.config.profile.steps - 1, replica.experiment.steps)) {}

void Profiler::start() {
  activity::begin("starting the profile");
  timeline_.emplace(replica_.executor.device(), replica_.program.program(), replica_.program.step()->calls,
                    last_ - first_ + 1);
  replica_.world.barrier();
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
  const World& world = replica_.world;
  std::vector<Breakdown> ranks;
  world.visit_on_first(Breakdown::of(*timeline_, last_ - first_ + 1).pack(),
                       [&](const std::vector<char>& bytes) { ranks.push_back(Breakdown::unpack(bytes)); });
  if (world.is_first()) {
    say(fmt::format(
        "\nProfile of steps {} to {} on {}{}\n{}", first_, last_, replica_.executor.device().description(),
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
