#include <algorithm>
#include <map>
#include <sstream>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/distributed/health/roll_call.h>

namespace lockstep {
namespace {

constexpr size_t kMostListed = 6;

// "rank 3", "ranks 0, 1, 2, 4, 5, 6 and 1017 more"
std::string list_ranks(const std::vector<int>& ranks) {
  const size_t listed = std::min(ranks.size(), kMostListed);
  return fmt::format("rank{} {}{}", ranks.size() > 1 ? "s" : "",
                     fmt::join(std::span(ranks).first(listed), ", "),
                     listed < ranks.size() ? fmt::format(" and {} more", ranks.size() - listed) : "");
}

// A line for each place where ranks are, the earliest step first.
std::string list_places(std::span<const std::optional<Whereabouts>> answers) {
  std::map<std::pair<int64_t, std::string>, std::vector<int>> places;
  for (int rank = 0; rank < std::ssize(answers); ++rank) {
    if (answers[rank]) places[{answers[rank]->step, answers[rank]->what}].push_back(rank);
  }
  std::string lines;
  size_t count = 0;
  for (const auto& [place, ranks] : places) {
    if (count++ == kMostListed) break;
    const std::string when =
        place.first > 0 ? fmt::format("at step {}", place.first) : "before the first step";
    lines += fmt::format("\n{}: {} in {}", list_ranks(ranks), when, place.second);
  }
  return lines;
}

}  // namespace

std::string Whereabouts::encode() const {
  return fmt::format("{} {} {} {}", idle.count(), step, static_cast<int>(depends), what);
}

Whereabouts Whereabouts::decode(const std::string& text) {
  std::istringstream stream(text);
  Whereabouts answer;
  double seconds = 0;
  int depends = 0;
  stream >> seconds >> answer.step >> depends;
  std::getline(stream.ignore(), answer.what);
  answer.idle = Seconds(seconds);
  answer.depends = static_cast<activity::Depends>(depends);
  return answer;
}

void RollCall::add(int rank, Whereabouts answer, Clock::time_point now) {
  if (!answers_.at(rank)) --missing_;
  answers_[rank] = std::move(answer);
  last_answer_ = now;
}

bool RollCall::is_over(Clock::time_point now) const {
  return missing_ == 0 || now - last_answer_ >= patience(static_cast<int>(answers_.size()));
}

std::optional<Error> diagnose_stall(std::span<const std::optional<Whereabouts>> answers,
                                    std::span<const std::string> hosts, Seconds timeout) {
  std::vector<int> silent;
  std::vector<int> stuck;
  bool some_progress = false;
  int64_t step = 0;
  for (int rank = 0; rank < std::ssize(answers); ++rank) {
    const std::optional<Whereabouts>& answer = answers[rank];
    if (!answer) {
      silent.push_back(rank);
      continue;
    }
    step = std::max(step, answer->step);
    some_progress |= answer->idle < timeout;
    if (answer->idle >= timeout && answer->depends == activity::Depends::on_itself) stuck.push_back(rank);
  }
  if (silent.empty() && stuck.empty() && some_progress) return std::nullopt;

  const std::vector<int>& culprits = silent.empty() ? stuck : silent;
  std::string cause = "every rank is waiting for a device or the network";
  if (!culprits.empty()) {
    const int first = culprits.front();
    cause = fmt::format("rank {} on {} {}", first, hosts[first],
                        silent.empty() ? "is stuck in " + answers[first]->what : "does not respond");
    if (culprits.size() > 1)
      cause += fmt::format("; likewise {}", list_ranks({culprits.begin() + 1, culprits.end()}));
  }
  Error error(
      Category::distributed,
      fmt::format("{}{}\nNothing has moved for {:g} s (faults.timeout). The same command resumes the run.",
                  cause, list_places(answers), timeout.count()));
  if (!culprits.empty()) error.rank = culprits.front();
  if (step > 0) error.step = step;
  return error;
}

}  // namespace lockstep
