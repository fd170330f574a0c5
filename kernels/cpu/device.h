#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

#include <lockstep/core/runtime/device.h>
#include <lockstep/kernels/cpu/kernels.h>

namespace lockstep::cpu {

/// "oneDNN 2.6.3, CPU kernels for AVX2"
std::string library_versions();

/// The host as a device. The compute stream is the calling thread and its OpenMP team, so its work is done
/// when a call returns. The communication stream is a queue of transfers that advances between kernels and
/// during waits: a thread of its own would take a core from the kernels.
class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : CpuDevice(threads, kernel_table(), native_bf16_unit()) {}
  /// Kernels for AVX-512 need the processor to have `bf16_unit`. Any others imitate it.
  CpuDevice(int threads, const KernelTable<Context>& kernels, ProductUnit bf16_unit = ProductUnit::fma);

  /// Queues work on the communication stream. `advance` is called, once all earlier work is done, until it
  /// returns true. It must not block.
  void enqueue_transfer(std::function<bool()> advance);

  Target target() const override { return {DeviceKind::cpu, threads_}; }
  std::string description() const override;
  std::optional<double> peak_flops(DType precision) const override;
  size_t bytes_in_use() const override;
  Memory allocate(size_t bytes) override;
  Memory allocate_staging(size_t bytes) override { return allocate(bytes); }
  void copy(void* to, const void* from, size_t bytes) override;
  Kernel compile(const Op& op, const Signature& signature) override;
  Event create_event() override;
  Event create_timed_event() override;
  double seconds_between(Event start, Event stop) override;
  void record(Event event, Stream stream) override;
  void wait(Stream stream, Event event) override;
  bool reached(Event event) override;

 private:
  struct Record {
    uint64_t transfers = 0;  // how many must have finished
    std::chrono::steady_clock::time_point time;
    bool is_timed = false;
  };

  Record& record_of(Event event) { return events_[static_cast<size_t>(event)]; }
  void advance_transfers();

  int threads_;
  const KernelTable<Context>& kernels_;
  ProductUnit bf16_unit_;
  std::deque<std::function<bool()>> transfers_;
  uint64_t finished_transfers_ = 0;
  bool was_just_polled_ = false;  // so the next kernel need not advance the transfers
  std::vector<Record> events_;
};

}  // namespace lockstep::cpu
