#include <array>
#include <utility>

#include <lockstep/kernels/ops/elementwise/chain.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/elementwise/arithmetic.cpp"
#include <lockstep/kernels/cpu/simd.h>
// After simd.h.
#include <lockstep/kernels/cpu/chunks.h>
#include <lockstep/kernels/cpu/elementwise/elementary.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vec sign_of(Vec x) {
  return hn::IfThenElse(splat(0) < hn::Abs(x), hn::CopySign(splat(1), x), x);
}

HWY_INLINE Vec evaluate(Formula formula, Vec a, Vec b, Vec c) {
  switch (formula) {
    case Formula::copy:
      break;
    case Formula::add:
      return a + b;
    case Formula::subtract:
      return a - b;
    case Formula::multiply:
      return a * b;
    case Formula::divide:
      return a / b;
    case Formula::maximum:
      return larger(a, b);
    case Formula::minimum:
      return hn::Neg(larger(hn::Neg(a), hn::Neg(b)));
    case Formula::greater:
      return hn::IfThenElseZero(b < a, splat(1));
    case Formula::equal:
      return hn::IfThenElseZero(a == b, splat(1));
    case Formula::if_else:
      return hn::IfThenElse(a == splat(0), c, b);
    case Formula::abs:
      return hn::Abs(a);
    case Formula::sign:
      return sign_of(a);
    case Formula::sqrt:
      return hn::Sqrt(a);
    case Formula::exp:
      return elementary::exp(a);
    case Formula::expm1:
      return elementary::expm1(a);
    case Formula::log:
      return elementary::log(a);
    case Formula::softplus:
      return elementary::softplus(a);
    case Formula::divisor_gradient:
      return hn::Neg(a) * (b / c / c);
    case Formula::maximum_gradient:
      return hn::IfThenZeroElse(b < c, hn::IfThenElse(b == c, a * splat(0.5F), a));
    case Formula::abs_gradient:
      return a * sign_of(b);
    case Formula::sqrt_gradient:
      return a / (splat(2) * hn::Sqrt(b));
    case Formula::exp_gradient:
      return a * elementary::exp(b);
    case Formula::softplus_gradient:
      return a * elementary::sigmoid(b);
  }
  return a;
}

/// A chunk of floats, or with a mask of 0 one vector that stands for all of it.
struct Stretch {
  HWY_INLINE Vec operator[](int64_t index) const { return load(data + (index & mask)); }

  const float* data;
  int64_t mask;
};

template <Formula kFormula>
void evaluate_chunk(Stretch a, Stretch b, Stretch c, float* to, int64_t count) {
#pragma GCC unroll 2
  for (int64_t i = 0; i < count; i += kLanes) store(to + i, evaluate(kFormula, a[i], b[i], c[i]));
}

template <size_t... kFormulas>
constexpr auto chunk_functions(std::index_sequence<kFormulas...> /*all*/) {
  return std::array{evaluate_chunk<static_cast<Formula>(kFormulas)>...};
}

/// Runs a chain on one thread, a chunk at a time.
class ChainRunner {
 public:
  ChainRunner(const Chain& chain, const KernelArgs& args) : chain_(chain), args_(args) {
    for (size_t step = 0; step < chain.steps.size(); ++step) {
      for (size_t i = 0; i < Elementwise::kMostOperands; ++i) {
        const ChainStep::Operand& operand = chain.steps[step].operands[i];
        float number = operand.number;
        if (operand.kind == ChainStep::Operand::Kind::scalar) read_floats(input(operand.index), &number, 1);
        store(uniform_[step][i], splat(number));
      }
    }
    const auto add_stream = [&](const void* data, DType dtype) {
      const std::span known(streams_, stream_count_);
      if (std::ranges::count(known, data, &Stream::data) == 0)
        streams_[stream_count_++] = {data, static_cast<int64_t>(size_of(dtype))};
    };
    for (size_t i = 0; i < chain.sources.size(); ++i) {
      if (const TensorSpec& spec = chain.sources[i].spec; spec.elements() == chain.results[0].elements())
        add_stream(args.inputs[i], spec.dtype);
    }
    for (size_t i = 0; i < chain.results.size(); ++i) add_stream(args.outputs[i], chain.results[i].dtype);
  }

