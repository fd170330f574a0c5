#include <algorithm>
#include <array>
#include <map>

#include <lockstep/compiler/plan/cost.h>
#include <lockstep/compiler/plan/estimate.h>

namespace lockstep {
namespace {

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
        item.until_collective = std::min(item.until_collective, clock);
        clock += cluster.collective_seconds(*collective);
        count(*collective, instruction.origin, mesh);
      } else if (moves_host_state(instruction.stream)) {
        const double bytes = Cost::of(instruction).bytes_exchanged;
        clock += cluster.hardware.start_seconds + bytes / cluster.hardware.host_rate;
        sent[Traffic::host] += bytes;
      } else {
        const Cost cost = Cost::of(instruction);
        const double seconds = cluster.hardware.kernel_seconds(instruction, cost);
        clock += seconds;
        kernel_seconds += seconds;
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
      if (sends) sent[Traffic::pipeline] += bytes_exchanged(collective);
    } else if (stride * size <= mesh.tensor.size()) {
      sent[Traffic::tensor] += bytes_exchanged(collective);
    } else if (collective.group == mesh.context.group && !origin.module.starts_with("the ") &&
               !origin.module.ends_with("mlp")) {
      sent[Traffic::context] += bytes_exchanged(collective);
    } else if (collective.group == mesh.expert.group && !origin.module.starts_with("the ")) {
      sent[Traffic::expert] += bytes_exchanged(collective);  // and not "the weights" or "the gradients"
    } else {
      sent[stride < mesh.pipeline.group.stride ? Traffic::data : Traffic::pipeline] +=
          bytes_exchanged(collective);
    }
  }

  StageTimes::Item item;
  double kernel_seconds = 0;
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
    const auto& [item, kernel_seconds, product_seconds, adapter_seconds, sent] =
        known.try_emplace({call.section, call.targets}, section, call, program.mesh(), cluster).first->second;
    times.product_seconds += product_seconds;
    times.adapter_seconds += adapter_seconds;
    times.kernel_seconds += kernel_seconds;
    std::ranges::transform(times.sent, sent, times.sent.begin(), std::plus());
    if (call.micro_batch == kNoMicroBatch) {
      times.update_seconds += item.seconds;
    } else {
      times.passes.emplace_back(item).slot = call.slot;
    }
  }
  return times;
}

Estimate Estimate::of(std::span<const StageTimes> stages) {
  std::vector<double> clocks(stages.size());
  std::vector<double> links(stages.size());                  // when each has ended its transfers
  std::vector<std::map<int, double>> filled(stages.size());  // and those of each slot
  std::vector<size_t> done(stages.size());
  const auto next_of = [&](size_t stage) {
    return done[stage] < stages[stage].passes.size() ? &stages[stage].passes[done[stage]] : nullptr;
  };
  double busy = 0;
  for (bool has_moved = true; std::exchange(has_moved, false);) {
    for (size_t stage = 0; stage < stages.size(); ++stage) {
      for (; const StageTimes::Item* item = next_of(stage); ++done[stage], has_moved = true) {
        if (!item->peer) {
          clocks[stage] = item->seconds + std::max({clocks[stage], filled[stage][item->slot],
                                                    links[stage] - item->until_collective});
          busy += item->seconds;
          continue;
        }
        const int peer = *item->peer;
        if (next_of(peer) == nullptr || next_of(peer)->peer != stage) break;
        filled[stage][item->slot] = filled[peer][next_of(peer)->slot] = links[stage] = links[peer] =
            std::max({clocks[stage], clocks[peer], links[stage], links[peer]}) + item->seconds;
        ++done[peer];
      }
    }
  }

  const double passes_seconds = std::max(std::ranges::max(clocks), std::ranges::max(links));
  Estimate estimate{.bubble = 1 - busy / passes_seconds / static_cast<double>(stages.size())};
  for (const StageTimes& stage : stages) {
    estimate.step_seconds = std::max(estimate.step_seconds, passes_seconds + stage.update_seconds);
    estimate.ideal_seconds += stage.product_seconds / static_cast<double>(stages.size());
    estimate.adapter_seconds += stage.adapter_seconds / static_cast<double>(stages.size());
    estimate.kernel_seconds += stage.kernel_seconds / static_cast<double>(stages.size());
    std::ranges::transform(estimate.sent, stage.sent, estimate.sent.begin(), std::ranges::max);
  }
  return estimate;
}

}  // namespace lockstep
