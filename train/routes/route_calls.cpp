#include <map>

#include <lockstep/kernels/ops/attention/cached_attention.h>
#include <lockstep/kernels/ops/convolution/convolution.h>
#include <lockstep/kernels/ops/matmul/matmul.h>
#include <lockstep/train/routes/route_calls.h>

namespace lockstep {
namespace {

// Layers differ in their dropout's id, and ranks in their first head. Neither chooses a kernel.
std::string family_of(const AttentionOptions& options) {
  return fmt::format("{} {} {} {} {} {} {} {} {} {} {}", options.layout.heads, options.layout.kv_heads,
                     options.layout.head_dim, options.scale, options.dropout.probability,
                     options.vendor_dropout, options.window, options.in_documents, options.bidirectional,
                     options.padded, options.packing.row_length);
}

std::string family_of(const ConvProblem& problem) {
  std::string text = fmt::format("{} {} {}", static_cast<int>(problem.pass),
                                 to_string(problem.shape.weight()), problem.shape.groups);
  for (const ConvAxis& axis : {problem.shape.height, problem.shape.width})
    text += fmt::format(" {} {} {} {}", axis.input, axis.stride, axis.padding, axis.dilation);
  return text;
}

std::optional<RouteCall> as_route_call(const Instruction& instruction) {
  using enum FastRoute;
  const Signature& signature = instruction.signature;
  const auto call = [&](std::vector<FastRoute> routes, const std::string& details) {
    const TensorSpec& first = signature.inputs[0];
    const TensorSpec& result = signature.outputs[0];
    return RouteCall{
        instruction.op,
        {signature.inputs, signature.outputs, std::vector<bool>(signature.outputs.size())},
        instruction.label,
        std::move(routes),
        fmt::format("{} of {}: {} {} to {} {}, {}", instruction.op->name(), signature.inputs.size(),
                    name_of(first.dtype), first.columns(), name_of(result.dtype), result.columns(), details)};
  };
  const Op* op = instruction.op.get();
  if (const auto* attention = dynamic_cast<const Attention*>(op))
    return call({cudnn_attention, flash_attention}, family_of(attention->options));
  if (const auto* attention = dynamic_cast<const AttentionBackward*>(op))
    return call({cudnn_attention, flash_attention}, family_of(attention->options));
  if (const auto* cached = dynamic_cast<const CachedAttention*>(op)) {
    RouteCall prompts = call({flash_attention}, family_of(cached->options) + to_string(signature.outputs[1]));
    prompts.signature.accumulates[1] = true;
    return prompts;
  }
  if (const auto* convolution = dynamic_cast<const Convolution*>(op))
    return call({cudnn_convolution}, family_of(convolution->problem(signature.inputs)));
  if (const auto* convolution = dynamic_cast<const ConvolutionBackward*>(op))
    return call({cudnn_convolution}, family_of(convolution->problem(signature.inputs)));
  if (const auto* product = dynamic_cast<const MatMul*>(op);
      product != nullptr && signature.inputs.size() > 2)
    return call({bias_epilogue}, std::to_string(static_cast<int>(product->transpose)));
  return std::nullopt;
}

}  // namespace

std::string RouteCall::description() const {
  return fmt::format("{}, on {}", label, to_string(signature.inputs[0]));
}

std::vector<RouteCall> calls_to_check(const Program& program) {
  std::map<std::string, std::map<int64_t, RouteCall>> families;
  for (const Section& section : program.sections) {
    for (const Instruction& instruction : section.instructions) {
      if (const std::optional<RouteCall> call = as_route_call(instruction))
        families[call->family].try_emplace(call->signature.inputs[0].rows(), *call);
    }
  }
  std::vector<RouteCall> calls;
  for (const auto& [family, by_rows] : families) {
    calls.push_back(by_rows.begin()->second);
    if (by_rows.size() > 1) calls.push_back(by_rows.rbegin()->second);
  }
  return calls;
}

}  // namespace lockstep
