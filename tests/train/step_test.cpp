#include <cmath>
#include <cstdlib>
#include <new>

#include <lockstep/kernels/cpu/device.h>
#include <lockstep/launch/rank/host.h>
#include <lockstep/train/batch_queue.h>
#include <lockstep/train/weights.h>

#include "support/tiny_experiment.h"

namespace {
thread_local size_t allocations = 0;
}  // namespace

void* operator new(size_t bytes, const std::nothrow_t& /*unused*/) noexcept {
  ++allocations;
  return std::malloc(bytes);
}

void* operator new(size_t bytes) {
  if (void* block = operator new(bytes, std::nothrow)) return block;
  throw std::bad_alloc();
}

void operator delete(void* block) noexcept {
  std::free(block);
}

void operator delete(void* block, size_t /*bytes*/) noexcept {
  std::free(block);
}

namespace lockstep {
namespace {

/// One CPU rank that is stepped by hand.
class Stepper {
 public:
  explicit Stepper(Config config)
      : experiment_(std::move(config), Purpose::train),
        backend_{std::make_unique<cpu::CpuDevice>(1)},
        program_(experiment_, Layout::of(experiment_.config, 1), 0, backend_.device->target()),
        engine_(experiment_, program_, world_, backend_),
        queue_(engine_.executor, *engine_.program.step(), engine_.program.optimizer()->state()),
        loader_(*experiment_.train_data, engine_.program.step()->split.loader_options()) {
    fill_weights(engine_, starting_weights({}, 1, experiment_.model));
    const UpdateState initial = engine_.program.optimizer()->initial_state();
    for (const StateRef& state : program_.optimizer()->group_states())
      engine_.executor.write(state, &initial);
  }

  UpdateState step() { return step_on(next_batch(), 1e-2F); }

  const HostBatch& next_batch() { return loader_.next(); }

  /// Dropout draws the same masks every time.
  UpdateState step_on(const HostBatch& batch, float rate) {
    queue_.submit(batch, {.learning_rate = rate});
    return queue_.take<UpdateState>();
  }

 private:
  World world_;
  Experiment experiment_;
  Backend backend_;
  RankProgram program_;
  Engine engine_;
  BatchQueue queue_;
  Loader loader_;
};

using StepTest = TinyExperiment;

// oneDNN takes its own packing buffers from malloc, which this does not count.
TEST_F(StepTest, ASteadyStateStepAllocatesNothing) {
  for (const char* model : {kGpt2, kLlama}) {
    Stepper stepper(config({model, "precision=bf16", "train.micro_batch_size=4"}));
    for (int i = 0; i < 2; ++i) stepper.step();
    const size_t before = allocations;
    for (int i = 0; i < 5; ++i) stepper.step();
    EXPECT_EQ(allocations, before);
  }
}

TEST_F(StepTest, ALossInSeveralChunksEqualsOneInASingleChunk) {
  // 1,200 tokens are three uneven chunks; passes of 400 have one each.
  Stepper chunked(config({kGpt2, "train.batch_size=75", "train.micro_batch_size=75"}));
  Stepper plain(config({kGpt2, "train.batch_size=75", "train.micro_batch_size=25"}));
  for (int i = 0; i < 3; ++i) {
    const UpdateState got = chunked.step();
    const UpdateState wanted = plain.step();
    EXPECT_NEAR(got.loss, wanted.loss, 1e-5);
    EXPECT_NEAR(got.gradient_norm, wanted.gradient_norm, 1e-5 * wanted.gradient_norm);
  }
}

// A small step of plain SGD lowers the loss by the rate times the gradient's squared norm.
TEST_F(StepTest, LoraWithDropoutHasTheGradientOfItsLoss) {
  for (const char* groups : {"seed=1", "optimizer.groups={apart: {match: v_proj}}"}) {
    Stepper stepper(
        config({kLlama, "model.initializer_range=0.3", "finetune.lora={rank: 2, dropout: 0.5}",
                "optimizer={type: sgd, momentum: 0, weight_decay: 0}", groups, "train.micro_batch_size=5"}));
    const HostBatch& batch = stepper.next_batch();
    for (int i = 0; i < 5; ++i) stepper.step_on(batch, 0.1F);  // until B is not zero, and A has a gradient
    constexpr float kRate = 2e-3F;
    const UpdateState before = stepper.step_on(batch, kRate);
    const UpdateState after = stepper.step_on(batch, 0);
    const float predicted = kRate * before.gradient_norm * after.gradient_norm;
    EXPECT_NEAR(before.loss - after.loss, predicted, 0.005 * predicted);
  }
}

TEST(Cores, RanksGetEqualSharesThatDoNotOverlap) {
  const std::vector<Core> cores{{0, 8}, {1, 9}, {2, 10}, {3, 11}, {4, 12}, {5, 13}, {6, 14}};
  EXPECT_EQ(share_cores(cores, 0, 3), (std::vector<Core>{{0, 8}, {1, 9}}));
  EXPECT_EQ(share_cores(cores, 1, 3), (std::vector<Core>{{2, 10}, {3, 11}}));
  EXPECT_EQ(share_cores(cores, 2, 3), (std::vector<Core>{{4, 12}, {5, 13}}));
  EXPECT_EQ(share_cores(cores, 5, 8), cores);
}

}  // namespace
}  // namespace lockstep
