#pragma once

// Runs a kernel's threads on the host. Kernels reach this through intrinsics.h.

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <source_location>
#include <string>

#include <vector_types.h>

namespace lockstep::emulator {

constexpr int kWarpSize = 32;

/// Where the running thread is.
struct Position {
  uint3 thread;
  uint3 block;
  dim3 block_size;
  dim3 grid_size;
};

extern Position position;

/// Runs `body` once for each thread, one block at a time. Blocks, warps and lanes go in a seeded order, and
/// each runs as far ahead of the others as its barriers allow. A fault breaks the GPU.
void run_grid(dim3 blocks, dim3 threads, size_t shared_bytes, const std::function<void()>& body);

void* block_memory();

void synchronize_block(std::source_location where);

enum class WarpOp { sync, shuffle, shuffle_up, shuffle_down, shuffle_xor, ballot, any, all, match_any };

/// Waits for the lanes in `mask` that have not exited, and returns what the operation gives this lane.
/// `operand` is a shuffle's source lane, distance or lane mask.
uint64_t meet_warp(WarpOp op, unsigned mask, uint64_t value, int operand, int width,
                   std::source_location where);

using LaneOperands = std::array<void*, kWarpSize>;
using WarpInstruction = void (*)(const LaneOperands&);

/// Waits until all 32 lanes have called this with the same instruction, which then runs once.
void execute_as_warp(WarpInstruction instruction, void* operands);

/// Ends the kernel unless the bytes lie in the block's shared memory, and are aligned to their number.
void require_shared(const char* what, const void* address, size_t bytes);

/// Also notes the access, to count the warp's bank conflicts.
void log_shared_access(const char* what, const void* address, size_t bytes);

/// cp.async. `to` holds poison until this thread calls finish_copies. A null `from` stands for zeros.
void start_copy(void* to, const void* from, size_t bytes);
void finish_copies();

/// Ends the kernel with a misaligned-address error. Aborts the process if no kernel is running.
[[noreturn]] void stop_misaligned(const std::string& message);

}  // namespace lockstep::emulator
