#include <lockstep/compiler/plan/sketcher.h>

#include "support/tiny_experiment.h"

namespace lockstep {
namespace {

class SketcherTest : public TinyExperiment {
 protected:
  const Experiment& gpt2(int layers) {
    return experiments.emplace_back(
        config({kGpt2, fmt::format("model.n_layer={}", layers), "train.batch_size=32", "cuda.reserve=0"}),
        Purpose::train);
  }

  Cluster cluster{Hardware::gpus()[0], 8};
};

TEST_F(SketcherTest, StagesThatAreAlikeShareAProgramAndTheResultIsThatOfAll) {
  const Experiment& experiment = gpt2(19);
  for (const int interleave : {1, 2}) {
    const Layout layout{.ranks = 8, .parallel = {.pipeline = 8, .interleave = interleave}, .micro_batch = 2};
    Sketcher sketcher(experiment, cluster);
    const JobPlan sketch = sketcher.sketch_as_given(layout).value();
    const JobPlan whole = JobPlan::verified(experiment, layout, cluster);
    EXPECT_LE(sketcher.programs_built(), 4);  // the ends, and stages with more and with fewer layers
    EXPECT_EQ(sketch.memory.peak(), whole.memory.peak());
    EXPECT_DOUBLE_EQ(sketch.estimate.step_seconds, whole.estimate.step_seconds);
  }
}

TEST_F(SketcherTest, OneLayoutThatIsFarTooLargeRulesOutOthersAndNoneThatFits) {
  const Experiment& experiment = gpt2(4);
  const auto layout_of = [](int zero, int64_t micro_batch) {
    return Layout{.ranks = 2, .parallel = {.zero = zero}, .micro_batch = micro_batch};
  };
  cluster.hardware.memory_bytes = JobPlan::verified(experiment, layout_of(1, 2), cluster).memory.peak();
  Sketcher sketcher(experiment, cluster);
  for (const int zero : {1, 2, 3}) EXPECT_FALSE(sketcher.sketch_as_given(layout_of(zero, 16)));
  EXPECT_EQ(sketcher.programs_built(), 1);
  for (const int zero : {1, 2, 3}) {
    for (const int64_t micro_batch : {4, 2, 1}) {
      const Layout layout = layout_of(zero, micro_batch);
      EXPECT_EQ(sketcher.sketch_as_given(layout).has_value(),
                JobPlan::verified(experiment, layout, cluster).fits)
          << layout.description() << ", " << micro_batch;
    }
  }
}

TEST_F(SketcherTest, AFirstStageThatOverflowsRulesOutLongerPipelinesButNoneThatFits) {
  const Experiment& experiment = gpt2(16);
  const auto layout_of = [](int stages, int64_t micro_batch) {
    return Layout{.ranks = 8, .parallel = {.pipeline = stages, .zero = 1}, .micro_batch = micro_batch};
  };
  cluster.hardware.memory_bytes = JobPlan::verified(experiment, layout_of(8, 1), cluster).memory.peak();
  Sketcher sketcher(experiment, cluster);
  for (const int stages : {2, 4, 8}) EXPECT_FALSE(sketcher.sketch_as_given(layout_of(stages, 4)));
  EXPECT_EQ(sketcher.programs_built(), 1);
  EXPECT_TRUE(sketcher.sketch_as_given(layout_of(8, 1)));
}

TEST_F(SketcherTest, ASketchOfUnevenRowsLeavesOutSizesOfPassAndHasTheSameResult) {
  std::string lines;
  for (int line = 0; line < 64; ++line) lines += std::string(line == 0 ? 500 : 10 + line, 'a') + "\n";
  write_file_atomically(folder / "lines", lines);
  prepare_sentences({folder / "lines"}, folder / "rows.h5", {}, {}, {});
  const Experiment experiment(
      read_config(parse_yaml(
          "{model: {model_type: bert, vocab_size: 256, hidden_size: 32, intermediate_size: 32, "
          "num_attention_heads: 4, num_hidden_layers: 1},"
          " data: {mask_token: 1, special_tokens: [1]}, train: {steps: 1, batch_size: 16}, output: run}",
          "tiny.yaml", {"data.train=" + (folder / "rows.h5").string()})),
      Purpose::train);
  const Layout layout{.ranks = 1, .micro_batch = 16};
  const auto sections = [&](RankProgram::Sizes sizes) {
    return RankProgram(experiment, layout, 0, cluster.hardware.target, sizes).program().sections.size();
  };
  EXPECT_LT(2 * sections(RankProgram::Sizes::typical), sections(RankProgram::Sizes::all));
  const JobPlan sketch = Sketcher(experiment, cluster).sketch_as_given(layout).value();
  EXPECT_DOUBLE_EQ(sketch.estimate.step_seconds,
                   JobPlan::verified(experiment, layout, cluster).estimate.step_seconds);
}

TEST_F(SketcherTest, APredictionsPassesDoNotFollowTheBatchSizeOfTraining) {
  const std::string data = "data.eval=" + (folder / "tokens.h5").string();
  const Experiment experiment(config({kGpt2, data, "train.batch_size=1"}), Purpose::predict);
  const auto fits = [](const Layout& /*layout*/) { return true; };
  const int64_t rows = with_micro_batch({.ranks = 1}, experiment, DeviceKind::cpu, fits).micro_batch.value();
  EXPECT_GT(rows * 16, 1024);  // of the 2,048 tokens that a CPU's pass may have
  EXPECT_LE(rows * 16, 2048);
}

}  // namespace
}  // namespace lockstep
