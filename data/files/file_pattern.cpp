#include <algorithm>
#include <string_view>
#include <tuple>

#include <glob.h>
#include <unistd.h>

#include <lockstep/core/base/error.h>
#include <lockstep/data/files/file_pattern.h>

namespace lockstep {
namespace {

// Each number loses its leading zeros and gains its length, so that the keys sort as plain text.
std::string natural_key(std::string_view name) {
  std::string key;
  while (!name.empty()) {
    const size_t digits = std::min(name.find_first_not_of("0123456789"), name.size());
    if (digits == 0) {
      key += name.front();
    } else {
      const size_t zeros = std::min(name.find_first_not_of('0'), digits);
      key += fmt::format("{:04}{}", digits - zeros, name.substr(zeros, digits - zeros));
    }
    name.remove_prefix(std::max<size_t>(digits, 1));
  }
  return key;
}

std::vector<std::string> matches_of(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  if (paths.empty()) fail(Category::data, "no file matches {}", pattern);
  std::ranges::sort(paths, {}, [](const std::string& path) { return std::tuple(natural_key(path), path); });
  return paths;
}

}  // namespace

std::vector<std::string> expand_patterns(const std::vector<std::string>& patterns) {
  std::vector<std::string> paths;
  for (const std::string& pattern : patterns) {
    if (pattern.find_first_of("*?[") == std::string::npos || access(pattern.c_str(), F_OK) == 0) {
      paths.push_back(pattern);
    } else {
      std::ranges::move(matches_of(pattern), std::back_inserter(paths));
    }
  }
  return paths;
}

}  // namespace lockstep
