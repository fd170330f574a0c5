#pragma once

#include <functional>
#include <string>

#include <lockstep/core/base/error.h>

namespace lockstep {

/// "category: message" of the error that `action` throws.
inline std::string refusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return fmt::format("{}: {}", name_of(error.category), error.message);
  }
  return "nothing was refused";
}

}  // namespace lockstep
