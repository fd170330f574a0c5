#include <algorithm>

#include <lockstep/compiler/rank_program.h>
#include <lockstep/core/verify/collectives.h>
#include <lockstep/core/verify/memory.h>

#include "support/failure.h"
#include "support/tiny_experiment.h"

namespace lockstep {
namespace {

bool is_collective(const Instruction& instruction) {
  return instruction.collective().has_value();
}

using RankProgramTest = TinyExperiment;

const std::vector<Instruction>& last_pass(const RankProgram& built) {
  return built.program().sections[built.step()->calls.end()[-2].section].instructions;
}

TEST_F(RankProgramTest, AllRanksOfALargeMeshAgreeAndASwapIsCaught) {
  for (const char* model : {kGpt2, kLlama}) {
    std::deque<CollectiveOrder> orders;
    std::vector<const CollectiveOrder*> ranks(20);
    for (int rank = 0; rank < 20; ++rank) {
      const auto built =
          compile({model, "parallel.tensor=4", "parallel.bucket_size=2KiB", "train.micro_batch_size=1"}, rank,
                  20, {DeviceKind::cuda});
      ranks[rank] = &orders.emplace_back(collective_order_of(built->program(), built->step()->calls));
    }
    verify_collectives(ranks);
    // The all-reduces of an attention and an MLP are alike but for their labels.
    std::swap(orders[7].collectives[1], orders[7].collectives[2]);
    EXPECT_TRUE(mentions(failure_of([&] { verify_collectives(ranks); }), "rank 7 is at"));
  }
}

// `plan` builds only the first and the last replica.
TEST_F(RankProgramTest, AllReplicasHaveOneOrderOfCollectivesAndOneArena) {
  for (const char* zero : {"parallel.zero=0", "parallel.zero=1", "parallel.zero=2", "parallel.zero=3"}) {
    const std::vector<std::string> overrides{kGpt2, zero, "parallel.tensor=2", "parallel.pipeline=2",
                                             "parallel.sequence=true"};
    for (const int first : {1, 10}) {
      const auto model = compile(overrides, first, 20);
      for (int replica = 1; replica < 5; ++replica) {
        const auto other = compile(overrides, first + 2 * replica, 20);
        EXPECT_TRUE(collective_order_of(other->program(), other->step()->calls) ==
                    collective_order_of(model->program(), model->step()->calls));
        EXPECT_EQ(other->program().arena_bytes, model->program().arena_bytes);
      }
    }
  }
}

TEST_F(RankProgramTest, NoWaitOfARealStepCanBeDropped) {
  const auto sound = compile({kGpt2, "parallel.tensor=2", "model.n_layer=1"}, 1, 4);
  int dropped = 0;
  for (size_t i = 0; i < last_pass(*sound).size(); ++i) {
    const Instruction& wait = last_pass(*sound)[i];
    if (wait.kind != Instruction::Kind::wait || wait.stream != Stream::compute) continue;
    Program broken = sound->program();
    std::vector<Instruction>& instructions = broken.sections[0].instructions;
    instructions.erase(instructions.begin() + static_cast<ptrdiff_t>(i));
    EXPECT_EQ(failure_of([&] { verify_memory(broken, sound->step()->calls); }).category, Category::internal)
        << wait.label;
    ++dropped;
  }
  EXPECT_GE(dropped, 7);  // one for each tensor-parallel collective, at least
}

TEST_F(RankProgramTest, GradientBucketsTravelWhileBackwardRuns) {
  const auto compiled = compile({kLlama, "parallel.bucket_size=16KiB", "train.micro_batch_size=2"}, 0, 2);
  for (const Call& call : std::span(compiled->step()->calls).first(2)) {
    EXPECT_TRUE(std::ranges::none_of(compiled->program().sections[call.section].instructions, is_collective));
  }

  const std::vector<Instruction>& list = last_pass(*compiled);
  const auto is_in = [](const char* module) {
    return [=](const Instruction& i) { return i.origin.module == module; };
  };
  const auto bucket = std::ranges::find_if(list, is_in("the gradients from lm_head.weight"));
  const auto first_layer = std::find_if(bucket, list.end(), is_in("model.layers.0.mlp.down_proj"));
  ASSERT_NE(first_layer, list.end());
  EXPECT_TRUE(first_layer->origin.backward);
  EXPECT_GE(std::count_if(bucket, first_layer, is_collective), 3);
  const auto holds_compute = [](const Instruction& i) {
    return i.kind == Instruction::Kind::wait && i.stream == Stream::compute;
  };
  EXPECT_EQ(std::ranges::find_if(list, holds_compute), list.end() - 1);
}

TEST_F(RankProgramTest, ATensorParallelGradientTravelsBesideTheWeightsProduct) {
  const auto compiled = compile({kLlama, "parallel.tensor=2"}, 0, 2);
  const std::vector<Instruction>& list = last_pass(*compiled);
  const std::string place = " (backward) in model.layers.1.mlp.gate_proj+up_proj";
  const auto reduce = std::ranges::find(list, "all_reduce" + place, &Instruction::label);
  ASSERT_NE(reduce, list.end());
  EXPECT_EQ(reduce[2].label, "matmul" + place);
}

TEST_F(RankProgramTest, MicroBatchesRepeatASectionAndSaveMemory) {
  const auto whole = compile({kLlama, "train.batch_size=100"});
  const auto split = compile({kLlama, "train.batch_size=100", "train.micro_batch_size=1"});
  EXPECT_EQ(split->program().sections.size(), 3U);
  EXPECT_EQ(split->step()->calls.size(), 101U);
  EXPECT_LT(split->program().arena_bytes * 4, whole->program().arena_bytes);
}

TEST_F(RankProgramTest, TheLogitsOfAWholeBatchNeverExistAndEachChunksAreMadeOnce) {
  constexpr size_t kTokens = 8192;
  constexpr size_t kVocabulary = 50000;
  const auto compiled =
      compile({kLlama, "model.vocab_size=50000", "train.batch_size=512", "train.micro_batch_size=512"});
  EXPECT_LT(compiled->program().arena_bytes, kTokens * kVocabulary * sizeof(float) / 8);
  const auto count = [&](std::string_view op) {
    return std::ranges::count_if(last_pass(*compiled), [&](const Instruction& i) {
      return i.origin.module == "lm_head" && i.op->name() == op;
    });
  };
  const auto chunks = count("cross_entropy") / 2;  // one kernel for the logits, and one for the sum
  EXPECT_GT(chunks, 1);
  EXPECT_EQ(count("matmul"), 3 * chunks);
}

TEST_F(RankProgramTest, EveryResidualAddIsFused) {
  const auto compiled = compile({kLlama});
  const auto is_forward_add = [](const Instruction& i) {
    return i.op->name() == "add" && !i.origin.backward;
  };
  EXPECT_TRUE(std::ranges::none_of(last_pass(*compiled), is_forward_add));
}

}  // namespace
}  // namespace lockstep
