#include <lockstep/kernels/cuda/attention/route.h>
#include <lockstep/kernels/cuda/attention/sdpa.h>

namespace lockstep::cuda {
namespace {

std::string_view cudnn_backward_obstacle(const AttentionProblem& problem) {
  const int generation = problem.compute_capability / 10;
  if (problem.length == 1) return "cuDNN has no gradient for rows of one token";
  if (problem.queries() % 4 != 0) return "cuDNN needs samples x heads x length to be a multiple of 4";
  if (problem.options.layout.head_dim > 128 && generation != 9) {
    return "cuDNN has a gradient for heads above 128 only on sm_90";
  }
  if (problem.options.dropout.active() && generation == 10) {
    return "cuDNN has no deterministic gradient with dropout on sm_100";
  }
  if (least_sdpa_matrix_bytes(problem) > kSdpaMatrixLimit)
    return "the rows are too long for cuDNN's workspace";
  return {};
}

std::string_view cudnn_obstacle(const AttentionProblem& problem, Direction direction) {
  const AttentionOptions& options = problem.options;
  // It would take these as a ragged batch, whose deterministic gradient is missing or wants tens of GiB.
  if (options.packing.active()) return "the rows are packed";
  if (options.in_documents) return "the rows hold several documents";
  if (options.dropout.active() && !options.vendor_dropout) return "cuDNN's dropout masks are not ours";
  // Without dropout, one direction can be cuDNN's and the other ours. With it, they must draw the same masks.
  return direction == Direction::backward || options.dropout.active() ? cudnn_backward_obstacle(problem) : "";
}

}  // namespace

std::string_view flash_obstacle(const AttentionOptions& options, DType dtype) {
  if (dtype == DType::f32) return "tensor cores do not take FP32";
  if (options.layout.head_dim % 8 != 0) return "the head size is no multiple of 8";
  if (options.scale <= 0) return "the scale is not positive";
  return {};
}

AttentionChoice attention_route(const AttentionProblem& problem, Direction direction, RouteSet allowed) {
  if (const auto reason = flash_obstacle(problem.options, problem.dtype); !reason.empty()) {
    return {AttentionRoute::tiled, reason};
  }
  const std::string_view reason =
      allowed.has(FastRoute::cudnn_attention) ? cudnn_obstacle(problem, direction) : "cuDNN is switched off";
  if (reason.empty()) return {AttentionRoute::cudnn};
  if (!allowed.has(FastRoute::flash_attention))
    return {AttentionRoute::tiled, "flash attention is switched off"};
  return {AttentionRoute::flash, reason};
}

std::optional<AttentionChoice> attention_route(const Op& op, const Signature& signature,
                                               int compute_capability, RouteSet allowed) {
  if (const auto* forward = dynamic_cast<const Attention*>(&op)) {
    return attention_route({forward->options, signature, compute_capability}, Direction::forward, allowed);
  }
  if (const auto* backward = dynamic_cast<const AttentionBackward*>(&op)) {
    return attention_route({backward->options, signature, compute_capability}, Direction::backward, allowed);
  }
  return std::nullopt;
}

}  // namespace lockstep::cuda
