#include <algorithm>
#include <array>
#include <deque>
#include <utility>

#include <lockstep/core/passes/lower.h>
#include <lockstep/core/passes/offload.h>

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

/// Lists a section's instructions with the events between them.
class EventInserter {
 public:
  explicit EventInserter(Section& section) : section_(section) {}

  void add(Instruction& instruction) {
    if (instruction.stream == Stream::download && side(Stream::download).compute_is_ahead)
      limit_downloads(dynamic_cast<const HostCopy&>(*instruction.op).transit_bytes);
    if (instruction.stream != Stream::compute) return add_beside(instruction);
    for (Side& other : sides_) join(other, end_of_conflicts(other, instruction));
    add_to_compute(std::move(instruction));
  }

  std::vector<Instruction> finish() {
    for (Side& other : sides_) join(other, other.in_flight.end());
    return std::move(ordered_);
  }

 private:
  struct InFlight {
    const Instruction* instruction;
    int event;
  };
  using Queue = std::deque<InFlight>;

  /// A stream other than that of the kernels.
  struct Side {
    Queue in_flight;               ///< What the compute stream has not waited for.
    bool compute_is_ahead = true;  ///< At first by the copies and sections that come before this one.
  };

  Side& side(Stream stream) { return sides_[static_cast<size_t>(stream) - 1]; }

  static Queue::iterator end_of_conflicts(Side& other, const Instruction& instruction) {
    const auto blocks = [&](const InFlight& earlier) { return conflict(*earlier.instruction, instruction); };
    return std::find_if(other.in_flight.rbegin(), other.in_flight.rend(), blocks).base();
  }

  void add_to_compute(Instruction instruction) {
    ordered_.push_back(std::move(instruction));
    for (Side& other : sides_) other.compute_is_ahead = true;
  }

  // A stream runs in order, so waiting for one of its instructions waits for all before it.
  void join(Side& other, const Queue::iterator& end) {
    if (end == other.in_flight.begin()) return;
    const InFlight& last = *(end - 1);
    add_to_compute({.kind = Instruction::Kind::wait, .event = last.event, .label = last.instruction->label});
    other.in_flight.erase(other.in_flight.begin(), end);
  }

  // Nothing else waits for a download, and its memory is free only once the compute stream has.
  void limit_downloads(size_t bytes) {
    Side& downloads = side(Stream::download);
    auto end = downloads.in_flight.end();
    for (; end != downloads.in_flight.begin() && (end - 1)->instruction->inputs[0].bytes <= bytes; --end)
      bytes -= (end - 1)->instruction->inputs[0].bytes;
    join(downloads, end);
  }

  void add_beside(const Instruction& instruction) {
    using enum Instruction::Kind;
    const Stream stream = instruction.stream;
    Side& own = side(stream);
    if (std::exchange(own.compute_is_ahead, false)) {
      const int fork = section_.events++;
      ordered_.push_back({.kind = record, .stream = Stream::compute, .event = fork});
      ordered_.push_back({.kind = wait, .stream = stream, .event = fork});
    }
    for (Side& other : sides_) {
      if (&other == &own) continue;
      if (const auto end = end_of_conflicts(other, instruction); end != other.in_flight.begin())
        ordered_.push_back({.kind = wait, .stream = stream, .event = (end - 1)->event});
    }
    own.in_flight.push_back({&instruction, section_.events++});
    ordered_.push_back(instruction);
    ordered_.push_back({.kind = record, .stream = stream, .event = own.in_flight.back().event});
  }

  Section& section_;
  std::vector<Instruction> ordered_;
  std::array<Side, kStreamCount - 1> sides_;
};

}  // namespace

void insert_events(Section& section) {
  EventInserter inserter(section);
  for (Instruction& instruction : section.instructions) inserter.add(instruction);
  section.instructions = inserter.finish();
}

}  // namespace lockstep
