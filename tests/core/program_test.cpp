#include <algorithm>

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/passes/lower.h>
#include <lockstep/core/passes/simplify.h>
#include <lockstep/core/verify/collectives.h>
#include <lockstep/core/verify/memory.h>
#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/ops.h>

#include "support/failure.h"

namespace lockstep {
namespace {

constexpr int64_t kElements = 1024;
constexpr size_t kBytes = kElements * sizeof(float);
const Axis kPair{{.size = 2}, 0};
const Routine kOnce{{0}};

/// A program of one section, over vectors of one size.
struct Builder {
  Tensor state() { return {graph, states.add("state", {DType::f32, {kElements}})}; }
  void keep(Tensor x) { record_into({state()}, Write::replace, Cast(DType::f32), {x}); }
  static Tensor copy(Tensor x) { return record(Cast(DType::f32), {x})[0]; }

  Program finish() {
    Program program{states.states(), {lower(hoist_collectives(remove_dead_nodes(graph)), "test", {})}};
    plan_memory(program);
    return program;
  }

  size_t temporary_bytes() { return finish().arena_bytes - states.states().size() * kBytes; }

  StateTable states;
  Graph graph;
};

// "k" for a kernel, "C" for a collective and "w" where compute waits.
std::string outline(const Program& program) {
  std::string text;
  for (const Instruction& instruction : program.sections[0].instructions) {
    const bool on_compute = instruction.stream == Stream::compute;
    if (instruction.kind == Instruction::Kind::run) text += on_compute ? 'k' : 'C';
    if (instruction.kind == Instruction::Kind::wait && on_compute) text += 'w';
  }
  return text;
}

// A collective with two unrelated kernels to run beside.
Program overlapped_program() {
  Builder b;
  const Tensor partial = Builder::copy(b.state());
  b.keep(Builder::copy(b.state()));
  b.keep(sum_partials(partial, kPair));
  return b.finish();
}

TEST(Lowering, ACollectiveStartsAsEarlyAndIsAwaitedAsLateAsPossible) {
  EXPECT_EQ(outline(overlapped_program()), "kCkkwk");
}

TEST(Lowering, ASectionEndsByWaitingForItsLastCollective) {
  Builder b;
  sum_in_place(b.state(), kPair);
  EXPECT_EQ(outline(b.finish()), "Cw");
}

TEST(Lowering, AnOutputOverwritesAnInputOnlyIfThatIsDead) {
  Builder chain;
  Tensor x = Builder::copy(chain.state());
  for (int i = 0; i < 5; ++i) x = x + x;
  chain.keep(x);
  EXPECT_EQ(chain.temporary_bytes(), kBytes);

  Builder reused;
  const Tensor y = Builder::copy(reused.state());
  reused.keep((y + y) + y);
  EXPECT_EQ(reused.temporary_bytes(), 2 * kBytes);
}

TEST(Planner, BuffersThatAreNeverAliveTogetherShareMemory) {
  Builder b;
  Tensor x = b.state();
  for (int i = 0; i < 9; ++i) x = Builder::copy(x);
  b.keep(x);
  EXPECT_EQ(b.temporary_bytes(), 2 * kBytes);
}

TEST(Planner, ACollectivesInputLivesUntilItIsAwaited) {
  Builder b;
  const Tensor gathered = all_gather(Builder::copy(b.state()), kPair);
  b.keep(Builder::copy(b.state()));
  b.keep(gathered.part(0, {kElements}));
  EXPECT_EQ(b.temporary_bytes(), 4 * kBytes);  // by list order, the second copy could replace the first
}

TEST(Planner, RandomGraphsPassTheVerifier) {
  EXPECT_TRUE(rc::check([] {
    Builder b;
    const std::vector<Tensor> shared{b.state(), b.state()};
    std::vector<Tensor> values = shared;
    for (int i = *rc::gen::inRange(1, 60); i > 0; --i) {
      const Tensor x = *rc::gen::elementOf(values);
      switch (*rc::gen::inRange(0, 6)) {
        case 0:
          values.push_back(x + *rc::gen::elementOf(values));
          break;
        case 1:
          values.push_back(cast(cast(x, DType::bf16), DType::f32));
          break;
        case 2:
          values.push_back(sum_partials(x, kPair));
          break;
        case 3:
          values.push_back(all_gather(x, kPair).part(kElements, {kElements}));
          break;
        case 4:
          sum_in_place(x, kPair);
          break;
        default:
          record_into({*rc::gen::elementOf(shared)}, Write::accumulate, Cast(DType::f32), {Builder::copy(x)});
      }
    }
    b.keep(values.back());
    verify_memory(b.finish(), kOnce);
  }));
}

TEST(VerifyMemory, CatchesEveryDroppedWait) {
  const Program sound = overlapped_program();
  verify_memory(sound, kOnce);
  int dropped = 0;
  for (size_t i = 0; i < sound.sections[0].instructions.size(); ++i) {
    Program broken = sound;
    std::vector<Instruction>& instructions = broken.sections[0].instructions;
    if (instructions[i].kind != Instruction::Kind::wait) continue;
    instructions.erase(instructions.begin() + static_cast<ptrdiff_t>(i));
    EXPECT_TRUE(mentions(failure_of([&] { verify_memory(broken, kOnce); }), "all_reduce"));
    ++dropped;
  }
  EXPECT_EQ(dropped, 2);
}

TEST(VerifyMemory, CatchesTwoLiveBuffersAtOneAddress) {
  Builder b;
  const Tensor first = Builder::copy(b.state());
  b.keep(Builder::copy(b.state()));
  b.keep(first);
  Program program = b.finish();
  std::vector<Instruction>& list = program.sections[0].instructions;
  list[1].outputs[0].address = list[2].inputs[0].address = list[0].outputs[0].address;
  EXPECT_TRUE(
      mentions(failure_of([&] { verify_memory(program, kOnce); }), "reads memory that holds a result of"));
}

TEST(VerifyMemory, CatchesWritesOutsideATemporarysOwnPlace) {
  Builder b;
  b.keep(Builder::copy(Builder::copy(b.state())));
  const Program sound = b.finish();
  const auto with_output_at = [&](size_t address) {
    Program broken = sound;
    broken.sections[0].instructions[1].outputs[0].address = address;
    return failure_of([&] { verify_memory(broken, kOnce); });
  };
  EXPECT_TRUE(mentions(with_output_at(sound.state_addresses[0]), "across a state's border"));
  EXPECT_TRUE(mentions(with_output_at(sound.arena_bytes - 4), "past the arena"));
  EXPECT_TRUE(
      mentions(with_output_at(sound.sections[0].instructions[1].inputs[0].address), "output 0 over input 0"));
}

/// Section 0 saves a vector in its slot, and section 1 reads it.
Program slotted_program() {
  StateTable states;
  const StateRef outside = states.add("outside", {DType::f32, {kElements}});
  const StateRef slot = states.add("slot", outside.spec);
  states.reserve_slots(slot.state, 2);
  Program program{states.states()};
  for (const auto& [to, from] : {std::pair{slot, outside}, {outside, slot}}) {
    Graph graph;
    copy_into({graph, to}, {graph, from});
    program.sections.push_back(lower(hoist_collectives(remove_dead_nodes(graph)), "test", {}));
  }
  plan_memory(program);
  return program;
}

TEST(VerifyMemory, CatchesMicroBatchesThatGetInEachOthersSlots) {
  const Program program = slotted_program();
  const auto save = [](int micro_batch, int slot) { return Call{0, micro_batch, 0, slot}; };
  const auto load = [](int micro_batch, int slot) { return Call{1, micro_batch, 0, slot}; };
  const auto failure = [&](const Routine& routine) {
    return failure_of([&] { verify_memory(program, routine); });
  };
  verify_memory(program, {save(0, 0), save(1, 1), load(0, 0), save(2, 0), load(1, 1), load(2, 0)});
  EXPECT_TRUE(mentions(failure({save(0, 0), save(1, 0), load(0, 0), load(1, 0)}), "does not hold it"));
  EXPECT_TRUE(mentions(failure({save(0, 0), load(0, 1)}), "does not hold it"));
  EXPECT_TRUE(mentions(failure({save(0, 0), load(0, 0), load(1, 0)}), "another micro-batch"));
  EXPECT_TRUE(mentions(failure({save(0, 2), load(0, 2)}), "past its slot"));
}

IssuedCollective sum(Group group, int64_t count = 8, char label = 'a') {
  return {0, {Collective::Kind::all_reduce, group, DType::f32, count}, {label}};
}

IssuedCollective transfer(int from, int to) {
  return {0, {Collective::Kind::transfer, {.size = 3}, DType::f32, 8, from, to}};
}

void play(const std::vector<std::vector<IssuedCollective>>& ranks) {
  std::deque<CollectiveOrder> orders;
  std::vector<const CollectiveOrder*> pointers(ranks.size());
  for (size_t i = 0; i < ranks.size(); ++i)
    pointers[i] = &orders.emplace_back(CollectiveOrder{ranks[i], kOnce});
  verify_collectives(pointers);
}

Error failure_of_ranks(const std::vector<std::vector<IssuedCollective>>& ranks) {
  return failure_of([&] { play(ranks); });
}

TEST(VerifyCollectives, CatchesRanksThatDisagree) {
  const Group both = kPair.group;
  EXPECT_TRUE(
      mentions(failure_of_ranks({{sum(both, 8)}, {sum(both, 9)}}), "all_reduce of 9 fp32 among ranks 0, 1"));
  EXPECT_TRUE(mentions(failure_of_ranks({{sum(both)}, {}}), "rank 1 has no collective left"));
  const IssuedCollective a = sum(both, 8, 'a');
  const IssuedCollective b = sum(both, 8, 'b');
  EXPECT_TRUE(mentions(failure_of_ranks({{a, b}, {b, a}}), "disagree"));

  const CollectiveOrder in_order{{a}, {{0, 0}, {0, 1}}};
  const CollectiveOrder swapped{{a}, {{0, 1}, {0, 0}}};
  EXPECT_TRUE(
      mentions(failure_of([&] { verify_collectives({{&in_order, &swapped}}); }), "for micro-batch 1"));
}

TEST(VerifyCollectives, CatchesACycleInWhichEveryGroupAgrees) {
  const IssuedCollective row = sum({1, 2});
  const IssuedCollective column = sum({2, 2});
  play({{row, column}, {row, column}, {row, column}, {row, column}});
  EXPECT_TRUE(
      mentions(failure_of_ranks({{row, column}, {column, row}, {column, row}, {row, column}}), "for ever"));
}

TEST(VerifyCollectives, CatchesSendsThatWaitForEachOther) {
  const IssuedCollective first = transfer(0, 1);
  const IssuedCollective second = transfer(1, 2);
  const IssuedCollective third = transfer(2, 0);
  play({{first, third}, {first, second}, {second, third}});
  EXPECT_TRUE(mentions(failure_of_ranks({{first, third}, {second, first}, {third, second}}), "for ever"));
  EXPECT_TRUE(mentions(failure_of_ranks({{first, transfer(1, 0)}, {transfer(1, 0), first}, {}}),
                       "from rank 1 to rank 0"));
}

}  // namespace
}  // namespace lockstep
