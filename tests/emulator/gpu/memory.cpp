#include "emulator/gpu/memory.h"

#include <cstring>
#include <map>

#include <sys/mman.h>

#include "emulator/gpu/state.h"

namespace lockstep::emulator {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kGuardBytes = size_t{64} << 10;  // a whole number of pages on any host

struct Mapping {
  size_t mapped_bytes;
  std::byte* start;
  size_t bytes;
  Space space;
};

struct Heap {
  std::map<const std::byte*, Mapping> mappings;  // by their first guard byte
  size_t device_bytes = 0;
};

Heap& heap() {
  static auto* const state = new Heap;
  return *state;
}

size_t round_up(size_t bytes, size_t multiple) {
  return (bytes + multiple - 1) / multiple * multiple;
}

Mapping* mapping_around(const std::byte* address) {
  auto after = heap().mappings.upper_bound(address);
  if (after == heap().mappings.begin()) return nullptr;
  auto& [base, mapping] = *--after;
  return address < base + mapping.mapped_bytes ? &mapping : nullptr;
}

}  // namespace

Space space_of(const void* start, size_t bytes) {
  const auto* first = static_cast<const std::byte*>(start);
  const Mapping* mapping = mapping_around(first);
  if (mapping == nullptr) return start == nullptr ? Space::invalid : Space::pageable;
  const std::byte* end = mapping->start + mapping->bytes;
  const bool inside = first >= mapping->start && first <= end && bytes <= static_cast<size_t>(end - first);
  return inside ? mapping->space : Space::invalid;
}

bool is_device_memory(const void* start, size_t bytes) {
  const std::scoped_lock lock(gpu().mutex);
  return space_of(start, bytes) == Space::device;
}

void* allocate(Space space, size_t bytes) {
  if (bytes == 0) return nullptr;
  if (space == Space::device && bytes > free_device_bytes()) {
    throw Refusal<cudaError_t>{cudaErrorMemoryAllocation};
  }
  const size_t usable_bytes = round_up(bytes, kGuardBytes);
  const size_t mapped_bytes = usable_bytes + 2 * kGuardBytes;
  auto* base = static_cast<std::byte*>(mmap(nullptr, mapped_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0));
  require(base != MAP_FAILED && mprotect(base + kGuardBytes, usable_bytes, PROT_READ | PROT_WRITE) == 0,
          cudaErrorMemoryAllocation, "the host cannot hold {} bytes", bytes);

  // The allocation ends at the guard, so that an overrun faults at once.
  const size_t padded_bytes = round_up(bytes, kAlignment);
  std::byte* start = base + kGuardBytes + usable_bytes - padded_bytes;
  std::memset(start, kPoison, padded_bytes);
  heap().mappings[base] = {mapped_bytes, start, bytes, space};
  if (space == Space::device) heap().device_bytes += bytes;
  return start;
}

void release(Space space, void* start) {
  if (start == nullptr) return;
  Mapping* mapping = mapping_around(static_cast<std::byte*>(start));
  require(mapping != nullptr && mapping->start == start && mapping->space == space, cudaErrorInvalidValue,
          "{} is not the start of a live allocation of this kind", start);
  if (space == Space::device) heap().device_bytes -= mapping->bytes;

  // The addresses stay reserved, so that a stale pointer is recognised.
  const size_t usable_bytes = mapping->mapped_bytes - 2 * kGuardBytes;
  std::byte* usable = mapping->start + round_up(mapping->bytes, kAlignment) - usable_bytes;
  require(mmap(usable, usable_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANON | MAP_FIXED, -1, 0) == usable,
          cudaErrorOperatingSystem, "the host cannot take back {} bytes", usable_bytes);
  mapping->space = Space::invalid;
}

size_t free_device_bytes() {
  return gpu().settings.memory - std::min(gpu().settings.memory, heap().device_bytes);
}

}  // namespace lockstep::emulator
