#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>

#include <lockstep/core/verify/memory.h>

namespace lockstep {
namespace {

constexpr size_t kCompute = static_cast<size_t>(Stream::compute);

/// For each stream, how many of its instructions are known to have ended.
using Clock = std::array<uint64_t, kStreamCount>;

struct Use {
  const Instruction* instruction = nullptr;
  uint64_t time = 0;  // on that instruction's stream
};

/// The micro-batch and chunk that a call works on.
using Job = std::pair<int, int>;

Job job_of(const Call& call) {
  return {call.micro_batch, call.chunk};
}

/// The history of a range of the arena.
struct Cell {
  std::optional<Storage> contents;
  uint64_t call = 0;  // which run of a section wrote it
  Job job;
  Use write;
  std::array<Use, kStreamCount> reads;
};

bool overlap(const Access& a, const Access& b) {
  return a.address < b.address + b.bytes && b.address < a.address + a.bytes;
}

class Simulation {
 public:
  explicit Simulation(const Program& program) : program_(program) {
    cells_[0] = {};
    for (size_t i = 0; i < program.states.size(); ++i) {
      for_each_cell(program.state_addresses.at(i), program.states[i].footprint(), [&](Cell& cell) {
        if (cell.contents) fail(Category::internal, "the state {} overlaps another", program.states[i].name);
        cell.contents = Storage{.is_state = true, .index = static_cast<int>(i)};
      });
    }
  }

  void run(const Call& call) {
    const Section& section = program_.sections.at(call.section);
    section_ = &section;
    job_ = job_of(call);
    slot_ = call.slot;
    ++call_;
    copies_time_ = ++clocks_[kCompute][kCompute];
    std::vector<std::optional<Clock>> events(section.events);
    for (const Instruction& instruction : section.instructions) {
      Clock& clock = clocks_[static_cast<size_t>(instruction.stream)];
      if (instruction.kind == Instruction::Kind::run) {
        run(instruction, clock);
      } else if (instruction.kind == Instruction::Kind::record) {
        events.at(instruction.event) = clock;
      } else if (const std::optional<Clock>& recorded = events.at(instruction.event)) {
        for (size_t s = 0; s < kStreamCount; ++s) clock[s] = std::max(clock[s], (*recorded)[s]);
      } else {
        fail(Category::internal, "section {} waits for event {} before recording it", section.name,
             instruction.event);
      }
    }
    for (size_t s = 0; s < kStreamCount; ++s) {
      if (clocks_[kCompute][s] != clocks_[s][s])
        fail(Category::internal, "section {} ends without waiting for its last collective or copy",
             section.name);
    }
  }

 private:
  void run(const Instruction& instruction, Clock& clock) {
    const auto stream = static_cast<size_t>(instruction.stream);
    if (clock[kCompute] < copies_time_) reject(instruction, "can start before its section does");
    check_operands(instruction);
    const Use use{&instruction, ++clock[stream]};

    const auto require_ended = [&](const Use& earlier) {
      if (earlier.instruction != nullptr &&
          earlier.time > clock[static_cast<size_t>(earlier.instruction->stream)]) {
        reject(instruction, fmt::format("races with {}: no event orders them", earlier.instruction->label));
      }
    };
    const auto read = [&](const Access& access) {
      const size_t stride = program_.slot_stride(access.storage);
      for_each_cell(access.address + slot_ * stride, access.bytes, [&](Cell& cell) {
        require_ended(cell.write);
        if (stride > 0 && cell.write.instruction != nullptr && cell.job != job_) {
          reject(instruction, "reads what its slot holds for another micro-batch or chunk");
        }
        if (cell.contents != access.contents || (!access.contents.is_state && cell.call != call_)) {
          reject(instruction,
                 cell.write.instruction != nullptr
                     ? fmt::format("reads memory that holds a result of {}", cell.write.instruction->label)
                     : "reads memory that nothing has written");
        }
        cell.reads[stream] = use;
      });
    };
    const auto write = [&](const Access& access) {
      const size_t address = access.address + slot_ * program_.slot_stride(access.storage);
      for_each_cell(address, access.bytes, [&](Cell& cell) {
        require_ended(cell.write);
        for (const Use& reader : cell.reads) require_ended(reader);
        const bool involves_state = access.contents.is_state || (cell.contents && cell.contents->is_state);
        if (involves_state && cell.contents != access.contents)
          reject(instruction, "writes across a state's border");
        cell = {access.contents, call_, job_, use};
      });
      // These cells now have one history. Left apart, they would slow every later access to a large buffer.
      if (access.bytes > 0) cells_.erase(cells_.upper_bound(address), cells_.find(address + access.bytes));
    };

    for (const Access& input : instruction.inputs) read(input);
    for (size_t i = 0; i < instruction.outputs.size(); ++i) {
      if (instruction.signature.accumulates[i]) read(instruction.outputs[i]);
      write(instruction.outputs[i]);
    }
    write(instruction.workspace);
  }

