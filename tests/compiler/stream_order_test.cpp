#include "compiler/simulated_rank.h"
#include "support/tiny_experiment.h"

namespace lockstep {
namespace {

class StreamOrder : public TinyExperiment {
 protected:
  void build(const std::vector<std::string>& overrides, int ranks) {
    for (int rank = 0; rank < ranks; ++rank) {
      const RankProgram& built = *built_.emplace_back(compile(overrides, rank, ranks));
      programs.push_back(built.program());
      batches_.push_back(
          loaders_.emplace_back(*experiments.back().train_data, built.step()->split.loader_options()).next());
    }
  }

  /// Two steps in one legal order.
  std::string train(unsigned seed) const {
    std::deque<SimulatedRank> ranks;
    for (size_t rank = 0; rank < built_.size(); ++rank)
      ranks.emplace_back(*built_[rank], programs[rank], batches_[rank], 2);
    run_in_some_order(ranks, seed);

    std::string bytes;
    for (const SimulatedRank& rank : ranks) {
      EXPECT_TRUE(rank.has_ended());
      bytes += rank.update_state().updates == 2 ? rank.lasting_bytes() : kSkipped;
    }
    return bytes;
  }

  void expect_the_same_bits(const std::vector<std::string>& overrides, int ranks) {
    build(overrides, ranks);
    const std::string first = train(0);
    EXPECT_EQ(first.find(kSkipped), std::string::npos);
    for (unsigned seed = 1; seed < 5; ++seed) EXPECT_TRUE(train(seed) == first) << "seed " << seed;
  }

  static constexpr const char* kSkipped = "a step was skipped";
  std::vector<Program> programs;

 private:
  std::vector<std::unique_ptr<RankProgram>> built_;
  std::deque<Loader> loaders_;
  std::vector<HostBatch> batches_;
};

TEST_F(StreamOrder, DataAndTensorParallel) {
  expect_the_same_bits({kGpt2, "parallel={tensor: 2, bucket_size: 4KiB}", "train.micro_batch_size=2"}, 4);
}

TEST_F(StreamOrder, SlicesOfSharedTokens) {
  expect_the_same_bits({kLlama, "parallel={tensor: 2, sequence: true, slices: 2, zero: 2}", "precision=fp8"},
                       4);
}

TEST_F(StreamOrder, Zero1OnATiedPipeline) {
  expect_the_same_bits(
      {kGpt2, "parallel={tensor: 2, pipeline: 2, zero: 1, bucket_size: 4KiB}", "train.micro_batch_size=2"},
      8);
}

TEST_F(StreamOrder, Zero2WithSharedHeadsAndPaddedSequenceShares) {
  expect_the_same_bits({kLlama, "model.num_key_value_heads=1", "data.seq_len=15", "precision=bf16",
                        "train.recompute=selective", "train.micro_batch_size=3",
                        "parallel={tensor: 2, sequence: true, zero: 2, bucket_size: 4KiB}"},
                       4);
}

TEST_F(StreamOrder, Zero3OnAnInterleavedPipelineWithFullRecompute) {
  expect_the_same_bits({kGpt2, "model.n_layer=5", "train.recompute=full", "train.micro_batch_size=1",
                        "parallel={pipeline: 2, interleave: 2, zero: 3}"},
                       6);
}

TEST_F(StreamOrder, OptimizersThatSeeWholeTensorsOnUnevenShares) {
  expect_the_same_bits(
      {kLlama, "model.intermediate_size=51", "precision=bf16", "loss.label_smoothing=0.1",
       "optimizer={type: muon, ns_steps: 2, ema_decay: 0.9, groups: {a: {match: [mlp, norm], type: lamb}}}",
       "parallel={tensor: 2, zero: 2, bucket_size: 4KiB}"},
      6);
}

TEST_F(StreamOrder, ADroppedWaitWouldShow) {
  build({kLlama, "parallel.zero=3"}, 2);
  const std::string sound = train(0);
  std::vector<Instruction>& instructions = programs[1].sections[0].instructions;
  instructions.erase(std::ranges::find_if(instructions, [](const Instruction& i) {
    return i.kind == Instruction::Kind::wait &&
           i.label.find("the weights from model.layers.1") != std::string::npos;
  }));
  EXPECT_FALSE(train(0) == sound);
}

}  // namespace
}  // namespace lockstep
