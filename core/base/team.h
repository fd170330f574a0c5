#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// Ranks that share out some work on files. By default it is this process alone.
struct Team {
  /// Neighbouring tasks, which often need the same file, go to one rank. A few are spread over all hosts.
  bool has_task(size_t task, size_t tasks) const {
    return task * static_cast<size_t>(size) / tasks == static_cast<size_t>(rank);
  }

  /// Each rank works out `compute(task)` for its own tasks, and gets the results of all. All ranks call it.
  template <class Compute>
  std::vector<int64_t> share(size_t tasks, const Compute& compute) const {
    struct Result {
      size_t task;
      int64_t value;
    };
    std::vector<Result> own;
    for (size_t task = 0; task < tasks; ++task) {
      if (has_task(task, tasks)) own.push_back({task, static_cast<int64_t>(compute(task))});
    }
    std::vector<int64_t> all(tasks);
    const std::string_view bytes(reinterpret_cast<const char*>(own.data()), own.size() * sizeof(Result));
    for (const std::string& theirs : all_gather(bytes)) {
      std::vector<Result> results(theirs.size() / sizeof(Result));
      std::ranges::copy(theirs, reinterpret_cast<char*>(results.data()));
      for (const auto& [task, value] : results) all.at(task) = value;
    }
    return all;
  }

  int rank = 0;
  int size = 1;
  std::function<std::vector<std::string>(std::string_view)> all_gather = [](std::string_view own) {
    return std::vector{std::string(own)};
  };
};

}  // namespace lockstep
