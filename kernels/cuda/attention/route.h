#pragma once

#include <optional>
#include <string_view>

#include <lockstep/kernels/cuda/attention/problem.h>
#include <lockstep/kernels/fast_routes.h>

// Which kernels run attention on a GPU. This needs no CUDA, so a plan can ask it.
namespace lockstep::cuda {

enum class AttentionRoute {
  cudnn,
  flash,  ///< Ours, on tensor cores.
  tiled,  ///< Ours, in FP32 arithmetic with no tensor cores. It takes everything.
};

struct AttentionChoice {
  AttentionRoute route;
  std::string_view reason;  ///< Why the next faster route is not taken, as a clause. Empty for cuDNN.
};

/// The library itself may still refuse a plan, and then a notice says so. Operands that are not aligned to 16
/// bytes take the tiled route.
AttentionChoice attention_route(const AttentionProblem& problem, Direction direction,
                                RouteSet allowed = RouteSet::all());

/// Empty unless the op is Attention or AttentionBackward.
std::optional<AttentionChoice> attention_route(const Op& op, const Signature& signature,
                                               int compute_capability, RouteSet allowed = RouteSet::all());

/// The workspace of cuDNN's route, or 0 if the problem takes another.
size_t cudnn_workspace_bytes(const AttentionProblem& problem, Direction direction);

/// Why our kernels on tensor cores cannot take this, or nothing if they can.
std::string_view flash_obstacle(const AttentionOptions& options, DType dtype);

}  // namespace lockstep::cuda
