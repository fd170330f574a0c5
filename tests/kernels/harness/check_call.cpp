#include <algorithm>

#include <lockstep/kernels/ops/convolution/convolution.h>
#include <lockstep/kernels/ops/matmul/fp8.h>

#include "checks.h"

namespace lockstep::cases {
namespace {

// Calls up to this size are also tried with each operand misaligned alone.
constexpr int64_t kSmallCall = 1024;

class CallCheck {
 public:
  CallCheck(Device& device, const Call& call, const Tolerance& tolerance)
      : device_(device), call_(call), outputs_(call.signature.outputs), tolerance_(tolerance) {}

  std::vector<Bytes> run(Device* peer) {
    check_replay();
    check_misaligned();
    check_in_place();
    check_accumulating();
    if (peer != nullptr) {
      attempt("against the CPU",
              [&] { compare(plain_, decoded(GuardedCall(*peer, call_).run()), between_kernels()); });
    }
    return plain_;
  }

 private:
  static void attempt(const std::string& how, const std::function<void()>& check) {
    try {
      check();
    } catch (Error& error) {
      error.message = how + ": " + error.message;
      throw;
    }
  }

  /// cuDNN rounds a BF16 weight's gradient to BF16 once, and other kernels keep FP32. `compare` doubles this.
  Tolerance between_kernels() const {
    const auto* op = dynamic_cast<const ConvolutionBackward*>(call_.op);
    const bool rounds = op != nullptr && op->pass == ConvPass::weight_gradient &&
                        call_.signature.inputs[0].dtype == DType::bf16 &&
                        device_.target().kind == DeviceKind::cuda;
    return rounds ? tolerance_.with_roundings(0.5, DType::bf16) : tolerance_;
  }

  Results decoded(const std::vector<Bytes>& outputs) const {
    Results values;
    for (size_t i = 0; i < outputs.size(); ++i) values.push_back(decode(outputs[i], outputs_[i].dtype));
    return values;
  }

  void compare(const std::vector<Bytes>& got, const Results& wanted, const Tolerance& tolerance) const {
    for (size_t i = 0; i < got.size(); ++i) {
      check_close(fmt::format("output {}", i), {outputs_[i], decode(got[i], outputs_[i].dtype)}, wanted[i],
                  tolerance, 2);
    }
  }

  void check_placed(const std::string& how, const Placement& placement) const {
    attempt(how, [&] {
      const std::vector<Bytes> got = GuardedCall(device_, call_, placement).run();
      if (got != plain_) compare(got, decoded(plain_), between_kernels());
    });
  }

  void check_replay() {
    GuardedCall guarded(device_, call_);
    plain_ = guarded.run();
    attempt("captured and replayed", [&] {
      const std::vector<Bytes> again = guarded.replay();
      if (again == plain_) return;
      compare(again, decoded(plain_), kExact);
      fail(Category::numerical, "a zero or a NaN has other bits than the first time");
    });
  }

  bool is_scaled_product() const { return dynamic_cast<const ScaledMatMul*>(call_.op) != nullptr; }

  void check_misaligned() const {
    if (is_scaled_product() || dynamic_cast<const ToFp8*>(call_.op) != nullptr) return;  // see kFp8Alignment
    check_placed("all operands misaligned", {.misaligned = ~0U});
    const std::vector<TensorSpec>& inputs = call_.signature.inputs;
    if (inputs.empty() || inputs[0].elements() + outputs_[0].elements() > kSmallCall) return;
    for (size_t i = 0; i < inputs.size() + outputs_.size(); ++i) {
      const bool is_input = i < inputs.size();
      check_placed(
          fmt::format("{} {} misaligned", is_input ? "input" : "output", is_input ? i : i - inputs.size()),
          {.misaligned = 1U << i});
    }
  }

  void check_in_place() const {
    for (size_t output = 0; output < outputs_.size(); ++output) {
      for (size_t input = 0; input < call_.inputs.size(); ++input) {
        if (!call_.op->can_overwrite(output, input)) continue;
        check_placed(fmt::format("output {} over input {}", output, input), {.overwrite = {{output, input}}});
      }
    }
  }

  void check_accumulating() const {
    const bool has_bias = dynamic_cast<const MatMul*>(call_.op) != nullptr
                              ? call_.inputs.size() == 3
                              : is_scaled_product() && call_.inputs.size() == 5;
    if (has_bias || std::ranges::count(call_.signature.accumulates, true) > 0) return;
    std::vector<size_t> all;
    for (size_t output = 0; output < outputs_.size(); ++output) {
      if (!call_.op->can_accumulate(output)) continue;
      all.push_back(output);
      attempt(fmt::format("accumulating into output {}", output), [&] { accumulate_into({output}); });
    }
    if (all.size() > 1) attempt("accumulating into all outputs", [&] { accumulate_into(all); });
  }

  void accumulate_into(const std::vector<size_t>& chosen) const {
    Call call = call_;
    Results wanted = decoded(plain_);
    Tolerance tolerance = tolerance_;
    Random random("earlier contents");
    for (const size_t output : chosen) {
      const DType dtype = outputs_[output].dtype;
      Values earlier(wanted[output].size());
      for (double& value : earlier) value = 0.25 + random.uniform() / 2;
      earlier = rounded(earlier, dtype);
      for (size_t i = 0; i < earlier.size(); ++i) wanted[output][i] += earlier[i];
      call.outputs[output] = encode(earlier, dtype);
      call.signature.accumulates[output] = true;
      tolerance = tolerance.with_roundings(0.5, dtype);
    }
    compare(GuardedCall(device_, call).run(), wanted, tolerance);
  }

  Device& device_;
  const Call& call_;
  const std::vector<TensorSpec>& outputs_;
  Tolerance tolerance_;
  std::vector<Bytes> plain_;
};

}  // namespace

std::vector<Bytes> check_call(Device& device, const Call& call, const Tolerance& tolerance, Device* peer) {
  return CallCheck(device, call, tolerance).run(peer);
}

}  // namespace lockstep::cases
