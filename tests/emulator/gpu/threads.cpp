#include "emulator/gpu/threads.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>

#include "emulator/gpu/banks.h"
#include "emulator/gpu/fibres.h"
#include "emulator/gpu/memory.h"
#include "emulator/gpu/state.h"
#include "emulator/gpu/warp.h"

namespace lockstep::emulator {

Position position;

namespace {

constexpr size_t kSharedGuardBytes = 4096;

struct PendingCopy {
  void* to;
  const void* from;
  size_t bytes;
};

/// The lanes that wait in execute_as_warp.
struct PendingInstruction {
  WarpInstruction instruction = nullptr;
  LaneOperands operands;
  int arrived = 0;
};

struct Thread {
  uint3 index;
  int warp;
  int lane;
  Fibre fibre;  // null until the thread first has to wait
  std::vector<PendingCopy> copies;
};

/// The block that is running.
struct Block {
  const std::function<void()>* body = nullptr;
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::vector<PendingInstruction> instructions;  // this and the next for each warp
  std::vector<SharedAccessLog> shared_accesses;
  std::vector<int> warp_order;
  std::vector<Thread*> ready;  // a stack, so that a warp runs on until it meets a barrier
  Thread* running = nullptr;

  size_t at_barrier = 0;
  std::source_location barrier;

  std::vector<unsigned char> shared;  // between two guards
  size_t shared_bytes = 0;
  bool shared_in_use = false;

  Fibre host = nullptr;
  FibrePool fibres;
};

Block& block = *new Block;

std::string to_string(std::source_location where) {
  return fmt::format("{}:{}", where.file_name(), where.line());
}

uint3 unflatten(size_t index, dim3 size) {
  return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
          static_cast<unsigned>(index / size.x / size.y)};
}

void fail_block(cudaError_t failure, const std::string& message) {
  const auto [x, y, z] = position.block;
  fail_gpu(failure, fmt::format("block ({}, {}, {}): {}", x, y, z, message));
}

[[noreturn]] void abandon_fibre(Fibre next) {
  Fibre abandoned = nullptr;
  switch_fibre(abandoned, next);
  std::abort();
}

[[noreturn]] void stop_kernel(cudaError_t failure, const std::string& message) {
  const auto [x, y, z] = position.thread;
  fail_block(failure, fmt::format("thread ({}, {}, {}) {}", x, y, z, message));
  abandon_fibre(block.host);
}

void release_lanes(int warp, unsigned lanes) {
  if (lanes == 0) return;
  const uint64_t random = gpu().random();
  const uint64_t odd_stride = random >> 8 | 1;
  for (uint64_t turn = 0; turn < kWarpSize; ++turn) {
    const auto lane = static_cast<int>((random + turn * odd_stride) % kWarpSize);
    if (has_lane(lanes, lane)) block.ready.push_back(&block.threads[warp * kWarpSize + lane]);
  }
}

void count_bank_conflicts() {
  for (SharedAccessLog& log : block.shared_accesses) gpu().counts.bank_conflicts += log.take_conflicts();
}

void release_block() {
  count_bank_conflicts();
  block.at_barrier = 0;
  std::ranges::shuffle(block.warp_order, gpu().random);
  for (const int warp : block.warp_order) release_lanes(warp, block.warps[warp].live());
}

/// Null if every thread has exited or is waiting.
Thread* take_next_thread() {
  if (block.ready.empty()) return block.running = nullptr;
  block.running = block.ready.back();
  block.ready.pop_back();
  position.thread = block.running->index;
  return block.running;
}

/// Threads that never wait run one after another on the same fibre.
void run_threads() {
  Thread* thread = block.running;
  do {
    (*block.body)();
    if (!thread->copies.empty()) stop_kernel(cudaErrorLaunchFailure, "exits with a cp.async in flight");
    release_lanes(thread->warp, block.warps[thread->warp].exit(thread->lane));
    thread = take_next_thread();
  } while (thread != nullptr && thread->fibre == nullptr);
  abandon_fibre(thread != nullptr ? thread->fibre : block.host);
}

void wait_for_release() {
  Thread* self = block.running;
  const Thread* next = take_next_thread();
  if (next == self) return;
  if (next == nullptr) abandon_fibre(block.host);
  switch_fibre(self->fibre, next->fibre != nullptr ? next->fibre : block.fibres.make<run_threads>());
}

void check_all_exited() {
  for (const PendingInstruction& pending : block.instructions) {
    if (pending.arrived == 0) continue;
    return fail_block(cudaErrorLaunchFailure,
                      fmt::format("only {} lanes of a warp reach an ldmatrix or mma.sync", pending.arrived));
  }
  for (const Warp& warp : block.warps) {
    if (warp.meetings().empty()) continue;
    const Warp::Meeting& meeting = warp.meetings().front();
    return fail_block(
        cudaErrorLaunchFailure,
        fmt::format("the warp operation at {} has mask {:#010x}, but only lanes {:#010x} reach it",
                    to_string(meeting.where), meeting.mask, meeting.arrived));
  }
  if (block.at_barrier == 0) return;
  fail_block(cudaErrorLaunchFailure,
             fmt::format("divergent barrier: only {} of {} threads reach the __syncthreads at {}",
                         block.at_barrier, block.threads.size(), to_string(block.barrier)));
}

void check_shared_guards() {
  static const std::vector<unsigned char> untouched(kSharedGuardBytes, kPoison);
  const unsigned char* before = block.shared.data();
  const unsigned char* after = before + kSharedGuardBytes + block.shared_bytes;
  if (std::equal(untouched.begin(), untouched.end(), before) &&
      std::equal(untouched.begin(), untouched.end(), after)) {
    return;
  }
  fail_block(cudaErrorIllegalAddress,
             fmt::format("a write falls outside the {} bytes of shared memory", block.shared_bytes));
}

void run_block() {
  for (Thread& thread : block.threads) thread.fibre = nullptr;
  for (size_t warp = 0; warp < block.warps.size(); ++warp) {
    const size_t lanes = std::min<size_t>(kWarpSize, block.threads.size() - warp * kWarpSize);
    block.warps[warp].start(~0U >> (kWarpSize - lanes));
  }
  block.shared_in_use = false;
  block.ready.clear();
  block.fibres.recycle();
  release_block();
  take_next_thread();
  switch_fibre(block.host, block.fibres.make<run_threads>());
  block.running = nullptr;
  count_bank_conflicts();
  if (gpu().failure == cudaSuccess) check_all_exited();
  if (gpu().failure == cudaSuccess && block.shared_in_use) check_shared_guards();
}

}  // namespace

