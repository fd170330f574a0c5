#pragma once

#include <algorithm>
#include <cstdint>

#include <lockstep/core/graph/collective.h>
#include <lockstep/core/graph/sharding_rule.h>

namespace lockstep {

struct Range {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
  bool operator==(const Range&) const = default;
};

inline Range intersect(Range a, Range b) {
  const int64_t first = std::max(a.first, b.first);
  return {first, std::max<int64_t>(0, std::min(a.end(), b.end()) - first)};
}

/// One rank's place along one direction of the mesh.
struct Axis {
  Axis() = default;
  Axis(Group group, int rank, MeshAxis name = MeshAxis::tensor)
      : name(name), group(group), index(group.index_of(rank)) {}

  int size() const { return group.size; }
  bool is_last() const { return index == size() - 1; }

  /// This rank's part of `total` things that the group shares in order, as evenly as they divide.
  Range share(int64_t total) const {
    const int64_t first = total * index / size();
    return {first, total * (index + 1) / size() - first};
  }

  MeshAxis name = MeshAxis::tensor;
  Group group;
  int index = 0;
};

/// Ranks as a grid of pipeline by data by context by tensor. Neighbouring ranks form a tensor group, which
/// talks the most and so belongs on one host. Stages talk the least, and are farthest apart.
struct Mesh {
  Mesh(int rank, int ranks, int tensor_size, int stages = 1, int expert_size = 1, int context_size = 1)
      : tensor({1, tensor_size}, rank),
        context({tensor_size, context_size}, rank, MeshAxis::context),
        data({tensor_size * context_size, ranks / tensor_size / context_size / stages}, rank, MeshAxis::data),
        peers({tensor_size, ranks / tensor_size / stages}, rank, MeshAxis::data),
        pipeline({ranks / stages, stages}, rank, MeshAxis::pipeline),
        expert({tensor_size, expert_size}, rank, MeshAxis::data),
        expert_replicas({tensor_size * expert_size, peers.size() / expert_size}, rank, MeshAxis::data),
        everyone({1, ranks}, rank) {}

  /// The first and the last stage, which share a tied embedding. Only their ranks may ask.
  Axis pipeline_ends() const {
    return {{pipeline.group.stride * (pipeline.size() - 1), 2}, everyone.index, MeshAxis::pipeline};
  }

  Axis tensor;
  Axis context;  ///< Splits the tokens of a pass.
  Axis data;     ///< Splits the batch.
  Axis peers;    ///< Those two together: the ranks that use the same weights on other tokens.
  Axis pipeline;
  Axis expert;           ///< Neighbours among the peers, which share the experts.
  Axis expert_replicas;  ///< The rest of the peers: the ranks that have the same experts.
  Axis everyone;
};

}  // namespace lockstep
