#include <algorithm>
#include <array>
#include <map>

#include <lockstep/core/passes/lower.h>
#include <lockstep/core/passes/occupancy.h>

namespace lockstep {
namespace {

/// A temporary, alive from instruction `first` to `last` inclusive.
struct Buffer {
  size_t first = 0;
  size_t last = 0;
  size_t bytes = 0;
  size_t address = 0;
};

// For each instruction, the position from which the compute stream knows that it has ended. List order is
// not lifetime: a collective or a copy holds its buffers until compute has waited for it.
std::vector<size_t> completion_points(const Section& section) {
  const size_t count = section.instructions.size();
  std::vector<size_t> completed(count);
  std::vector<size_t> awaited_at(section.events, count);
  std::array<size_t, kStreamCount> next_joins{};
  next_joins.fill(count);
  for (size_t i = count; i-- > 0;) {
    const Instruction& instruction = section.instructions[i];
    const bool on_compute = instruction.stream == Stream::compute;
    size_t& next_join = next_joins[static_cast<size_t>(instruction.stream)];
    if (on_compute && instruction.kind == Instruction::Kind::wait) awaited_at[instruction.event] = i;
    if (!on_compute && instruction.kind == Instruction::Kind::record) {
      next_join = std::min(next_join, awaited_at[instruction.event]);
    }
    completed[i] = on_compute ? i : next_join;
  }
  return completed;
}

std::map<Storage, Buffer> find_lifetimes(const Section& section) {
  const std::vector<size_t> completed = completion_points(section);
  std::map<Storage, Buffer> buffers;
  for (size_t i = 0; i < section.instructions.size(); ++i) {
    Instruction::for_each_access(section.instructions[i], [&](const Access& access, bool /*is_written*/) {
      if (access.storage.is_state) return;
      Buffer& buffer = buffers.try_emplace(access.storage, Buffer{.first = i}).first->second;
      buffer.last = std::max(buffer.last, completed[i]);
      buffer.bytes = std::max(buffer.bytes, round_up(access.offset + access.bytes, kAlignment));
    });
  }
  return buffers;
}

// Largest first, each into the lowest gap among those alive at the same time. Returns the end of the highest.
size_t place(std::map<Storage, Buffer>& buffers, size_t instructions, size_t base) {
  std::vector<Buffer*> waiting;
  waiting.reserve(buffers.size());
  for (auto& [storage, buffer] : buffers) waiting.push_back(&buffer);
  std::ranges::stable_sort(waiting, std::greater<>(), &Buffer::bytes);

  Occupancy occupancy(instructions);
  size_t end = base;
  for (Buffer* buffer : waiting) {
    buffer->address = base + occupancy.take_lowest_gap(buffer->first, buffer->last, buffer->bytes);
    end = std::max(end, buffer->address + buffer->bytes);
  }
  return end;
}

}  // namespace

void plan_memory(Program& program) {
  size_t states_end = 0;
  program.host_bytes = 0;
  program.state_addresses.clear();
  for (const State& state : program.states) {
    size_t& end = state.is_on_host ? program.host_bytes : states_end;
    program.state_addresses.push_back((state.is_on_host ? Program::kHostBase : 0) + end);
    end += state.footprint();
  }

  program.arena_bytes = states_end;
  for (Section& section : program.sections) {
    std::map<Storage, Buffer> buffers = find_lifetimes(section);
    program.arena_bytes =
        std::max(program.arena_bytes, place(buffers, section.instructions.size(), states_end));
    for (Instruction& instruction : section.instructions) {
      Instruction::for_each_access(instruction, [&](Access& access, bool /*is_written*/) {
        const Storage& storage = access.storage;
        access.address = access.offset + (storage.is_state ? program.state_addresses.at(storage.index)
                                                           : buffers.at(storage).address);
      });
    }
  }
}

}  // namespace lockstep
