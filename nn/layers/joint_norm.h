#pragma once

#include <array>

#include <lockstep/distributed/mesh.h>
#include <lockstep/nn/layers/attention.h>

namespace lockstep {

/// An RMS norm of all of a token's queries together, and one of all its keys. A rank has only some of them,
/// so the tensor group sums their squares.
class JointNorm {
 public:
  JointNorm(const Scope& attention, const SelfAttention::Options& options);

  /// Takes and gives this rank's queries, keys and values, side by side.
  Tensor operator()(Tensor qkv) const;

 private:
  struct Part {
    int64_t whole = 0;
    int64_t own = 0;
    Parameter gain;
  };

  std::array<Tensor, 2> normalise(std::array<Tensor, 2> x) const;

  Axis ranks_;
  float epsilon_;
  float gain_offset_;
  std::array<Part, 2> parts_;  // the queries and the keys
};

}  // namespace lockstep
