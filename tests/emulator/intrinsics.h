#pragma once

// Host twins of CUDA's built-in variables and device functions.

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <source_location>
#include <type_traits>
#include <utility>

#include <math.h>

#include "emulator/gpu/threads.h"

inline constexpr const uint3& threadIdx = lockstep::emulator::position.thread;
inline constexpr const uint3& blockIdx = lockstep::emulator::position.block;
inline constexpr const dim3& blockDim = lockstep::emulator::position.block_size;
inline constexpr const dim3& gridDim = lockstep::emulator::position.grid_size;
inline constexpr int warpSize = lockstep::emulator::kWarpSize;

namespace lockstep::emulator::intrinsics {

using CallSite = std::source_location;

// Barriers, shuffles and votes.

template <class T>
uint64_t bits_of(const T& value) {
  static_assert(sizeof(T) <= sizeof(uint64_t), "lanes exchange at most 8 bytes");
  uint64_t bits = 0;
  std::memcpy(&bits, static_cast<const void*>(&value), sizeof(T));
  return bits;
}

template <class T>
T shuffle_lanes(WarpOp op, unsigned mask, T value, int operand, int width, CallSite site) {
  const uint64_t bits = meet_warp(op, mask, bits_of(value), operand, width, site);
  std::memcpy(static_cast<void*>(&value), &bits, sizeof(T));
  return value;
}

inline unsigned poll_lanes(WarpOp op, unsigned mask, uint64_t value, CallSite site) {
  return static_cast<unsigned>(meet_warp(op, mask, value, 0, kWarpSize, site));
}

inline void __syncthreads(CallSite site = CallSite::current()) {
  synchronize_block(site);
}

inline void __syncwarp(unsigned mask = ~0U, CallSite site = CallSite::current()) {
  poll_lanes(WarpOp::sync, mask, 0, site);
}

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int width = kWarpSize, CallSite site = CallSite::current()) {
  return shuffle_lanes(WarpOp::shuffle, mask, value, lane, width, site);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = kWarpSize,
                 CallSite site = CallSite::current()) {
  return shuffle_lanes(WarpOp::shuffle_up, mask, value, static_cast<int>(delta), width, site);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = kWarpSize,
                   CallSite site = CallSite::current()) {
  return shuffle_lanes(WarpOp::shuffle_down, mask, value, static_cast<int>(delta), width, site);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = kWarpSize,
                  CallSite site = CallSite::current()) {
  return shuffle_lanes(WarpOp::shuffle_xor, mask, value, flip, width, site);
}

inline unsigned __ballot_sync(unsigned mask, int predicate, CallSite site = CallSite::current()) {
  return poll_lanes(WarpOp::ballot, mask, predicate != 0, site);
}

inline int __any_sync(unsigned mask, int predicate, CallSite site = CallSite::current()) {
  return static_cast<int>(poll_lanes(WarpOp::any, mask, predicate != 0, site));
}

inline int __all_sync(unsigned mask, int predicate, CallSite site = CallSite::current()) {
  return static_cast<int>(poll_lanes(WarpOp::all, mask, predicate != 0, site));
}

template <class T>
unsigned __match_any_sync(unsigned mask, T value, CallSite site = CallSite::current()) {
  return poll_lanes(WarpOp::match_any, mask, bits_of(value), site);
}

// Memory. One thread runs at a time, so every update is atomic. There are no floating-point atomics, because
// their results depend on the order of threads.

// clang-format off
template <class T> using Plain = std::type_identity_t<T>;

template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldcs(const T* address) { return *address; }
template <class T> void __stcs(T* address, Plain<T> value) { *address = value; }
inline void __threadfence() {}

template <std::integral T> T atomicExch(T* at, Plain<T> value) { return std::exchange(*at, value); }
template <std::integral T> T atomicAdd(T* at, Plain<T> value) { return atomicExch(at, *at + value); }
template <std::integral T> T atomicSub(T* at, Plain<T> value) { return atomicExch(at, *at - value); }
template <std::integral T> T atomicAnd(T* at, Plain<T> value) { return atomicExch(at, *at & value); }
template <std::integral T> T atomicOr(T* at, Plain<T> value) { return atomicExch(at, *at | value); }
template <std::integral T> T atomicXor(T* at, Plain<T> value) { return atomicExch(at, *at ^ value); }
template <std::integral T> T atomicMin(T* at, Plain<T> value) { return atomicExch(at, std::min(*at, value)); }
template <std::integral T> T atomicMax(T* at, Plain<T> value) { return atomicExch(at, std::max(*at, value)); }
template <std::integral T> T atomicCAS(T* at, Plain<T> expected, Plain<T> value) {
  return atomicExch(at, *at == expected ? value : *at);
}

// Arithmetic.

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __clz(unsigned bits) { return std::countl_zero(bits); }
inline int __ffs(unsigned bits) { return bits == 0 ? 0 : std::countr_zero(bits) + 1; }
inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned>(uint64_t{a} * b >> 32); }

inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }

inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float value) { return 1 / value; }
inline float reciprocal_root(float value) { return 1 / sqrtf(value); }

inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }
template <std::integral A, std::integral B, class T = std::common_type_t<A, B>>
T min(A a, B b) { return static_cast<T>(b) < static_cast<T>(a) ? b : a; }
template <std::integral A, std::integral B, class T = std::common_type_t<A, B>>
T max(A a, B b) { return static_cast<T>(b) > static_cast<T>(a) ? b : a; }
// clang-format on

}  // namespace lockstep::emulator::intrinsics

using namespace lockstep::emulator::intrinsics;

// The C library declares these names itself.
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __sincosf sincosf
#define rsqrtf reciprocal_root
