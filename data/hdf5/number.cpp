#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/data/hdf5/number.h>

namespace lockstep {
namespace {

using NumberKind = ElementType::Kind;

bool is_standard(hid_t type) {
  const std::array standard = {H5T_STD_I8LE,  H5T_STD_I8BE,   H5T_STD_U8LE,   H5T_STD_U8BE,   H5T_STD_I16LE,
                               H5T_STD_I16BE, H5T_STD_U16LE,  H5T_STD_U16BE,  H5T_STD_I32LE,  H5T_STD_I32BE,
                               H5T_STD_U32LE, H5T_STD_U32BE,  H5T_STD_I64LE,  H5T_STD_I64BE,  H5T_STD_U64LE,
                               H5T_STD_U64BE, H5T_IEEE_F32LE, H5T_IEEE_F32BE, H5T_IEEE_F64LE, H5T_IEEE_F64BE};
  return std::ranges::any_of(standard, [&](hid_t candidate) { return H5Tequal(type, candidate) > 0; });
}

// PyTables stores booleans as bit fields of one byte.
Hdf5Id underlying_number(Hdf5Id type) {
  if (H5Tget_class(type) == H5T_ENUM) return Hdf5Id(H5Tget_super(type));
  if (H5Tget_class(type) == H5T_BITFIELD && H5Tget_size(type) == 1) return Hdf5Id(H5Tcopy(H5T_STD_U8LE));
  return type;
}

std::string_view describe_class(H5T_class_t type_class) {
  switch (type_class) {
    case H5T_STRING:
      return "strings";
    case H5T_COMPOUND:
      return "records";
    default:
      return "elements of an unusual type";
  }
}

int64_t last_exact_whole_number(hid_t float_type) {
  size_t mantissa_bits = 0;
  H5Tget_fields(float_type, nullptr, nullptr, nullptr, nullptr, &mantissa_bits);
  return int64_t{1} << std::min<size_t>(mantissa_bits + 1, 62);
}

bool is_half(hid_t float_type) {
  using Fields = std::array<size_t, 5>;
  Fields fields{};
  H5Tget_fields(float_type, &fields[0], &fields[1], &fields[2], &fields[3], &fields[4]);
  return H5Tget_size(float_type) == 2 && fields == Fields{15, 10, 5, 0, 10} && H5Tget_ebias(float_type) == 15;
}

}  // namespace

Hdf5Number::Hdf5Number(Hdf5Id type, const std::string& where)
    : is_byte_(H5Tequal(type, H5T_STD_U8LE) > 0 || H5Tequal(type, H5T_STD_U8BE) > 0) {
  type = underlying_number(std::move(type));
  stored_bytes_ = narrow<int64_t>(H5Tget_size(type));
  const H5T_class_t type_class = H5Tget_class(type);
  if (type_class == H5T_FLOAT && H5Tget_size(type) <= sizeof(long double)) {
    type_.kind = NumberKind::floating;
    exact_up_to_ = last_exact_whole_number(type);
  } else if (type_class == H5T_INTEGER && H5Tget_size(type) <= sizeof(int64_t)) {
    type_.kind =
        H5Tget_sign(type) == H5T_SGN_NONE ? NumberKind::unsigned_integer : NumberKind::signed_integer;
  } else {
    fail(Category::data, "{} holds {}, where integers, floats or booleans were expected", where,
         describe_class(type_class));
  }
  const bool swapped = H5Tget_order(type) != H5Tget_order(H5T_NATIVE_INT);
  if (is_floating() && is_half(type)) half_ = {NumberKind::floating, 2, swapped};
  if (is_standard(type)) {
    type_.bytes = stored_bytes_;
    type_.swapped = swapped;
  } else {
    unusual_ = Hdf5Id(H5Tcopy(type));  // A named type would keep its file open.
  }
}

std::optional<InexactElement> Hdf5Number::widen(const void* stored, std::span<int64_t> values) const {
  if (values.empty()) return std::nullopt;
  if (stored_bytes_ > type_.bytes) return widen_long_doubles(stored, values);
  std::memcpy(values.data(), stored, values.size() * stored_bytes_);
  if (unusual_.valid()) {
    const auto lock = lock_hdf5();
    convert(type_.kind == NumberKind::floating         ? H5T_NATIVE_DOUBLE
            : type_.kind == NumberKind::signed_integer ? H5T_NATIVE_INT64
                                                       : H5T_NATIVE_UINT64,
            values.size(), values.data());
  }
  return widen_in_place(type_, values);
}

void Hdf5Number::widen(const void* stored, std::span<double> values) const {
  if (values.empty()) return;
  if (half_ || !unusual_.valid()) {
    std::memcpy(values.data(), stored, values.size() * stored_bytes_);
    widen_in_place(half_.value_or(type_), values);
    return;
  }
  std::vector<long double> room(values.size());
  std::memcpy(room.data(), stored, values.size() * stored_bytes_);
  const auto lock = lock_hdf5();
  convert(H5T_NATIVE_DOUBLE, room.size(), room.data());
  std::memcpy(values.data(), room.data(), values.size_bytes());
}

std::optional<InexactElement> Hdf5Number::widen_long_doubles(const void* stored,
                                                             std::span<int64_t> values) const {
  std::vector<long double> wide(values.size());
  std::memcpy(wide.data(), stored, values.size() * stored_bytes_);
  const auto lock = lock_hdf5();
  convert(H5T_NATIVE_LDOUBLE, wide.size(), wide.data());
  for (int64_t index = 0; index < std::ssize(wide); ++index) {
    const long double value = wide[index];
    const bool is_whole = std::abs(value) < 0x1p63L && std::trunc(value) == value;
    if (!is_whole) return InexactElement{index, fmt::format("{}", value)};
    values[index] = static_cast<int64_t>(value);
  }
  return std::nullopt;
}

void Hdf5Number::convert(hid_t native, size_t count, void* elements) const {
  const Hdf5Check check{Category::data, "cannot convert numbers of an unusual type"};
  check(H5Tconvert(unusual_, native, count, elements, nullptr, H5P_DEFAULT));
}

}  // namespace lockstep
