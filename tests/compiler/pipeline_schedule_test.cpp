#include <map>

#include <gtest/gtest.h>

#include <lockstep/compiler/plan/estimate.h>
#include <lockstep/distributed/passes/pipeline_chunks.h>
#include <lockstep/distributed/pipeline/stage_plan.h>

namespace lockstep {
namespace {

// Forward takes 1 and backward 2.
std::vector<StageTimes> time_stages(const PipelineSchedule& schedule, const PipelineShape& shape,
                                    double transfer = 0) {
  std::vector<StageTimes> stages(shape.stages);
  for (int stage = 0; stage < shape.stages; ++stage) {
    for (const auto& [kind, task, slot] : stage_plan_of(stage, schedule, shape).items) {
      const bool is_with_next = (kind == StagePlan::Item::Kind::send) != task.is_backward;
      stages[stage].passes.push_back(
          kind == StagePlan::Item::Kind::compute
              ? StageTimes::Item{task.is_backward ? 2.0 : 1.0, {}, slot}
              : StageTimes::Item{transfer, (task.chunk + (is_with_next ? 1 : -1)) % shape.stages, slot});
    }
  }
  return stages;
}

// The times of Narayanan et al., "Efficient large-scale language model training on GPU clusters" (2021).
TEST(PipelineSchedule, BlockingTransfersAddNothingToThePublishedBubble) {
  for (const int stages : {2, 3, 4, 8}) {
    for (const int interleave : {1, 2, 3}) {
      for (const int waves : {1, 2, 5}) {
        const PipelineShape shape{stages, interleave, waves * stages};
        const Estimate estimate = Estimate::of(time_stages(training_schedule(shape), shape));
        const int work = shape.micro_batches * interleave;
        EXPECT_EQ(estimate.step_seconds, 3 * (work + stages - 1))
            << stages << " " << interleave << " " << waves;
        EXPECT_NEAR(estimate.bubble, (stages - 1.0) / (work + stages - 1), 1e-12);
      }
    }
  }
}

TEST(PipelineSchedule, ReceivingAheadHidesTransfersBehindPasses) {
  const auto exposed = [](const PipelineShape& shape) {
    return Estimate::of(time_stages(training_schedule(shape), shape, 0.1)).step_seconds -
           Estimate::of(time_stages(training_schedule(shape), shape)).step_seconds;
  };
  EXPECT_LT(exposed({4, 1, 32, /*receives_ahead=*/true}), 0.8 * exposed({4, 1, 32}));
  EXPECT_LT(exposed({4, 3, 32, /*receives_ahead=*/true}), 0.2 * exposed({4, 3, 32}));
}

TEST(PipelineSchedule, MemoryDoesNotGrowWithTheMicroBatches) {
  const PipelineShape plain{4, 1, 100};
  for (int stage = 0; stage < 4; ++stage) {
    EXPECT_EQ(stage_plan_of(stage, training_schedule(plain), plain).slots, 4 - stage);
    EXPECT_LE(stage_plan_of(stage, evaluation_schedule(plain), plain).slots, 2);
  }
  const PipelineShape interleaved{4, 3, 100};
  EXPECT_EQ(stage_plan_of(0, training_schedule(interleaved), interleaved).slots, 3 * 4 + 4 - 1);
}

TEST(PipelineSchedule, AnyNumberOfMicroBatchesRunsEveryTaskOnceAndInOrder) {
  for (int stages = 2; stages <= 5; ++stages) {
    for (int interleave = 1; interleave <= 3; ++interleave) {
      for (int micro_batches = 1; micro_batches <= 12; ++micro_batches) {
        const PipelineShape shape{stages, interleave, micro_batches};
        std::map<std::pair<bool, int>, int> next;
        for (int stage = 0; stage < stages; ++stage) {
          for (const auto& [kind, task, slot] : stage_plan_of(stage, training_schedule(shape), shape).items) {
            if (kind != StagePlan::Item::Kind::compute) continue;
            EXPECT_EQ(task.micro_batch, (next[{task.is_backward, task.chunk}]++));
          }
        }
        EXPECT_EQ(std::ssize(next), 2 * shape.chunks());
        for (const auto& [pass, count] : next) EXPECT_EQ(count, micro_batches);
      }
    }
  }
}

TEST(PipelineChunks, TheHeadCountsAsLayersAndEveryChunkGetsOne) {
  EXPECT_EQ(share_out_blocks(7, 0, 3), (std::vector{2, 2, 3}));
  EXPECT_EQ(share_out_blocks(80, 1, 8), std::vector(8, 10));
  EXPECT_EQ(share_out_blocks(32, 2, 4), (std::vector{8, 8, 9, 7}));
  EXPECT_EQ(share_out_blocks(12, 5, 4), (std::vector{3, 4, 4, 1}));
  EXPECT_EQ(share_out_blocks(4, 100, 4), std::vector(4, 1));
  EXPECT_EQ(share_out_blocks(5, 0, 4), (std::vector{1, 1, 1, 2}));
}

}  // namespace
}  // namespace lockstep
