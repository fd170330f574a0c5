#pragma once

#include <lockstep/kernels/cpu/device.h>

namespace lockstep::test {

/// The CPU, with a fault that follows each call of one op's kernels.
class FaultyDevice final : public Device {
 public:
  using Fault = std::function<void(const Op&, const Signature&, const KernelArgs&)>;

  FaultyDevice(std::string_view op, Fault fault) : op_(op), fault_(std::move(fault)) {}

  Kernel compile(const Op& op, const Signature& signature) override {
    return [this, &op, signature, kernel = cpu_.compile(op, signature)](const KernelArgs& args) {
      kernel(args);
      if (op.name() == op_) fault_(op, signature, args);
    };
  }

  Target target() const override { return cpu_.target(); }
  std::string description() const override { return cpu_.description(); }
  Memory allocate(size_t bytes) override { return cpu_.allocate(bytes); }
  Memory allocate_staging(size_t bytes) override { return cpu_.allocate_staging(bytes); }
  void copy(void* to, const void* from, size_t bytes) override { cpu_.copy(to, from, bytes); }
  Event create_event() override { return cpu_.create_event(); }
  Event create_timed_event() override { return cpu_.create_timed_event(); }
  double seconds_between(Event start, Event stop) override { return cpu_.seconds_between(start, stop); }
  void record(Event event, Stream stream) override { cpu_.record(event, stream); }
  void wait(Stream stream, Event event) override { cpu_.wait(stream, event); }
  bool reached(Event event) override { return cpu_.reached(event); }

 private:
  cpu::CpuDevice cpu_{1};
  std::string_view op_;
  Fault fault_;
};

}  // namespace lockstep::test
