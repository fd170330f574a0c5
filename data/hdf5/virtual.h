#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <lockstep/data/hdf5/selection.h>

namespace lockstep {

class Hdf5Array;

/// Which element of which other dataset each element of a virtual dataset stands for. HDF5 is not left to
/// follow these: it keeps every source open, and gives fill values for one that it cannot open.
class VirtualMap {
 public:
  /// Returns the dataset of this name in the file at this path.
  using OpenSource = std::function<Hdf5Array&(const std::string& path, const std::string& name)>;

  /// Consecutive elements of a source.
  struct Piece {
    Hdf5Array& source;
    int64_t first;
    int64_t length;
  };

  /// Refuses a dataset unless each of its elements stands for exactly one that exists.
  VirtualMap(Hdf5Id dataset, const Hdf5Array& array, const OpenSource& open_source);

  /// What the elements from this one on stand for, as far as they are consecutive there too.
  Piece piece_from(int64_t element) const;

 private:
  struct Mapping {
    Hdf5Selection here;
    Hdf5Selection there;
    Hdf5Array* source;
    int64_t first_element;
  };

  void check_coverage(const Hdf5Array& array) const;

  std::vector<Mapping> mappings_;  // By first element.
};

}  // namespace lockstep
