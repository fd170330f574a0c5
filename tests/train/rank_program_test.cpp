#include <algorithm>

#include <lockstep/core/verify_collectives.h>
#include <lockstep/core/verify_memory.h>
#include <lockstep/train/rank_program.h>

#include "support/failure.h"
#include "train/tiny_experiment.h"

namespace lockstep {
namespace {

bool is_collective(const Instruction& instruction) {
  return instruction.kind == Instruction::Kind::run && instruction.stream == Stream::communication;
}

class RankProgramTest : public TinyExperiment {
 protected:
  struct Compiled {
    Program program;
    Routine step;

    const std::vector<Instruction>& last_pass() const {
      return program.sections[step.end()[-2].section].instructions;
    }
  };

  Compiled compile(const std::vector<std::string>& overrides, int rank = 0, int ranks = 1,
                   Target target = {}) const {
    Experiment experiment(config(overrides), Purpose::train, rank, ranks);
    const RankProgram built(experiment, target);
    return {built.program(), built.step()->calls};
  }

  std::vector<std::vector<Rendezvous>> collectives_of(const std::vector<std::string>& overrides,
                                                      int ranks) const {
    std::vector<std::vector<Rendezvous>> lists;
    for (int rank = 0; rank < ranks; ++rank) {
      const Compiled compiled = compile(overrides, rank, ranks, {DeviceKind::cuda});
      lists.push_back(list_collectives(compiled.program, compiled.step));
    }
    return lists;
  }
};

TEST_F(RankProgramTest, AllRanksOfALargeMeshAgreeAndASwapIsCaught) {
  for (const char* model : {kGpt2, kLlama}) {
    auto lists = collectives_of(
        {model, "parallel.tensor=4", "parallel.bucket_size=2KiB", "train.micro_batch_size=1"}, 20);
    verify_collectives(lists);
    std::swap(lists[7][1],
              lists[7][2]);  // the all-reduces of an attention and an MLP, alike but for their labels
    EXPECT_TRUE(mentions(failure_of([&] { verify_collectives(lists); }), "rank 7 is at"));
  }
}

TEST_F(RankProgramTest, NoWaitOfARealStepCanBeDropped) {
  const Compiled sound = compile({kGpt2, "parallel.tensor=2", "model.n_layer=1"}, 1, 4);
  int dropped = 0;
  for (size_t i = 0; i < sound.last_pass().size(); ++i) {
    const Instruction& wait = sound.last_pass()[i];
    if (wait.kind != Instruction::Kind::wait || wait.stream != Stream::compute) continue;
    Program broken = sound.program;
    std::vector<Instruction>& instructions = broken.sections[0].instructions;
    instructions.erase(instructions.begin() + static_cast<ptrdiff_t>(i));
    EXPECT_EQ(failure_of([&] { verify_memory(broken, sound.step); }).category, Category::internal)
        << wait.label;
    ++dropped;
  }
  EXPECT_GE(dropped, 7);  // one for each tensor-parallel collective, at least
}

TEST_F(RankProgramTest, GradientBucketsTravelWhileBackwardRuns) {
  const Compiled compiled = compile({kLlama, "parallel.bucket_size=16KiB", "train.micro_batch_size=2"}, 0, 2);
  for (const Call& call : std::span(compiled.step).first(2)) {
    EXPECT_TRUE(std::ranges::none_of(compiled.program.sections[call.section].instructions, is_collective));
  }

  const std::vector<Instruction>& list = compiled.last_pass();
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
  const Compiled compiled = compile({kLlama, "parallel.tensor=2"}, 0, 2);
  const std::vector<Instruction>& list = compiled.last_pass();
  const std::string place = " (backward) in model.layers.1.mlp.gate_proj+up_proj";
  const auto reduce = std::ranges::find(list, "all_reduce" + place, &Instruction::label);
  ASSERT_NE(reduce, list.end());
  EXPECT_EQ(reduce[2].label, "matmul" + place);
}

TEST_F(RankProgramTest, MicroBatchesRepeatASectionAndSaveMemory) {
  const Compiled whole = compile({kLlama, "train.batch_size=100"});
  const Compiled split = compile({kLlama, "train.batch_size=100", "train.micro_batch_size=1"});
  EXPECT_EQ(split.program.sections.size(), 4U);
  EXPECT_EQ(split.step[1].repeats, 98);
  EXPECT_LT(split.program.arena_bytes * 4, whole.program.arena_bytes);
}

TEST_F(RankProgramTest, TheLogitsOfAWholeBatchNeverExistAndEachChunksAreMadeOnce) {
  constexpr size_t kTokens = 8192;
  constexpr size_t kVocabulary = 50000;
  const Compiled compiled =
      compile({kLlama, "model.vocab_size=50000", "train.batch_size=512", "train.micro_batch_size=512"});
  EXPECT_LT(compiled.program.arena_bytes, kTokens * kVocabulary * sizeof(float) / 8);
  const auto count = [&](std::string_view op) {
    return std::ranges::count_if(compiled.last_pass(), [&](const Instruction& i) {
      return i.origin.module == "lm_head" && i.op->name() == op;
    });
  };
  EXPECT_EQ(count("matmul"), 3 * count("logit_stats"));
}

TEST_F(RankProgramTest, EveryResidualAddIsFused) {
  const Compiled compiled = compile({kLlama});
  const auto is_forward_add = [](const Instruction& i) {
    return i.op->name() == "add" && !i.origin.backward;
  };
  EXPECT_TRUE(std::ranges::none_of(compiled.last_pass(), is_forward_add));
}

}  // namespace
}  // namespace lockstep
