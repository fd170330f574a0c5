#pragma once

#include <set>

#include <lockstep/train/routes/route_calls.h>

namespace lockstep {

struct RouteFailure {
  FastRoute route;
  std::string reason;
  bool broke_the_gpu = false;  ///< Only a new process can use it again.
};

/// Holds fast routes against the plain kernels on one device. It allocates one call's operands and workspace
/// at a time, which the program's arena would hold too.
class RouteTrials {
 public:
  RouteTrials(Device& device, RouteSwitch& routes);

  /// Tries the route that the call would take now, unless it has passed before.
  std::optional<RouteFailure> run(const RouteCall& call);

  const std::set<FastRoute>& passed() const { return passed_; }

 private:
  using Bytes = std::vector<std::byte>;
  using Results = std::vector<Bytes>;

  std::optional<RouteFailure> try_route(FastRoute route, const RouteCall& call, const Kernel& fast);
  RouteFailure blame(FastRoute route, const Error& error);
  Kernel compile_plain(const Op& op, const Signature& signature);
  std::vector<Memory> make_inputs(const RouteCall& call);
  std::vector<Memory> launch(const Kernel& kernel, const Op& op, const Signature& signature,
                             const std::vector<const void*>& inputs);
  Results results_of(const Kernel& kernel, const RouteCall& call, const std::vector<Memory>& inputs);
  Memory filled(size_t bytes, std::span<const std::byte> pattern);
  void synchronize();

  Device& device_;
  RouteSwitch& routes_;
  Memory staging_;
  Event done_;
  std::set<std::tuple<FastRoute, std::string, Shape>> tried_;
  std::set<FastRoute> passed_;
};

}  // namespace lockstep