  void run(Share share) {
    for (int64_t first = share.begin; first < share.end; first += kLength) {
      const int64_t count = std::min(kLength, share.end - first);
      for (size_t i = 0; i < chain_.sources.size(); ++i) {
        if (chain_.sources[i].home >= 0) read(i, first, count);
      }
      // The processor does not foresee streams that pause for so long. Asked between steps, memory works
      // while they do.
      const int64_t ahead = first + 2 * kLength;
      size_t asked = ahead + kLength <= share.end ? 0 : stream_count_;
      for (size_t step = 0; step < chain_.steps.size(); ++step) {
        for (; asked * chain_.steps.size() < (step + 1) * stream_count_; ++asked)
          streams_[asked].prefetch(ahead);
        compute(step, first, count);
      }
    }
  }

 private:
  static constexpr int64_t kLength = kChunk / 2;  // so that all registers fit the first cache

  /// A dense input or an output.
  struct Stream {
    void prefetch(int64_t first) const {
      for (int64_t byte = 0; byte < kLength * size; byte += 64)
        __builtin_prefetch(static_cast<const std::byte*>(data) + (first * size + byte));
    }

    const void* data;
    int64_t size;
  };

  Input input(size_t index) const { return {args_.inputs[index], chain_.sources[index].spec.dtype}; }

  void read(size_t index, int64_t first, int64_t count) {
    const Chain::Source& source = chain_.sources[index];
    float* own = registers_[source.home];
    const float* values = read_chunk(input(index), source.walk, first, count, own);
    // An output may overwrite the input, and whole vectors may reach beyond it.
    const bool may_stay = count % kLanes == 0 && std::ranges::count(args_.outputs, args_.inputs[index]) == 0;
    if (values != own && !may_stay) copy(values, own, count);
    std::fill(own + count, own + round_up(count, kLanes), 0.0F);
    contents_[source.home] = may_stay ? values : own;
  }

  void compute(size_t index, int64_t first, int64_t count) {
    static constexpr auto kFunctions = chunk_functions(std::make_index_sequence<kFormulaCount>());
    const ChainStep& step = chain_.steps[index];
    const auto operand = [&](size_t i) {
      const bool is_vector = step.operands[i].kind == ChainStep::Operand::Kind::vector;
      return is_vector ? Stretch{contents_[step.operands[i].index], -1} : Stretch{uniform_[index][i], 0};
    };
    const bool is_narrow = step.dtype != DType::f32;
    const bool goes_straight_out = step.output >= 0 && !is_narrow && count % kLanes == 0;
    float* result = goes_straight_out ? args_.out<float>(step.output) + first : registers_[step.result];
    kFunctions[static_cast<size_t>(step.formula)](operand(0), operand(1), operand(2), result, count);
    contents_[step.result] = result;
    if (goes_straight_out) return;

    uint16_t halves[kLength];
    const Output rounded = step.output >= 0 ? Output(args_.outputs[step.output], step.dtype) + first
                                            : Output(halves, step.dtype);
    if (step.output >= 0 || is_narrow) round_to(result, rounded.data(), step.dtype, count);
    if (is_narrow && index + 1 < chain_.steps.size()) widen(rounded.data(), step.dtype, result, count);
  }

  const Chain& chain_;
  const KernelArgs& args_;
  alignas(64) float registers_[Chain::kMostRegisters][kLength];
  alignas(64) float uniform_[Chain::kMostSteps][Elementwise::kMostOperands][kLanes];
  const float* contents_[Chain::kMostRegisters] = {};  // a register's own floats, an input's or an output's
  Stream streams_[Chain::kMostInputs + Chain::kMostOutputs];
  size_t stream_count_ = 0;
};

Kernel chain_kernel(const Chain& chain, const Signature& signature, Context& context) {
  return [chain, count = signature.outputs[0].elements(), threads = context.threads](const KernelArgs& args) {
    in_parallel(threads, ceil_div(count, kLanes), kLanes * std::ssize(chain.steps), [&](Share share) {
      ChainRunner(chain, args).run({share.begin * kLanes, std::min(share.end * kLanes, count), share.thread});
    });
  };
}

Kernel arithmetic_kernel(const Elementwise& op, const Signature& signature, Context& context) {
  return chain_kernel(Chain::of(op, signature), signature, context);
}

}  // namespace

void add_arithmetic_kernels(KernelTable<Context>& table) {
  table.add(arithmetic_kernel);
  table.add(chain_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
