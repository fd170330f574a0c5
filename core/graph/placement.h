#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace lockstep {

/// How a tensor lies along one axis of the mesh, as in PyTorch's DTensor.
struct Placement {
  enum class Kind {
    sharded,     ///< Each rank has its own part of one axis.
    replicated,  ///< All have the same values.
    partial,     ///< The tensor is the sum of theirs.
    varying,     ///< They differ, in a way that no rule describes.
  };

  /// A stretch of an axis that is shared out by itself. A fused QKV has three.
  struct Segment {
    int64_t whole = 0;
    int64_t own = 0;  ///< This rank's part.

    bool operator==(const Segment&) const = default;
  };

  static Placement sharded(int axis, std::vector<Segment> segments) {
    int64_t size = 0;
    for (const Segment& segment : segments) size += segment.own;
    return {Kind::sharded, axis, size, 1, std::move(segments)};
  }

  bool is_sharded() const { return kind == Kind::sharded; }
  bool operator==(const Placement&) const = default;

  Kind kind = Kind::replicated;

  // If it is sharded, this rank has `size` places, which are `inner` indices of `axis` apart. After a reshape
  // they can reach into the axes before that one.
  int axis = 0;
  int64_t size = 0;
  int64_t inner = 1;
  std::vector<Segment> segments;  ///< Empty for samples and tokens, which cannot be cut or joined.
};

}  // namespace lockstep
