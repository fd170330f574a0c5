#pragma once

#include <lockstep/core/runtime/program.h>
#include <lockstep/kernels/fast_routes.h>

namespace lockstep {

/// One use of an op that has a fast route. It overwrites its outputs, but for a cache, which is not compared.
struct RouteCall {
  /// "attention in model.layers.0.self_attn, on bf16[1, 4096, 768]".
  std::string description() const;

  std::shared_ptr<const Op> op;
  Signature signature;
  std::string label;
  std::vector<FastRoute> routes;  ///< Those that it could take, the fastest first.
  std::string family;  ///< All that could choose its kernel, but for the count of tokens or images.
};

/// The calls that stand for all of the program's: of each family, the smallest and the largest.
std::vector<RouteCall> calls_to_check(const Program& program);

}  // namespace lockstep
