#include <list>

#include <lockstep/core/verify/collectives.h>
#include <lockstep/train/connect.h>
#include <lockstep/train/engine.h>

namespace lockstep {
namespace {

// The first rank does the check. Replicas issue the same collectives, so it keeps few.
void verify_across_ranks(const World& world, const CollectiveOrder& own) {
  std::vector<Routine> calls;
  world.visit_on_first(own.calls, [&](Routine theirs) { calls.push_back(std::move(theirs)); });
  std::list<CollectiveOrder> distinct;
  std::vector<const CollectiveOrder*> ranks;
  world.visit_on_first(own.collectives, [&](std::vector<IssuedCollective> stops) {
    CollectiveOrder theirs{std::move(stops), std::move(calls[ranks.size()])};
    const auto known = std::ranges::find(distinct, theirs);
    ranks.push_back(known != distinct.end() ? &*known : &distinct.emplace_front(std::move(theirs)));
  });
  verify_collectives(ranks);
  world.barrier();
}

Executor make_executor(const Experiment& experiment, const RankProgram& program, const Backend& backend) {
  try {
    return {program.program(), *backend.device, backend.communicator.get(), experiment.config.cuda.graphs};
  } catch (Error& error) {
    if (error.category == Category::memory) {
      error.message +=
          "\nThe plan fitted, so something else has taken the memory. Lower train.micro_batch_size.";
    }
    throw;
  }
}

}  // namespace

Engine::Engine(const Experiment& experiment, const RankProgram& program, const World& world,
               const Backend& backend)
    : experiment(experiment),
      world(world),
      program(program),
      executor(make_executor(experiment, program, backend)) {
  program.verify();
  for (const Routine& calls : program.trials())
    verify_across_ranks(world, collective_order_of(program.program(), calls));
  if (backend.communicator) connect_groups(world, program.program(), *backend.communicator);
  fill_constants(executor, program.constants());
}

void fill_constants(Executor& executor, const Constants& constants) {
  for (const auto& [name, table] : constants.tables()) {
    if (!table.fill) continue;
    std::vector<std::byte> elements(table.state.spec.bytes());
    table.fill(elements.data());
    executor.write(table.state, elements.data());
  }
}

}  // namespace lockstep
