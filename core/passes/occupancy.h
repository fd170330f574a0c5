#pragma once

#include <cstddef>
#include <vector>

namespace lockstep {

/// Which bytes are taken at which times. It finds room without looking at each buffer that has some.
///
/// Two lifetimes meet if either holds the start of the other. A binary tree over the times answers both
/// questions from a few of its nodes, and in a node, neighbouring buffers merge into one range of bytes.
class Occupancy {
 public:
  /// For the times 0 to `end`, inclusive.
  explicit Occupancy(size_t end) : leaves_(end + 1), starting_(2 * leaves_), lasting_(2 * leaves_) {}

  /// Takes the lowest bytes that are free from `first` to `last` inclusive, and returns their address.
  size_t take_lowest_gap(size_t first, size_t last, size_t bytes);

 private:
  struct Extent {
    size_t begin;
    size_t end;
  };
  using Extents = std::vector<Extent>;  // in order, with gaps between them

  static void add(Extents& extents, Extent added);

  size_t leaves_;
  std::vector<Extents> starting_;  // for each node, of the buffers that start at one of its times
  std::vector<Extents> lasting_;   // and of those that last for all of them, but not for all of its parent's
  std::vector<Extents*> asked_;    // these two only keep their memory between calls
  std::vector<Extents*> told_;
};

}  // namespace lockstep
