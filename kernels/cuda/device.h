#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include <lockstep/core/runtime/device.h>
#include <lockstep/kernels/cuda/context.h>

namespace lockstep::cuda {

/// The GPUs that this process can use.
struct Inventory {
  int count = 0;
  std::string problem;  ///< CUDA's reason, if there are none.
};

/// Never throws, and works on a host with no driver.
Inventory find_gpus();

class CudaDevice final : public Device {
 public:
  /// Makes the GPU current for this thread. Refuses one older than sm_80.
  explicit CudaDevice(int ordinal);
  ~CudaDevice() override;
  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;

  cudaStream_t native(Stream stream) const;

  /// Tells two processes whether they have the same GPU, whatever ordinals they see.
  const std::string& uuid() const { return uuid_; }

  size_t free_bytes() const;

  RouteSwitch& routes() { return context_.routes; }

  Target target() const override { return context_.target(); }
  std::string description() const override { return name_; }
  std::optional<double> peak_flops(DType precision) const override;
  size_t bytes_in_use() const override { return total_bytes_ - free_bytes(); }
  Memory allocate(size_t bytes) override;
  Memory allocate_staging(size_t bytes) override;
  void copy_on(Stream stream, void* to, const void* from, size_t bytes) override;
  void copy(void* to, const void* from, size_t bytes) override;
  Kernel compile(const Op& op, const Signature& signature) override;
  std::function<void()> capture(std::function<void()> launches) override;
  Event create_event() override { return add_event(cudaEventDisableTiming); }
  Event create_timed_event() override { return add_event(cudaEventDefault); }
  double seconds_between(Event start, Event stop) override;
  void record(Event event, Stream stream) override;
  void wait(Stream stream, Event event) override;
  bool reached(Event event) override;
  void begin_range(const char* name) override;
  void end_range() override;

 private:
  Event add_event(unsigned flags);

  std::string name_;
  std::string uuid_;
  size_t total_bytes_ = 0;
  Context context_;
  std::array<cudaStream_t, kStreamCount> streams_{};
  std::vector<cudaEvent_t> events_;
};

}  // namespace lockstep::cuda
