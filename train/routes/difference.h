#pragma once

#include <optional>
#include <span>
#include <string>

#include <lockstep/core/base/dtype.h>

namespace lockstep {

/// Where two results of the type `dtype`, from operands of the type `precision`, differ by more than
/// rounding explains. A number that is not finite always does.
std::optional<std::string> find_difference(std::span<const std::byte> got, std::span<const std::byte> wanted,
                                           DType dtype, DType precision);

}  // namespace lockstep
