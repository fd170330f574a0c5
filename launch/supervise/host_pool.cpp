#include <algorithm>
#include <numeric>

#include <lockstep/compiler/plan/fewer_ranks.h>
#include <lockstep/core/base/log.h>
#include <lockstep/launch/supervise/host_pool.h>
#include <lockstep/train/start.h>

namespace lockstep {
namespace {

// A GPU is known only by its generation, which is enough to rank layouts.
Hardware hardware_like(const ProbeAnswer& answer) {
  Hardware hardware = Hardware::cpu(answer.target.threads, 0);
  if (answer.target.kind == DeviceKind::cuda) {
    hardware = *std::ranges::min_element(Hardware::gpus(), {}, [&](const Hardware& gpu) {
      return std::abs(gpu.target.compute_capability - answer.target.compute_capability);
    });
  }
  hardware.target = answer.target;
  hardware.memory_bytes = answer.available_bytes;
  return hardware;
}

std::string some_ranks(int count) {
  return fmt::format("{} rank{}", count, count == 1 ? "" : "s");
}

}  // namespace

HostPool::HostPool(std::vector<Host> hosts, const Layout& given, int least_ranks)
    : hosts_(std::move(hosts)), given_(given), least_ranks_(least_ranks), layout_(given) {
  if (const int placed = count_ranks(placement()); placed < given.ranks) {
    fail(Category::config, "in whole tensor groups of {}, the hosts' slots hold only {} of the {}",
         given.parallel.tensor, placed, some_ranks(given.ranks));
  }
}

std::vector<std::string> HostPool::overrides() const {
  std::vector<std::string> changes = layout_.overrides(given_.parallel);
  for (const std::string& unchanged : given_.overrides(layout_.parallel)) std::erase(changes, unchanged);
  return changes;
}

bool HostPool::leave_out_unfit(std::optional<Blame> blame, const std::vector<ProbeResult>& probes,
                               const Config& config) {
  Reasons unfit;
  for (size_t i = 0; i < hosts_.size(); ++i) {
    if (!probes[i].answer) unfit[hosts_[i].name] = "which cannot run ranks: " + probes[i].trouble;
  }
  const std::string blamed = blame ? host_of(blame->rank) : "";
  if (!blamed.empty() && blame->is_device_fault) {
    unfit.emplace(blamed, fmt::format("where rank {} had a device error", blame->rank));
  } else if (!blamed.empty() && unfit.empty() && ++mishaps_[blamed] > 1) {
    // That is only a suspicion, so the host stays if the job cannot do without it.
    const Reasons suspect{{blamed, fmt::format("which has lost a rank {} times", mishaps_[blamed])}};
    const std::optional<Layout> layout = layout_without(suspect, probes, config);
    if (layout) leave_out(suspect, *layout);
    return layout.has_value();
  }
  if (unfit.empty()) return false;
  const std::optional<Layout> layout = layout_without(unfit, probes, config);
  if (!layout) give_up(unfit);
  leave_out(unfit, *layout);
  return true;
}

std::string HostPool::host_of(int rank) const {
  for (const Host& host : placement()) {
    if (rank < host.ranks) return host.name;
    rank -= host.ranks;
  }
  return "";
}

std::vector<int> HostPool::room_without(const Reasons& unfit) const {
  std::vector<int> room;
  for (const Host& host : hosts_) {
    if (!unfit.contains(host.name)) room.push_back(host.ranks);
  }
  return room;
}

std::optional<Layout> HostPool::layout_without(const Reasons& unfit, const std::vector<ProbeResult>& probes,
                                               const Config& config) const {
  const std::vector<int> room = room_without(unfit);
  if (std::reduce(room.begin(), room.end()) < least_ranks_) return std::nullopt;
  const std::optional<Layout> kept = with_fewer_replicas(given_, room, least_ranks_);
  if (kept && kept->ranks == given_.ranks) return kept;  // a spare host takes the place

  ProbeAnswer smallest{.available_bytes = SIZE_MAX};
  for (size_t i = 0; i < hosts_.size(); ++i) {
    if (!unfit.contains(hosts_[i].name) && probes[i].answer->available_bytes < smallest.available_bytes)
      smallest = *probes[i].answer;
  }
  Config resumed = config;
  adopt_precision_of_run(resumed);
  // The data may be on the other hosts alone.
  for (const Experiment::Data data : {Experiment::Data::open, Experiment::Data::leave_closed}) {
    try {
      Experiment experiment(resumed, Purpose::train, data);
      experiment.settle_precision(smallest.target.kind);
      return layout_for_fewer_ranks(experiment, given_, hardware_like(smallest), room, least_ranks_);
    } catch (const Error& error) {
      if (data == Experiment::Data::leave_closed) warn("cannot tell which layouts fit: " + error.message);
    }
  }
  return kept;
}

void HostPool::give_up(const Reasons& unfit) const {
  const std::vector<int> room = room_without(unfit);
  const int left = std::reduce(room.begin(), room.end());
  std::string message = fmt::format("the hosts that are left can run {}, and ", some_ranks(left));
  message += left < least_ranks_
                 ? fmt::format("--min-ranks is {}", least_ranks_)
                 : fmt::format("no layout of at least {} (--min-ranks) fits them", least_ranks_);
  if (left >= least_ranks_ && given_.is_bitwise)
    message += "\nUnder train.bitwise only the replicas and the ZeRO stage can change.";
  for (const auto& [name, reason] : unfit) message += fmt::format("\nLeft out {}, {}", name, reason);
  throw Error(Category::distributed, message);
}

void HostPool::leave_out(const Reasons& unfit, const Layout& layout) {
  for (const auto& [name, reason] : unfit) notice(fmt::format("leaving out {}, {}", name, reason));
  std::erase_if(hosts_, [&](const Host& host) { return unfit.contains(host.name); });
  layout_ = layout;
  notice(fmt::format("going on with {} of {}, as {}", layout.ranks, some_ranks(given_.ranks),
                     layout.description()));
}

}  // namespace lockstep
