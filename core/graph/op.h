#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <lockstep/core/graph/kernel.h>
#include <lockstep/core/graph/sharding_rule.h>
#include <lockstep/core/graph/tensor.h>

namespace lockstep {

struct Collective;

/// What a gradient rule sees of the call that it differentiates. Only Lockstep derives from it.
class Backward {
 public:
  virtual ~Backward() = default;

  virtual size_t input_count() const = 0;
  virtual Tensor input(size_t index) const = 0;
  virtual Tensor output(size_t index = 0) const = 0;

  /// Absent if the loss does not depend on that output. At least one is present.
  virtual Tensor output_gradient(size_t index = 0) const = 0;

  /// Whether the input depends on a trained parameter. A rule can skip the work for one that does not.
  virtual bool needs_gradient(size_t index) const = 0;

  /// The type that spares `add_gradient` a cast: FP32 for a parameter, otherwise the input's own.
  virtual DType gradient_dtype(size_t index) const = 0;

  /// Adds a term, of the input's shape, to its gradient.
  virtual void add_gradient(size_t index, Tensor term) = 0;

  /// No part of the API. Says that the rule has computed the node's first output again on its way. If that is
  /// the result being differentiated, the forward nodes that made it are left without a reader and can be
  /// dropped.
  virtual void supply_output(Tensor recomputed) = 0;
};

/// An operation: its shape rule, gradient and kernels. Ops are immutable values. One kernel call touches its
/// inputs, outputs and workspace and nothing else, and gives the same bits for the same inputs: planning,
/// verifying and recomputing all rest on that.
class Op {
 public:
  virtual ~Op() = default;

  /// For messages and profiles.
  virtual std::string_view name() const = 0;

  /// The outputs for these inputs. It checks them with `require`.
  virtual std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const = 0;

  /// Records the inputs' gradients, with any ops. The default refuses: the op is not differentiable.
  virtual void backward(Backward& pass) const;

  /// The kernel for one use of the op, or an empty function on a device that it has none for. It is asked
  /// for once, before the first step. Lockstep's own ops have theirs in the back ends.
  virtual Kernel kernel(const Signature& /*signature*/, const KernelContext& /*context*/) const { return {}; }

  /// Scratch memory for one call. It holds garbage when the kernel starts.
  virtual size_t workspace_bytes(const Signature& /*signature*/, const Target& /*target*/) const { return 0; }

  /// Whether the kernels are still right when this output starts at the same address as this input.
  virtual bool can_overwrite(size_t /*output*/, size_t /*input*/) const { return false; }

  /// Whether the kernels honour `Signature::accumulates` for this output.
  virtual bool can_accumulate(size_t /*output*/) const { return false; }

  /// The floating-point operations of its matrix products, for estimates. The bytes that it touches stand for
  /// all other work.
  virtual double flops(const Signature& /*signature*/) const { return 0; }

  /// Lets Lockstep check that the op gives the same result on any layout, and pack rows that pass through it.
  /// An op without a rule is trusted, and its model keeps padded rows.
  virtual std::optional<ShardingRule> sharding(const Signature& /*signature*/) const { return std::nullopt; }

  // The next four are Lockstep's own, and no part of its API.

  /// True if the one output is the first input's own memory, so that nothing runs.
  virtual bool is_view() const { return false; }

  /// If the first output is cheaper to make again for backward than to keep, records that and returns it. The
  /// arguments are those of the forward call. The default returns an absent tensor.
  virtual Tensor remake(std::span<const Tensor> /*inputs*/, std::span<const Tensor> /*outputs*/) const {
    return {};
  }

  /// For an op that numbers its elements: the one that does its work on the rows of `whole` from `first` on.
  /// Null if there is none. Nothing for other ops, which work on any rows as they are.
  virtual std::optional<std::shared_ptr<const Op>> from_row(const TensorSpec& /*whole*/,
                                                            int64_t /*first*/) const {
    return std::nullopt;
  }

  /// What the op exchanges with other ranks, if it is a collective and not a kernel.
  virtual std::optional<Collective> collective() const;

 protected:
  /// For shape rules: unless `holds`, throws an error that names the op, the rule and the inputs.
  void require(bool holds, std::string_view rule, std::span<const TensorSpec> inputs) const;
};

/// Records `op` on the inputs that are present, and returns its outputs.
std::vector<Tensor> record(std::shared_ptr<const Op> op, const std::vector<Tensor>& inputs, Where where);

template <std::derived_from<Op> SomeOp>
std::vector<Tensor> record(SomeOp op, const std::vector<Tensor>& inputs, Where where = Where::current()) {
  return record(std::make_shared<SomeOp>(std::move(op)), inputs, where);
}

}  // namespace lockstep
