#include <lockstep/core/verify_collectives.h>
#include <lockstep/train/replica.h>

namespace lockstep {
namespace {

// The first rank does the check, since it takes memory in proportion to the number of ranks.
void verify_across_ranks(const World& world, const Program& program, const Routine& routine) {
  std::vector<Rendezvous> own = list_collectives(program, routine);
  const std::vector<size_t> lengths = world.all_gather_values(own.size());
  if (world.is_first()) {
    std::vector<std::vector<Rendezvous>> lists{std::move(own)};
    for (int rank = 1; rank < world.size(); ++rank) {
      world.receive(std::as_writable_bytes(std::span(lists.emplace_back(lengths[rank]))), rank);
    }
    verify_collectives(lists);
  } else {
    world.send(std::as_bytes(std::span(own)), 0);
  }
  world.barrier();
}

Executor make_executor(const Experiment& experiment, const RankProgram& program, const Backend& backend) {
  try {
    return {program.program(), *backend.device, backend.communicator.get(), experiment.config.cuda.graphs};
  } catch (Error& error) {
    if (error.category == Category::memory) {
      error.message += "\nLower train.micro_batch_size, or raise parallel.tensor.";
    }
    throw;
  }
}

}  // namespace

Replica::Replica(const Experiment& experiment, const RankProgram& program, const World& world,
                 const Backend& backend)
    : experiment(experiment),
      world(world),
      program(program),
      executor(make_executor(experiment, program, backend)) {
  if (program.step()) verify_across_ranks(world, program.program(), program.step()->calls);
  if (program.evaluation()) verify_across_ranks(world, program.program(), program.evaluation()->calls);
  for (const auto& [name, table] : program.constants().tables()) {
    std::vector<std::byte> elements(table.state.spec.bytes());
    table.fill(elements.data());
    executor.write(table.state, elements.data());
  }
}

}  // namespace lockstep
