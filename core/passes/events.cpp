#include <algorithm>
#include <deque>
#include <utility>

#include <lockstep/core/passes/lower.h>

namespace lockstep {
namespace {

bool conflict(const Instruction& first, const Instruction& second) {
  bool found = false;
  Instruction::for_each_access(first, [&](const Access& a, bool a_is_written) {
    Instruction::for_each_access(second, [&](const Access& b, bool b_is_written) {
      found |= (a_is_written || b_is_written) && a.storage == b.storage && a.offset < b.offset + b.bytes &&
               b.offset < a.offset + a.bytes;
    });
  });
  return found;
}

struct InFlight {
  const Instruction* collective;
  int event;
};

}  // namespace

void insert_events(Section& section) {
  using enum Instruction::Kind;
  std::vector<Instruction> ordered;
  std::deque<InFlight> in_flight;
  bool compute_is_ahead = true;  // by the copies and sections that come before this one

  // The stream runs in order, so waiting for one collective waits for all before it.
  const auto join = [&](const std::deque<InFlight>::iterator& end) {
    if (end == in_flight.begin()) return;
    const InFlight& last = *(end - 1);
    ordered.push_back(
        {.kind = wait, .stream = Stream::compute, .event = last.event, .label = last.collective->label});
    in_flight.erase(in_flight.begin(), end);
  };

  for (Instruction& instruction : section.instructions) {
    if (instruction.stream == Stream::compute) {
      const auto blocks = [&](const InFlight& earlier) { return conflict(*earlier.collective, instruction); };
      join(std::find_if(in_flight.rbegin(), in_flight.rend(), blocks).base());
      ordered.push_back(std::move(instruction));
      compute_is_ahead = true;
      continue;
    }
    if (std::exchange(compute_is_ahead, false)) {
      const int fork = section.events++;
      ordered.push_back({.kind = record, .stream = Stream::compute, .event = fork});
      ordered.push_back({.kind = wait, .stream = Stream::communication, .event = fork});
    }
    in_flight.push_back({&instruction, section.events++});
    ordered.push_back(instruction);
    ordered.push_back({.kind = record, .stream = Stream::communication, .event = in_flight.back().event});
  }
  join(in_flight.end());
  section.instructions = std::move(ordered);
}

}  // namespace lockstep
