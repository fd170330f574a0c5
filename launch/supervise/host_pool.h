#pragma once

#include <map>

#include <lockstep/experiment/layout.h>
#include <lockstep/launch/supervise/host_probes.h>

namespace lockstep {

/// The hosts of a job that may go on without some of them, and its layout on those that are left.
class HostPool {
 public:
  /// `given` is the user's layout, which all `hosts` together must have room for.
  HostPool(std::vector<Host> hosts, const Layout& given, int least_ranks);

  const std::vector<Host>& hosts() const { return hosts_; }
  std::vector<Host> placement() const { return place_ranks(hosts_, layout_.ranks, layout_.parallel.tensor); }

  /// Those that turn the user's layout into the present one.
  std::vector<std::string> overrides() const;

  /// What a failure says about the host of a rank.
  struct Blame {
    int rank;
    bool
        is_device_fault;  ///< Otherwise the rank was killed or stood still, which can happen on a sound host.
  };

  /// Leaves out the hosts that are unfit, by `blame` and by their `probes`, and lays the job out on the rest.
  /// Returns whether there were any. It is a `distributed` error if the rest are too few.
  bool leave_out_unfit(std::optional<Blame> blame, const std::vector<ProbeResult>& probes,
                       const Config& config);

 private:
  using Reasons = std::map<std::string, std::string>;  ///< For leaving out each host.

  std::string host_of(int rank) const;
  std::vector<int> room_without(const Reasons& unfit) const;
  std::optional<Layout> layout_without(const Reasons& unfit, const std::vector<ProbeResult>& probes,
                                       const Config& config) const;
  [[noreturn]] void give_up(const Reasons& unfit) const;
  void leave_out(const Reasons& unfit, const Layout& layout);

  std::vector<Host> hosts_;
  const Layout given_;
  const int least_ranks_;
  Layout layout_;
  std::map<std::string, int> mishaps_;
};

}  // namespace lockstep
