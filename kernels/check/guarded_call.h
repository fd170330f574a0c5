#pragma once

#include <optional>
#include <string>
#include <vector>

#include <lockstep/core/runtime/device.h>
#include <lockstep/kernels/check/array.h>

namespace lockstep::cases {

/// One use of an op, with the contents of its operands.
struct Call {
  const Op* op;
  Signature signature;
  std::vector<Bytes> inputs;
  std::vector<Bytes> outputs;  ///< What they hold beforehand. Only those that accumulate are used.
};

/// Where a call's operands lie.
struct Placement {
  struct Overwrite {
    size_t output, input;
  };

  /// Bit i moves operand i one element past an aligned address. Inputs are counted before outputs.
  unsigned misaligned = 0;
  std::optional<Overwrite> overwrite;
};

/// Runs a kernel with each operand, and exactly the workspace that it asked for, in an allocation of its own
/// between guard bytes. Outputs and workspace start as NaNs. Throws if a guard or an input changes.
class GuardedCall {
 public:
  GuardedCall(Device& device, const Call& call, const Placement& placement = {});

  /// Returns the outputs, with NaNs in any spare rows.
  std::vector<Bytes> run();

  /// After `run`: does it again through Device::capture, with huge numbers in the workspace this time.
  std::vector<Bytes> replay();

 private:
  struct Buffer {
    std::string name;
    Bytes before;  // guards included
    size_t start = 0, size = 0;
    bool writable = false;
    Memory memory;
  };

  size_t add_buffer(std::string name, const Bytes& contents, size_t shift, bool writable);
  std::vector<Bytes> execute(const std::function<void()>& launch);
  static void check_untouched(const Buffer& buffer, const std::byte* after);

  Device& device_;
  Kernel kernel_;
  std::vector<Buffer> buffers_;  // the workspace is last
  std::vector<size_t> output_buffers_;
  std::optional<size_t> filled_rows_;  // if the outputs are sorted rows
  std::vector<TensorSpec> output_specs_;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
  KernelArgs args_;
};

}  // namespace lockstep::cases