void run_grid(dim3 blocks, dim3 threads, size_t shared_bytes, const std::function<void()>& body) {
  position.grid_size = blocks;
  position.block_size = threads;
  block.body = &body;
  block.shared_bytes = shared_bytes;
  block.threads.clear();
  for (int id = 0; id < static_cast<int>(threads.x * threads.y * threads.z); ++id) {
    block.threads.push_back({unflatten(id, threads), id / kWarpSize, id % kWarpSize});
  }
  block.warps.resize(block.threads.back().warp + 1);
  block.instructions.assign(block.warps.size(), {});
  block.shared_accesses.resize(block.warps.size());
  block.warp_order.resize(block.warps.size());
  std::iota(block.warp_order.begin(), block.warp_order.end(), 0);

  std::vector<size_t> order(size_t{blocks.x} * blocks.y * blocks.z);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, gpu().random);
  for (const size_t index : order) {
    position.block = unflatten(index, blocks);
    run_block();
    if (gpu().failure != cudaSuccess) return;
  }
}

void* block_memory() {
  if (!block.shared_in_use) block.shared.assign(block.shared_bytes + 2 * kSharedGuardBytes, kPoison);
  block.shared_in_use = true;
  return block.shared.data() + kSharedGuardBytes;
}

void synchronize_block(std::source_location where) {
  if (block.at_barrier++ == 0) block.barrier = where;
  if (where.line() != block.barrier.line()) {
    stop_kernel(cudaErrorLaunchFailure,
                fmt::format("is at a divergent barrier: it waits at {}, and others at {}", to_string(where),
                            to_string(block.barrier)));
  }
  if (block.at_barrier == block.threads.size()) release_block();
  wait_for_release();
}

uint64_t meet_warp(WarpOp op, unsigned mask, uint64_t value, int operand, int width,
                   std::source_location where) {
  const Thread& self = *block.running;
  if (!has_lane(mask, self.lane)) {
    stop_kernel(cudaErrorIllegalInstruction,
                fmt::format("is not in the mask {:#010x} that it gives at {}", mask, to_string(where)));
  }
  if (width <= 0 || width > kWarpSize || (width & (width - 1)) != 0) {
    stop_kernel(cudaErrorIllegalInstruction,
                fmt::format("shuffles with width {} at {}: expected a power of two up to 32", width,
                            to_string(where)));
  }
  Warp& warp = block.warps[self.warp];
  release_lanes(self.warp, warp.arrive(self.lane, op, mask, value, operand, width, where));
  wait_for_release();
  return warp.result(self.lane);
}

void execute_as_warp(WarpInstruction instruction, void* operands) {
  const Thread& self = *block.running;
  PendingInstruction& pending = block.instructions[self.warp];
  if (pending.arrived++ == 0) pending.instruction = instruction;
  if (instruction != pending.instruction) {
    stop_kernel(cudaErrorIllegalInstruction, "is at another ldmatrix or mma.sync than the rest of its warp");
  }
  pending.operands[self.lane] = operands;
  if (pending.arrived == kWarpSize) {
    instruction(pending.operands);
    pending.arrived = 0;
    release_lanes(self.warp, ~0U);
  }
  wait_for_release();
}

void require_shared(const char* what, const void* address, size_t bytes) {
  const size_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(block_memory());
  if (offset >= block.shared_bytes || offset + bytes > block.shared_bytes) {
    stop_kernel(cudaErrorIllegalAddress,
                fmt::format("makes {} outside the {} bytes of shared memory", what, block.shared_bytes));
  }
  if (offset % bytes != 0) {
    stop_misaligned(fmt::format("makes {} of {} bytes at byte {} of shared memory", what, bytes, offset));
  }
}

void log_shared_access(const char* what, const void* address, size_t bytes) {
  require_shared(what, address, bytes);
  block.shared_accesses[block.running->warp].add(block.running->lane, address, bytes);
}

void start_copy(void* to, const void* from, size_t bytes) {
  log_shared_access("a cp.async", to, bytes);
  if (reinterpret_cast<uintptr_t>(from) % bytes != 0) {
    stop_misaligned(fmt::format("makes a cp.async of {} bytes from {}", bytes, from));
  }
  std::memset(to, kPoison, bytes);
  block.running->copies.push_back({to, from, bytes});
}

void finish_copies() {
  for (const auto [to, from, bytes] : block.running->copies) {
    from != nullptr ? std::memcpy(to, from, bytes) : std::memset(to, 0, bytes);
  }
  block.running->copies.clear();
}

void stop_misaligned(const std::string& message) {
  if (block.running != nullptr) stop_kernel(cudaErrorMisalignedAddress, message);
  complain("host code " + message);
  std::abort();
}

}  // namespace lockstep::emulator
