#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include <lockstep/data/files/element_type.h>
#include <lockstep/data/hdf5/library.h>

namespace lockstep {

/// The type of an HDF5 dataset's numbers. An enum, which is how h5py stores booleans, counts as its integers.
/// Elements are read as they are stored and widened here, since HDF5's own conversions clip and round.
class Hdf5Number {
 public:
  /// Refuses a type that is no number. `where` names the dataset in messages.
  Hdf5Number(Hdf5Id type, const std::string& where);

  int64_t stored_bytes() const { return stored_bytes_; }

  bool is_floating() const { return type_.kind == ElementType::Kind::floating; }

  /// Whether it is uint8, and no boolean.
  bool is_byte() const { return is_byte_; }

  /// For a floating-point type, the limit up to which it can hold every whole number.
  std::optional<int64_t> exact_up_to() const { return exact_up_to_; }

  /// Turns `values.size()` stored elements into int64, or stops at one that no int64 equals.
  std::optional<InexactElement> widen(const void* stored, std::span<int64_t> values) const;

  /// Turns them into the nearest doubles.
  void widen(const void* stored, std::span<double> values) const;

 private:
  std::optional<InexactElement> widen_long_doubles(const void* stored, std::span<int64_t> values) const;
  void convert(hid_t native, size_t count, void* elements) const;

  ElementType type_;
  int64_t stored_bytes_;
  bool is_byte_;
  std::optional<int64_t> exact_up_to_;
  std::optional<ElementType> half_;  // If it is float16, which HDF5 would convert bit by bit.
  Hdf5Id unusual_;  // The stored type, such as float16, if HDF5 must first widen it to `type_`.
};

}  // namespace lockstep
