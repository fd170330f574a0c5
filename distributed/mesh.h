#pragma once

#include <cstdint>

#include <lockstep/core/collective.h>

namespace lockstep {

struct Range {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
  bool operator==(const Range&) const = default;
};

/// One rank's place along one direction of the mesh.
struct Axis {
  Group group;
  int index = 0;

  int size() const { return group.size; }

  /// This rank's part of `total` things that the group shares in order, as evenly as they divide.
  Range share(int64_t total) const {
    const int64_t first = total * index / size();
    return {first, total * (index + 1) / size() - first};
  }
};

/// Ranks as a grid of data by tensor. Neighbouring ranks form a tensor group, which talks the most and so
/// belongs on one host.
struct Mesh {
  Mesh() = default;
  Mesh(int rank, int ranks, int tensor_size)
      : data{{rank % tensor_size, tensor_size, ranks / tensor_size}, rank / tensor_size},
        tensor{{rank - rank % tensor_size, 1, tensor_size}, rank % tensor_size} {}

  Axis data;
  Axis tensor;
};

}  // namespace lockstep
