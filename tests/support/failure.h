#pragma once

#include <gtest/gtest.h>

#include <lockstep/core/base/error.h>

namespace lockstep {

/// The error that `action` throws. The test fails if it throws none.
template <class Action>
Error failure_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  ADD_FAILURE() << "no error was thrown";
  return {Category::internal, ""};
}

inline testing::AssertionResult mentions(const Error& error, std::string_view words) {
  if (error.message.find(words) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "\"" << words << "\" is not in: " << error.message;
}

}  // namespace lockstep
