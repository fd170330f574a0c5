#include <filesystem>
#include <new>

#include <lockstep/core/base/error.h>
#include <lockstep/core/base/strings.h>

namespace lockstep {

std::string_view name_of(Category category) {
  switch (category) {
    case Category::config:
      return "config";
    case Category::data:
      return "data";
    case Category::memory:
      return "memory";
    case Category::numerical:
      return "numerical";
    case Category::device:
      return "device";
    case Category::distributed:
      return "distributed";
    case Category::io:
      return "io";
    case Category::internal:
      break;
  }
  return "internal";
}

Error::Error(Category category, std::string message)
    : category(category), message(std::move(message)), recoverable(category == Category::distributed) {}

Error Error::from_current_exception() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {Category::memory, "the host is out of memory"};
  } catch (const std::filesystem::filesystem_error& error) {
    return {Category::io, fmt::format("{}: {}", error.path1().string(), error.code().message())};
  } catch (const std::exception& error) {
    return {Category::internal, error.what()};
  }
}

std::string Error::report() const {
  std::string text = fmt::format("error[{}]", name_of(category));
  if (rank) text += fmt::format(" rank {}", *rank);
  if (step) text += fmt::format("{} step {}", rank ? "," : "", *step);
  return text + ": " + with_hanging_indent(operation.empty() ? message : message + "\nin " + operation);
}

void fail_invariant(std::string_view invariant, std::source_location where) {
  fail(Category::internal, "expected that {}\nat {}:{}. This is a bug in Lockstep.", invariant,
       where.file_name(), where.line());
}

}  // namespace lockstep
