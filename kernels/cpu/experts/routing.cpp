#include <numeric>

#include <lockstep/kernels/ops/experts/routing.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/experts/routing.cpp"
#include <lockstep/kernels/cpu/simd.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

struct OneThread {
  template <class KeyOf>
  static uint64_t best(int begin, int end, const KeyOf& key_of) {
    uint64_t best = 0;
    for (int i = begin; i < end; ++i) best = std::max(best, key_of(i));
    return best;
  }
  static bool leads() { return true; }
};

Kernel top_k_kernel(const TopK& op, const Signature& signature, Context& context) {
  const int64_t tokens = signature.inputs[0].rows();
  const int experts = narrow<int>(signature.inputs[0].columns());
  return [=, options = op.options, threads = context.threads](const KernelArgs& args) {
    const float* bias = args.inputs.size() > 1 ? args.in<float>(1) : nullptr;
    in_parallel(threads, tokens, int64_t{experts} * options.chosen, [&](Share share) {
      for (int64_t token = share.begin; token < share.end; ++token) {
        TokenChoice{options, experts, args.in<float>(0) + token * experts, bias}.choose<OneThread>(
            args.out<float>(0) + token * options.chosen, args.out<int32_t>(1) + token * options.chosen);
      }
    });
  };
}

Kernel top_k_backward_kernel(const TopKBackward& op, const Signature& signature, Context& /*context*/) {
  return [experts = op.experts, choices = signature.inputs[1]](const KernelArgs& args) {
    std::fill_n(args.out<float>(0), choices.rows() * experts, 0.0F);
    const int64_t chosen = choices.columns();
    for (int64_t i = 0, count = choices.elements(); i < count; ++i)
      args.out<float>(0)[i / chosen * experts + args.in<int32_t>(1)[i]] = args.in<float>(0)[i];
  };
}

Kernel count_choices_kernel(const CountChoices& op, const Signature& signature, Context& /*context*/) {
  const int samples = narrow<int>(signature.outputs[0].rows());
  const int tokens = narrow<int>(signature.inputs[0].rows());
  return [=, experts = int64_t{op.experts}, chosen = signature.inputs[0].columns()](const KernelArgs& args) {
    std::fill_n(args.out<float>(0), samples * experts, 0.0F);
    std::fill_n(args.out<int32_t>(1), tokens, -1);
    for (int sample = 0; sample < samples; ++sample) {
      const CountedTokens own(args.inputs.size() > 2 ? args.in<PackedRow>(2) : nullptr, sample, samples,
                              tokens);
      for (int token = own.begin; token < own.end; ++token) {
        args.out<int32_t>(1)[token] = sample;
        if (args.in<int32_t>(1)[token] < 0) continue;
        for (const int32_t expert : std::span(args.in<int32_t>(0) + token * chosen, chosen))
          ++args.out<float>(0)[sample * experts + expert];
      }
    }
  };
}

Kernel sort_choices_kernel(const SortChoices& op, const Signature& signature, Context& /*context*/) {
  const int count = narrow<int>(signature.inputs[0].elements());
  return [=, room = signature.outputs[1].elements()](const KernelArgs& args) {
    const std::span choices(args.in<int32_t>(0), count);
    const std::span offsets(args.out<int32_t>(0), op.count + 1);
    const std::span order(args.out<int32_t>(1), room);
    const auto is_own = [&](int32_t expert) { return expert >= op.first && expert < op.first + op.count; };
    std::ranges::fill(offsets, 0);
    for (const int32_t expert : choices) {
      if (is_own(expert)) ++offsets[expert - op.first + 1];
    }
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    auto* next = Scratch(args.workspace).take<int32_t>(op.count);
    std::copy_n(offsets.data(), op.count, next);
    for (int i = 0; i < count; ++i) {
      const int32_t row = args.out<int32_t>(2)[i] = is_own(choices[i]) ? next[choices[i] - op.first]++ : -1;
      if (row >= 0) order[row] = i;
    }
    std::ranges::fill(order.subspan(offsets.back()), -1);
  };
}

}  // namespace

void add_routing_kernels(KernelTable<Context>& table) {
  table.add(top_k_kernel);
  table.add(top_k_backward_kernel);
  table.add(count_choices_kernel);
  table.add(sort_choices_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
