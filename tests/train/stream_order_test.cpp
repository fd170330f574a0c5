#include <random>

#include "train/simulated_rank.h"
#include "train/tiny_experiment.h"

namespace lockstep {
namespace {

constexpr size_t kCollectives = static_cast<size_t>(Stream::communication);

// Does the collective that `rank` is at, if all who take part are there.
bool try_collective(std::deque<SimulatedRank>& ranks, int rank, const Collective& what) {
  const bool is_transfer = what.kind == Collective::Kind::transfer;
  std::vector<int> members;
  std::vector<std::byte*> results;
  std::vector<std::vector<float>> sent;
  for (int i = 0; i < what.group.size; ++i) {
    if (is_transfer && i != what.from && i != what.to) continue;
    const SimulatedRank& member = ranks[members.emplace_back(what.group.member(rank, i))];
    const SimulatedRank::Work* work = member.ready(kCollectives);
    if (work == nullptr || work->instruction->collective() != what) return false;
    for (const Access& output : work->instruction->outputs) {
      const bool is_own_part = what.kind == Collective::Kind::reduce_scatter && output.bytes > what.bytes();
      results.push_back(member.locate(output, *work) + (is_own_part ? i * what.bytes() : 0));
    }
    for (const Access& input : work->instruction->inputs) {
      const bool is_own_part = what.kind == Collective::Kind::all_gather && input.bytes > what.bytes();
      std::vector<float>& values =
          sent.emplace_back(is_own_part ? what.count : input.bytes / size_of(what.dtype));
      convert(member.locate(input, *work) + (is_own_part ? i * what.bytes() : 0), what.dtype, values.data(),
              DType::f32, values.size());
    }
  }

  std::vector<float> all = sent[0];
  for (const std::vector<float>& more : std::span(sent).subspan(1)) {
    if (what.kind == Collective::Kind::all_gather) {
      all.insert(all.end(), more.begin(), more.end());
    } else {
      std::ranges::transform(all, more, all.begin(), std::plus<>());
    }
  }
  const bool scatters = what.kind == Collective::Kind::reduce_scatter;
  for (size_t i = 0; i < results.size(); ++i) {
    convert(&all[scatters ? i * what.count : 0], DType::f32, results[i], what.dtype,
            scatters ? what.count : all.size());
  }
  for (const int member : members) ranks[member].advance(kCollectives);
  return true;
}

bool try_to_advance(std::deque<SimulatedRank>& ranks, int rank, size_t stream) {
  const SimulatedRank::Work* work = ranks[rank].ready(stream);
  if (work == nullptr) return false;
  if (work->instruction != nullptr && work->instruction->collective())
    return try_collective(ranks, rank, *work->instruction->collective());
  ranks[rank].advance(stream);
  return true;
}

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

  /// Two steps in one legal order. Seed 0 keeps collectives as late as can be, and seed 1 as early.
  std::string train(unsigned seed) const {
    std::deque<SimulatedRank> ranks;
    std::vector<std::pair<int, size_t>> streams;
    for (int rank = 0; rank < std::ssize(built_); ++rank) {
      ranks.emplace_back(*built_[rank], programs[rank], batches_[rank], 2);
      streams.insert(streams.end(), {{rank, 0}, {rank, 1}});
    }
    std::mt19937 random(seed);
    do {
      std::ranges::shuffle(streams, random);
      if (seed < 2)
        std::ranges::partition(streams, [&](const auto& stream) { return stream.second == seed; });
    } while (std::ranges::any_of(
        streams, [&](const auto& stream) { return try_to_advance(ranks, stream.first, stream.second); }));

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