  void check_operands(const Instruction& instruction) const {
    Instruction::for_each_access(instruction, [&](const Access& access, bool /*is_written*/) {
      const bool is_on_host = access.address >= Program::kHostBase;
      if (is_on_host && !moves_host_state(instruction.stream))
        reject(instruction, "touches the host's memory");
      if (access.address + access.bytes >
          (is_on_host ? Program::kHostBase + program_.host_bytes : program_.arena_bytes))
        reject(instruction, "reaches past the arena");
      if (section_->only_transfers && access.bytes > 0 && program_.slot_stride(access.storage) == 0)
        reject(instruction, "touches what other slots share, while their calls do not wait for it");
      if (program_.slot_stride(access.storage) > 0) {
        const State& state = program_.states[access.storage.index];
        if (slot_ >= state.slots || access.offset + access.bytes > state.bytes)
          reject(instruction, "reaches past its slot");
      }
      if (&access != &instruction.workspace && overlap(access, instruction.workspace)) {
        reject(instruction, "has an operand inside its workspace");
      }
    });
    for (size_t o = 0; o < instruction.outputs.size(); ++o) {
      const Access& output = instruction.outputs[o];
      for (size_t other = 0; other < o; ++other) {
        if (overlap(output, instruction.outputs[other])) reject(instruction, "has outputs that overlap");
      }
      for (size_t i = 0; i < instruction.inputs.size(); ++i) {
        const Access& input = instruction.inputs[i];
        const bool is_in_place = output.address == input.address && instruction.op->can_overwrite(o, i);
        if (overlap(output, input) && !is_in_place) {
          reject(instruction, fmt::format("writes output {} over input {}", o, i));
        }
      }
    }
  }

  // A cell reaches from its key to the next one.
  template <class Visitor>
  void for_each_cell(size_t address, size_t bytes, const Visitor& visit) {
    const auto split_at = [&](size_t point) {
      return cells_.try_emplace(point, std::prev(cells_.upper_bound(point))->second).first;
    };
    const auto end = split_at(address + bytes);
    for (auto cell = split_at(address); cell != end; ++cell) visit(cell->second);
  }

  [[noreturn]] void reject(const Instruction& instruction, std::string_view fault) const {
    fail(Category::internal, "{} {}\nin section {}. This is a bug in Lockstep; nothing has run.",
         instruction.label, fault, section_->name);
  }

  const Program& program_;
  const Section* section_ = nullptr;
  Job job_;
  int slot_ = 0;
  uint64_t call_ = 0;
  uint64_t copies_time_ = 0;
  std::array<Clock, kStreamCount> clocks_{};
  std::map<size_t, Cell> cells_;
};

// A job has its slot to itself from its first call to its last.
void verify_slots(const Program& program, const Routine& routine) {
  std::map<Job, int> slots;
  std::map<int, Job> tenants;
  for (const Call& call : routine) {
    if (call.micro_batch == kNoMicroBatch) continue;
    const auto [slot, is_new] = slots.try_emplace(job_of(call), call.slot);
    if (is_new) tenants[call.slot] = job_of(call);
    if (slot->second != call.slot || tenants[call.slot] != job_of(call)) {
      fail(Category::internal, "section {} runs for micro-batch {} in slot {}, which does not hold it",
           program.sections.at(call.section).name, call.micro_batch, call.slot);
    }
  }
}

}  // namespace

void verify_memory(const Program& program, const Routine& routine) {
  verify_slots(program, routine);

  // Other micro-batches only repeat the sections of these.
  std::set<int> telling{kNoMicroBatch, 0, 1, std::ranges::max(routine, {}, &Call::micro_batch).micro_batch};
  std::set<int> sections;
  for (const Call& call : routine) {
    if (sections.insert(call.section).second) telling.insert(call.micro_batch);
  }
  Simulation simulation(program);
  for (int step = 0; step < 2; ++step) {
    for (const Call& call : routine) {
      if (telling.contains(call.micro_batch)) simulation.run(call);
    }
  }
}

}  // namespace lockstep
