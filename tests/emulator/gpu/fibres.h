#pragma once

#include <cstddef>
#include <vector>

#include <boost/context/detail/fcontext.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>

namespace lockstep::emulator {

/// A suspended flow of control. This is the layer under boost::context::fiber, which would unwind a fibre
/// that is abandoned, and a faulting kernel abandons a whole block of them.
using Fibre = boost::context::detail::fcontext_t;

/// Suspends the caller into `self` and resumes `next`.
inline void switch_fibre(Fibre& self, Fibre next) {
  const auto from = boost::context::detail::jump_fcontext(next, static_cast<void*>(&self));
  *static_cast<Fibre*>(from.data) = from.fctx;
}

class FibrePool {
 public:
  /// A fibre that will call `entry`, which must never return.
  template <void (*entry)()>
  Fibre make() {
    if (used_ == stacks_.size()) stacks_.push_back(allocator_.allocate());
    // Tops that were all aligned alike would compete for the same cache sets.
    const size_t stagger = used_ % 64 * 320;
    std::byte* top = static_cast<std::byte*>(stacks_[used_++].sp) - stagger;
    return boost::context::detail::make_fcontext(top, kStackBytes - stagger, [](auto from) {
      *static_cast<Fibre*>(from.data) = from.fctx;
      entry();
    });
  }

  /// Abandons every fibre, and keeps the stacks.
  void recycle() { used_ = 0; }

 private:
  static constexpr size_t kStackBytes = size_t{256} << 10;

  boost::context::protected_fixedsize_stack allocator_{kStackBytes};
  std::vector<boost::context::stack_context> stacks_;
  size_t used_ = 0;
};

}  // namespace lockstep::emulator
