#pragma once

#include <span>
#include <string>
#include <vector>

#include <lockstep/data/hdf5/layout.h>

namespace lockstep {

/// What a dataset's attributes say its stored numbers mean, by the conventions of netCDF.
class PackedNumbers {
 public:
  /// They mean themselves.
  PackedNumbers() = default;

  /// Hold the lock on HDF5. `where` names the dataset in messages.
  PackedNumbers(hid_t dataset, const Hdf5Number& number, const std::string& where);

  /// Whether a value that is not missing differs from its stored number.
  bool changes_values() const { return scale_ != 1 || offset_ != 0 || wrap_ != 0; }

  bool marks_missing() const;

  /// Turns stored numbers into their values, with NaN for a missing one.
  void unpack(std::span<double> numbers) const;

 private:
  double as_unsigned(double stored) const { return stored < 0 ? stored + wrap_ : stored; }

  double scale_ = 1;
  double offset_ = 0;
  double wrap_ = 0;  // What makes a negative number unsigned, under `_Unsigned`.
  std::vector<double> missing_;
  std::optional<double> least_;
  std::optional<double> most_;
};

}  // namespace lockstep
