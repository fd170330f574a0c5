#include <map>

#include <lockstep/compiler/plan/memory_need.h>

#include "support/tiny_experiment.h"

namespace lockstep {
namespace {

using ShardedProgram = TinyExperiment;

constexpr const char* kLlama100M =
    "model={model_type: llama, vocab_size: 8192, hidden_size: 768, intermediate_size: 2560, "
    "num_attention_heads: 12, "
    "num_hidden_layers: 11}";

/// Of the collectives in a module whose name starts with `prefix`: how many have a matrix product queued
/// beside them, and how many have none.
std::pair<int, int> count_overlaps(const Section& section, std::string_view prefix) {
  std::pair<int, int> counts;
  std::map<int, bool> in_flight;  // by the event that ends each
  bool is_wanted = false;
  for (const Instruction& instruction : section.instructions) {
    if (instruction.collective()) {
      is_wanted = instruction.label.find(prefix) != std::string::npos;
    } else if (instruction.stream == Stream::communication) {
      if (instruction.kind == Instruction::Kind::record && is_wanted) in_flight[instruction.event] = false;
    } else if (instruction.kind == Instruction::Kind::wait) {
      while (!in_flight.empty() && in_flight.begin()->first <= instruction.event)
        ++(in_flight.extract(in_flight.begin()).mapped() ? counts.first : counts.second);
    } else if (instruction.op && instruction.op->name() == "matmul") {
      for (auto& [event, is_hidden] : in_flight) is_hidden = true;
    }
  }
  return counts;
}

const Section& section_named(const RankProgram& built, const std::string& name) {
  const std::vector<Section>& sections = built.program().sections;
  return sections.at(std::ranges::find(sections, name, &Section::name) - sections.begin());
}

TEST_F(ShardedProgram, Zero3GathersAndReducesEachBlockBesideAnothersProducts) {
  const auto built =
      compile({kLlama, "model.num_hidden_layers=6", "parallel.zero=3", "train.micro_batch_size=2"}, 0, 2);
  for (const char* name : {"first pass", "pass", "last pass"}) {
    // Six blocks each way, and the head. The embedding and the first block have no product before them.
    EXPECT_EQ(count_overlaps(section_named(*built, name), "all_gather in the weights"), std::pair(12, 2));
    // The embedding's and the first block's gradients have none after them.
    EXPECT_EQ(count_overlaps(section_named(*built, name), "reduce_scatter"), std::pair(6, 2));
  }
}

TEST_F(ShardedProgram, Zero1GathersOnceAStepDuringForwardAndReducesOnceDuringBackward) {
  const auto built =
      compile({kLlama, "parallel.zero=1", "parallel.bucket_size=16KiB", "train.micro_batch_size=2"}, 0, 2);
  const auto [hidden_gathers, bare_gathers] =
      count_overlaps(section_named(*built, "first pass"), "all_gather");
  const auto [hidden_sums, bare_sums] = count_overlaps(section_named(*built, "last pass"), "reduce_scatter");
  EXPECT_EQ(hidden_gathers + bare_gathers, hidden_sums + bare_sums);
  EXPECT_GT(hidden_gathers, bare_gathers);
  EXPECT_EQ(bare_sums, 2);  // the embedding, and the first block's first matrix
  EXPECT_EQ(count_overlaps(section_named(*built, "pass"), " "), std::pair(0, 0));
}

TEST_F(ShardedProgram, AStageReducesDuringItsLastBackward) {
  const auto built = compile({kLlama, "model.num_hidden_layers=8", "parallel.pipeline=2", "parallel.zero=1",
                              "parallel.bucket_size=16KiB"},
                             0, 4);
  EXPECT_GE(count_overlaps(section_named(*built, "last backward of chunk 0"), "reduce_scatter").first, 4);
}

TEST_F(ShardedProgram, SequenceParallelBackwardGathersAndScattersBesideItsProducts) {
  const auto built = compile({kLlama, "parallel.tensor=2", "parallel.sequence=true"}, 0, 2);
  const Section& pass = section_named(*built, "first pass");
  EXPECT_EQ(count_overlaps(pass, "all_gather (recomputed)"), std::pair(6, 0));
  EXPECT_EQ(count_overlaps(pass, "reduce_scatter (backward) in model.layers"), std::pair(6, 0));
  EXPECT_EQ(count_overlaps(pass, "all_reduce"), std::pair(0, 0));
}

// No placement can do with less than the bytes that are written and still to be read at one time.
size_t live_bytes(const Program& program) {
  size_t most = 0;
  for (const Section& section : program.sections) {
    std::map<Storage, size_t> last_uses;
    std::map<Storage, size_t> sizes;
    for (size_t i = 0; i < section.instructions.size(); ++i) {
      Instruction::for_each_access(section.instructions[i], [&](const Access& access, bool /*is_written*/) {
        last_uses[access.storage] = i;
        sizes[access.storage] = std::max(sizes[access.storage], access.offset + access.bytes);
      });
    }
    std::map<Storage, size_t> alive;
    for (size_t i = 0; i < section.instructions.size(); ++i) {
      Instruction::for_each_access(section.instructions[i], [&](const Access& access, bool /*is_written*/) {
        if (!access.storage.is_state) alive[access.storage] = sizes[access.storage];
      });
      size_t bytes = 0;
      for (const auto& [storage, size] : alive) bytes += size;
      most = std::max(most, bytes);
      std::erase_if(alive, [&](const auto& entry) { return last_uses[entry.first] == i; });
    }
  }
  return most;
}

// The states are left out of both sides, where they would only hide waste.
TEST_F(ShardedProgram, TheTemporariesTakeAtMostATenthMoreThanTheirLiveBytes) {
  const std::vector<std::vector<std::string>> modes{{},
                                                    {"train.recompute=selective"},
                                                    {"train.recompute=full"},
                                                    {"parallel.zero=2"},
                                                    {"parallel.zero=3"},
                                                    {"parallel.zero=3", "train.recompute=full"},
                                                    {"parallel.tensor=4", "parallel.sequence=true"},
                                                    {"parallel.pipeline=2"}};
  for (std::vector<std::string> overrides : modes) {
    const std::string name = testing::PrintToString(overrides);
    overrides.insert(overrides.end(),
                     {kLlama100M, "data.seq_len=512", "train.batch_size=64", "train.micro_batch_size=4"});
    const auto built = compile(overrides, 3, 4);
    size_t temporaries = built->program().arena_bytes;
    for (const State& state : built->program().states) temporaries -= state.footprint();
    const double ratio = static_cast<double>(temporaries) / static_cast<double>(live_bytes(built->program()));
    RecordProperty(name, std::to_string(ratio));
    EXPECT_LE(ratio, 1.1) << name;
  }
}

TEST_F(ShardedProgram, EachZeroStageDividesItsOwnKindOfMemory) {
  for (int zero = 0; zero <= 3; ++zero) {
    const auto built = compile({kLlama100M, "precision=bf16", fmt::format("parallel.zero={}", zero)}, 0, 4);
    const MemoryNeed need = MemoryNeed::of(*built, experiments.back().config);
    const auto parameters = static_cast<double>(count_elements(experiments.back().model.tensors));
    EXPECT_NEAR(static_cast<double>(need.optimizer) / parameters, zero >= 1 ? 3 : 12, 0.01);
    EXPECT_NEAR(static_cast<double>(need.gradients) / parameters, zero >= 2 ? 1 : 4, 0.01);
    EXPECT_NEAR(static_cast<double>(need.weights) / parameters, zero >= 3 ? 0.5 : 2, 0.01);
  }
}

TEST_F(ShardedProgram, AWaitingMicroBatchKeepsWhatItsModeSaysAndNoMore) {
  // In rows of the residual stream, for one layer: two norms' inputs and outputs, queries, keys and values,
  // attention's output, and gate, up and their product.
  constexpr double kInner = 2560.0 / 768;
  const std::vector<std::pair<std::vector<std::string>, double>> modes{
      {{"train.recompute=none"}, 4 + 3 + 1 + 3 * kInner},
      {{"train.recompute=selective"}, 2 + 3 + 1 + 2 * kInner},
      {{"train.recompute=full"}, 1},
      {{"parallel.tensor=4"}, 4 + (3 + 1 + 3 * kInner) / 4},
      {{"parallel.tensor=4", "parallel.sequence=true"}, (4 + 3 + 1 + 3 * kInner) / 4}};
  for (auto [overrides, rows] : modes) {
    overrides.insert(overrides.end(),
                     {kLlama100M, "parallel.pipeline=2", "data.seq_len=512", "train.micro_batch_size=1"});
    const auto built = compile(overrides, 0, 8);
    const State& slot = *std::ranges::find(built->program().states, State::Use::activations, &State::use);
    const double stream_bytes = 512.0 * 768 * sizeof(float);
    const double mailbox = built->layout().parallel.sequence ? 0.25 : 1;
    EXPECT_NEAR((static_cast<double>(slot.bytes) / stream_bytes - mailbox) / built->blocks_by_chunk()[0],
                rows, 0.03)
        << overrides[0];
  }
}

}  // namespace
}  // namespace lockstep
