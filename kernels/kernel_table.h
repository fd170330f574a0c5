#pragma once

#include <functional>
#include <initializer_list>
#include <typeindex>
#include <unordered_map>

#include <lockstep/core/graph/op.h>
#include <lockstep/core/graph/scratch.h>

namespace lockstep {

/// For kernels that only move elements: calls `function(Bits{})` with an unsigned type of their size.
template <class Function>
auto with_bits_of(DType dtype, Function function) {
  if (size_of(dtype) == sizeof(uint16_t)) return function(uint16_t{});
  if (size_of(dtype) == sizeof(uint32_t)) return function(uint32_t{});
  refuse_dtype("a kernel that moves elements", dtype);
}

/// A back end's kernels, by op. `Context` is what its kernels share, such as a stream and library handles.
template <class Context>
class KernelTable {
 public:
  /// The build lists the functions: it finds each `void add_..._kernels(KernelTable<Context>& table)` in the
  /// back end's sources.
  KernelTable(std::initializer_list<void (*)(KernelTable&)> adders) {
    for (const auto add_kernels : adders) add_kernels(*this);
  }

  template <class SomeOp>
  void add(Kernel (*make)(const SomeOp&, const Signature&, Context&)) {
    expect(!makers_.contains(typeid(SomeOp)), "an op has one kernel in each back end");
    makers_[typeid(SomeOp)] = [make](const Op& op, const Signature& signature, Context& context) {
      return make(static_cast<const SomeOp&>(op), signature, context);
    };
  }

  Kernel compile(const Op& op, const Signature& signature, Context& context) const {
    const auto found = makers_.find(typeid(op));
    if (found != makers_.end()) return found->second(op, signature, context);
    Kernel own = op.kernel(signature, context.for_users());
    if (!own) fail(Category::device, "{} has no kernel for this device", op.name());
    return own;
  }

  size_t size() const { return makers_.size(); }

 private:
  std::unordered_map<std::type_index, std::function<Kernel(const Op&, const Signature&, Context&)>> makers_;
};

}  // namespace lockstep
