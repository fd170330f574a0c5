#pragma once

#include <string>
#include <vector>

namespace lockstep {

struct Host {
  std::string name;  ///< As the launcher knows it.
  int ranks = 0;     ///< That it can run, or in a placement, that it does.
};

/// The hosts that mpirun's `options` list, in order but with this one first. It takes those options away, and
/// refuses others that place ranks. Hosts with too few slots for the job's `ranks` share the rest evenly.
std::vector<Host> take_hosts(std::vector<std::string>& options, int ranks);

/// Fills the hosts in order with whole tensor groups, and leaves out those that get none.
std::vector<Host> place_ranks(const std::vector<Host>& hosts, int ranks, int tensor);

int count_ranks(const std::vector<Host>& hosts);

}  // namespace lockstep
