#include <lockstep/compiler/plan/micro_batch.h>
#include <lockstep/compiler/plan/search.h>
#include <lockstep/core/base/activity.h>
#include <lockstep/core/settings/units.h>
#include <lockstep/train/memory_budget.h>

namespace lockstep {

Budget::Budget(const Experiment& experiment, const Layout& layout, const World& world, const Backend& backend)
    : experiment_(experiment),
      layout_(layout),
      world_(world),
      backend_(backend),
      available_(backend.available_bytes()) {}

std::vector<int64_t> Budget::shortfalls(const RankProgram& program) const {
  const size_t needed = MemoryNeed::of(program, experiment_.config).peak();
  return world_.all_gather_values(narrow<int64_t>(needed) - narrow<int64_t>(available_));
}

std::unique_ptr<RankProgram> Budget::build(std::optional<int64_t> recorded_micro_batch) const {
  const Target target = backend_.device->target();
  std::unique_ptr<RankProgram> program;
  const auto build_for = [&](const Layout& layout) -> const RankProgram& {
    activity::begin("building its program");
    if (!program || program->layout().micro_batch != layout.micro_batch)
      program = std::make_unique<RankProgram>(experiment_, layout, world_.rank(), target);
    return *program;
  };
  const auto layout_fits = [&](const Layout& layout) { return fits(build_for(layout)); };
  build_for(with_micro_batch(layout_, experiment_, target.kind, layout_fits, recorded_micro_batch));
  return program;
}

void Budget::enforce(const RankProgram& program) const {
  const MemoryNeed need = MemoryNeed::of(program, experiment_.config);
  const std::vector<int64_t> lacking = shortfalls(program);
  const size_t least_available = std::ranges::min(world_.all_gather_values(available_));
  if (const auto worst = std::ranges::max_element(lacking);
      *worst > 0 && worst - lacking.begin() == world_.rank()) {
    activity::begin("looking for a layout that fits");
    Cluster cluster{need.is_on_gpu ? Hardware::gpus()[0] : Hardware::cpu(program.target().threads, 0),
                    narrow<int>(world_.local_ranks().size())};
    cluster.hardware.memory_bytes = least_available;
    refuse_for_memory(experiment_, layout_, cluster, need, available_);
  }
  world_.barrier();  // which that rank never joins: its error ends the job

  if (need.on_host() > backend_.host_bytes) {
    fail(Category::memory,
         "the job does not fit: a rank needs {} of its host's memory for a checkpoint's snapshot{}, and its "
         "share is {}\n"
         "Ask for more memory, or use more nodes.",
         format_size(need.on_host()), need.offloaded > 0 ? " and what is offloaded" : "",
         format_size(backend_.host_bytes));
  }
}

}  // namespace lockstep
