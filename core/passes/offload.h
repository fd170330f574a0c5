#pragma once

#include <span>

#include <lockstep/core/graph/graph.h>

namespace lockstep {

/// (x) -> x, from the host's memory to the device's or back. It is no kernel, and has a stream of its own.
struct HostCopy final : Op {
  HostCopy(bool is_upload, size_t transit_bytes) : is_upload(is_upload), transit_bytes(transit_bytes) {}

  std::string_view name() const override { return is_upload ? "upload" : "download"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override { return {inputs[0]}; }

  bool is_upload;
  size_t transit_bytes;  ///< See Offloading.
};

struct Offloading {
  std::span<const State> states;
  size_t transit_bytes = 0;  ///< About how far uploads run ahead of the kernels, and downloads behind.
};

/// A pass for a graph that has no views and no dead nodes. Each range of a state on the host gets a
/// temporary, which lasts while one block uses the range. It is uploaded ahead of time, unless it is
/// overwritten at once, and what was written is downloaded as soon as it is complete.
Graph stage_host_states(Graph graph, const Offloading& offloading);

}  // namespace lockstep
