#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <lockstep/core/graph/tensor_spec.h>
#include <lockstep/data/hdf5/library.h>

namespace lockstep {

/// Evenly spaced blocks of an array, as slices with steps give them. Its members are numbered in row-major
/// order, as the array's elements are.
class Hdf5Selection {
 public:
  /// Neighbours that are consecutive both as members and as elements.
  struct Run {
    int64_t first;
    int64_t length;
  };

  static bool is_regular(hid_t space);

  /// The regular selection of `space` in an array of this shape, unless it reaches outside. An unlimited
  /// selection ends where the array does.
  static std::optional<Hdf5Selection> within(const Shape& shape, hid_t space);

  int64_t size() const;

  /// The elements from this member on.
  Run elements_from(int64_t member) const;

  /// The members from this element on, if it is selected.
  std::optional<Run> members_from(int64_t element) const;

  /// Takes these elements out of the selection of `space`.
  void deselect_in(hid_t space) const;

 private:
  struct Axis {
    int64_t extent;
    int64_t start;
    int64_t stride;
    int64_t count;
    int64_t block;

    int64_t members() const { return count * block; }
    bool is_whole() const { return block == extent; }
  };

  static std::optional<Axis> fit(hsize_t extent, hsize_t start, hsize_t stride, hsize_t count, hsize_t block);

  std::vector<Axis> axes_;  // The last one first.
};

}  // namespace lockstep
