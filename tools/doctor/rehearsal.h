#pragma once

#include <map>
#include <vector>

#include <lockstep/core/graph/graph.h>

namespace lockstep {

/// Some calls of kernels on small operands, forward and backward, with contents for those that no call
/// writes.
struct Rehearsal {
  Graph graph;
  std::map<Storage, std::vector<std::byte>> contents;
};

/// Between them they call every built-in kernel, with activations of this type.
std::vector<Rehearsal> rehearsals(DType dtype);

}  // namespace lockstep
