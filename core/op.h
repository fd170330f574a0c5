#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <lockstep/core/collective.h>
#include <lockstep/core/error.h>
#include <lockstep/core/tensor_spec.h>

namespace lockstep {

class Backward;
class Tensor;

enum class DeviceKind { cpu, cuda };

/// What planning must know about a device. Needs no device to be present.
struct Target {
  DeviceKind kind = DeviceKind::cpu;
  int threads = 1;  ///< CPU kernels run on this many.
};

/// Everything about one use of an op that is fixed before it runs.
struct Signature {
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  std::vector<bool> accumulates;  ///< For each output: the kernel adds to what is there.
};

/// The rows of a tensor that one rank works on under sequence parallelism.
struct RowShare {
  TensorSpec whole;
  int64_t first = 0;
};

/// An operation: its shape rule, gradient and workspace. Ops are immutable values, and each back end
/// has a kernel for each. One kernel call touches its inputs, outputs and workspace and nothing else.
class Op {
 public:
  virtual ~Op() = default;

  virtual std::string_view name() const = 0;

  /// The outputs for these inputs. Throws if they do not suit the op.
  virtual std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const = 0;

  /// Records the inputs' gradients. The default refuses: the op is not differentiable.
  virtual void backward(Backward& pass) const;

  /// Scratch memory for one call. It holds garbage when the kernel starts.
  virtual size_t workspace_bytes(const Signature& /*signature*/, const Target& /*target*/) const { return 0; }

  /// Whether the kernels are still right when this output starts at the same address as this input.
  virtual bool can_overwrite(size_t /*output*/, size_t /*input*/) const { return false; }

  /// Whether the kernels honour `Signature::accumulates` for this output.
  virtual bool can_accumulate(size_t /*output*/) const { return false; }

  /// True if the one output is the first input's own memory, so that nothing runs.
  virtual bool is_view() const { return false; }

  /// If the first output is cheaper to make again for backward than to keep, records that and returns it. The
  /// arguments are those of the forward call. The default returns an absent tensor.
  virtual Tensor remake(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const;

  /// If each row of the first output comes from the same row of the inputs that are shaped like the first:
  /// the op that does this one's work on a share of those rows. Otherwise null.
  virtual std::shared_ptr<const Op> for_rows(const RowShare& /*share*/) const { return nullptr; }

  /// The floating-point operations of its matrix products, for estimates. The bytes that it touches stand for
  /// all other work.
  virtual double flops(const Signature& /*signature*/) const { return 0; }

  /// What the op exchanges with other ranks, if it is a collective and not a kernel.
  virtual std::optional<Collective> collective(const Signature& /*signature*/) const { return std::nullopt; }

 protected:
  /// For shape rules: unless `holds`, throws an error that names the op, the rule and the inputs.
  void require(bool holds, std::string_view rule, std::span<const TensorSpec> inputs) const;
};

}  // namespace lockstep
