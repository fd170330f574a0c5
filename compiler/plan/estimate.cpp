#include <array>
#include <cmath>
#include <map>

#include <lockstep/compiler/plan/cost.h>
#include <lockstep/compiler/plan/estimate.h>

namespace lockstep {
namespace {

double collective_seconds(const Collective& collective, const Cluster& cluster) {
  const Hardware& hardware = cluster.hardware;
  const auto [stride, size] = collective.group;
  const bool is_transfer = collective.kind == Collective::Kind::transfer;
  double rate = hardware.node_rate;
  if (int64_t{stride} * (size - 1) >= cluster.ranks_per_node) {
    // A ring enters and leaves a node through the network cards of all its members there.
    const bool is_direct = is_transfer || collective.kind == Collective::Kind::all_to_all;
    const int cards = is_direct ? 1 : std::max(1, cluster.ranks_per_node / stride);
    rate = std::min(rate, cards * hardware.network_rate);
  }
  // A long all-reduce goes up and down a tree. The others go round a ring.
  double hops = is_transfer ? 1 : size - 1;
  if (collective.kind == Collective::Kind::all_reduce) hops = 2 * std::log2(size);
  return hardware.hop_seconds * hops + bytes_exchanged(collective) / rate;
}

struct SectionTimes {
  SectionTimes(const Section& section, const Call& call, const Mesh& mesh, const Cluster& cluster) {
    std::array<double, kStreamCount> clocks{};
    std::vector<double> events(section.events);
    for (const Instruction& instruction : section.instructions) {
      if (!call.runs(instruction)) continue;
      double& clock = clocks[static_cast<size_t>(instruction.stream)];
      if (instruction.kind == Instruction::Kind::record) {
        events[instruction.event] = clock;
      } else if (instruction.kind == Instruction::Kind::wait) {
        clock = std::max(clock, events[instruction.event]);
      } else if (const std::optional<Collective> collective = instruction.collective()) {
        clock += collective_seconds(*collective, cluster);
        count(*collective, instruction.origin, mesh);
      } else {
        const Cost cost = Cost::of(instruction);
        const double seconds = cluster.hardware.kernel_seconds(instruction, cost);
        clock += seconds;
        if (instruction.origin.module.ends_with(".lora")) adapter_seconds += seconds;
        if (!instruction.origin.recomputed)
          product_seconds += cluster.hardware.product_seconds(instruction, cost);
      }
    }
    item.seconds = std::ranges::max(clocks);
  }

  void count(const Collective& collective, const CallSite& origin, const Mesh& mesh) {
    const auto [stride, size] = collective.group;
    if (collective.kind == Collective::Kind::all_reduce && collective.count <= 3)
      return;  // the loss and the norm, which belong to no kind
    if (collective.kind == Collective::Kind::transfer) {
      const bool sends = collective.from == mesh.pipeline.index;
      item.peer = sends ? collective.to : collective.from;
      if (sends) sent.pipeline += bytes_exchanged(collective);
    } else if (stride * size <= mesh.tensor.size()) {
      sent.tensor += bytes_exchanged(collective);
    } else if (collective.group == mesh.expert.group && !origin.module.starts_with("the ")) {
      sent.expert += bytes_exchanged(collective);  // and not "the weights" or "the gradients"
    } else {
      (stride < mesh.pipeline.group.stride ? sent.data : sent.pipeline) += bytes_exchanged(collective);
    }
  }

  StageTimes::Item item;
  double product_seconds = 0;
  double adapter_seconds = 0;
  Traffic sent;
};

}  // namespace

StageTimes StageTimes::of(const RankProgram& program, const Routine& calls, const Cluster& cluster) {
  std::map<std::pair<int, int32_t>, SectionTimes> known;
  StageTimes times;
  for (const Call& call : calls) {
    const Section& section = program.program().sections[call.section];
    const auto& [item, product_seconds, adapter_seconds, sent] =
        known.try_emplace({call.section, call.targets}, section, call, program.mesh(), cluster).first->second;
    times.product_seconds += product_seconds;
    times.adapter_seconds += adapter_seconds;
    times.sent = {times.sent.tensor + sent.tensor, times.sent.data + sent.data,
                  times.sent.pipeline + sent.pipeline, times.sent.expert + sent.expert};
    if (call.micro_batch == kNoMicroBatch) {
      times.update_seconds += item.seconds;
    } else {
      times.passes.push_back(item);
    }
  }
  return times;
}

Estimate Estimate::of(std::span<const StageTimes> stages) {
  std::vector<double> clocks(stages.size());
  std::vector<size_t> done(stages.size());
  const auto next_of = [&](size_t stage) {
    return done[stage] < stages[stage].passes.size() ? &stages[stage].passes[done[stage]] : nullptr;
  };
  double busy = 0;
  for (bool has_moved = true; std::exchange(has_moved, false);) {
    for (size_t stage = 0; stage < stages.size(); ++stage) {
      for (; const StageTimes::Item* item = next_of(stage); ++done[stage], has_moved = true) {
        if (!item->peer) {
          clocks[stage] += item->seconds;
          busy += item->seconds;
          continue;
        }
        const int peer = *item->peer;
        if (next_of(peer) == nullptr || next_of(peer)->peer != stage) break;
        clocks[stage] = clocks[peer] = std::max(clocks[stage], clocks[peer]) + item->seconds;
        ++done[peer];
      }
    }
  }

  const double passes_seconds = std::ranges::max(clocks);
  Estimate estimate{.bubble = 1 - busy / passes_seconds / static_cast<double>(stages.size())};
  for (const StageTimes& stage : stages) {
    estimate.step_seconds = std::max(estimate.step_seconds, passes_seconds + stage.update_seconds);
    estimate.ideal_seconds += stage.product_seconds / static_cast<double>(stages.size());
    estimate.adapter_seconds += stage.adapter_seconds / static_cast<double>(stages.size());
    Traffic& most = estimate.sent;
    most = {std::max(most.tensor, stage.sent.tensor), std::max(most.data, stage.sent.data),
            std::max(most.pipeline, stage.sent.pipeline), std::max(most.expert, stage.sent.expert)};
  }
  return estimate;
}

}  // namespace lockstep
