#include "emulator/gpu/state.h"

#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "emulator/gpu/streams.h"

namespace lockstep::emulator {
namespace {

void write_counts() {
  const char* prefix = std::getenv("LOCKSTEP_EMULATED_STATS");
  if (prefix == nullptr) return;
  const Counts& total = gpu().counts;
  std::ofstream(fmt::format("{}.{}.json", prefix, world_rank())) << fmt::format(
      R"({{"device_allocations": {}, "pinned_allocations": {}, "kernel_launches": {}, "graph_launches": {}, )"
      R"("kernels_run": {}, "collectives": {}, "synchronizations": {}, "pageable_copies": {}, )"
      R"("matrix_products": {}, "bank_conflicts": {}}})"
      "\n",
      total.device_allocations, total.pinned_allocations, total.kernel_launches, total.graph_launches,
      total.kernels_run, total.collectives, total.synchronizations, total.pageable_copies,
      total.matrix_products, total.bank_conflicts);
}

Gpu* power_on() {
  auto* state = new Gpu{.settings = Settings::from_environment()};
  state->random.seed(state->settings.seed + static_cast<uint64_t>(world_rank()));
  std::atexit(write_counts);
  return state;
}

}  // namespace

Gpu& gpu() {
  static Gpu* const state = power_on();  // never destroyed: static objects free device memory at exit
  return *state;
}

int world_rank() {
  const char* rank = std::getenv("PMIX_RANK");
  return rank == nullptr ? 0 : std::stoi(rank);
}

size_t max_shared_bytes() {
  const int sm = gpu().settings.sm;
  const size_t kibibytes = sm < 80 ? 64 : sm == 80 ? 163 : sm == 90 || sm == 100 ? 227 : 99;
  return kibibytes << 10;
}

void complain(std::string message) {
  fmt::print(stderr, "emulated GPU, rank {}: {}\n", world_rank(), message);
  gpu().complaint = std::move(message);
}

void fail_gpu(cudaError_t failure, std::string message) {
  gpu().failure = failure;
  complain(std::move(message));
}

void require_working_gpu() {
  if (gpu().settings.gpus == 0) throw Refusal<cudaError_t>{cudaErrorInsufficientDriver};
  if (gpu().failure != cudaSuccess) throw Refusal<cudaError_t>{gpu().failure};
}

cudaError_t& last_error() {
  thread_local cudaError_t error = cudaSuccess;
  return error;
}

Faults planted_faults() {
  const std::scoped_lock lock(gpu().mutex);
  return gpu().settings.faults;
}

void raise_illegal_address() {
  fail_gpu(cudaErrorIllegalAddress, "a planted illegal address");
}

Counts counts() {
  const std::scoped_lock lock(gpu().mutex);
  return gpu().counts;
}

std::string last_complaint() {
  const std::scoped_lock lock(gpu().mutex);
  return gpu().complaint;
}

void restart(const Settings& settings) {
  const std::scoped_lock lock(gpu().mutex);
  discard_queued_work();
  gpu().settings = settings;
  gpu().counts = {};
  gpu().random.seed(settings.seed);
  gpu().failure = last_error() = cudaSuccess;
  gpu().complaint.clear();
}

}  // namespace lockstep::emulator
