#pragma once

#include <string>
#include <vector>

#include <lockstep/core/graph.h>
#include <lockstep/distributed/gradient_buckets.h>
#include <lockstep/nn/parameter.h>

namespace lockstep {

/// Lays a rank's parameters out in one flat buffer, so that a single kernel or collective covers many of
/// them. Gradients and optimizer moments are further buffers with the same layout.
class ParameterStore {
 public:
  /// Neighbours that the update treats alike, in the order of their declaration.
  struct Segment {
    bool decays = false;  ///< Weight decay applies to matrices, and not to gains or biases.
    bool sharded = false;
    Range elements;
    std::vector<Slot> slots;
  };

  /// Kernels read the weights as `working`. The master copy is FP32.
  ParameterStore(std::vector<ParameterSpec> parameters, DType working, StateTable& states);

  const std::vector<ParameterSpec>& parameters() const { return parameters_; }
  const std::vector<Segment>& segments() const { return segments_; }

  const StateRef& master() const { return master_; }
  const StateRef& working() const { return working_; }  ///< The master itself in FP32 training.

  /// Declares another FP32 buffer with this layout.
  StateRef add_companion(StateTable& states, std::string name) const;

  int64_t first_element(size_t parameter) const { return offsets_.at(parameter); }

  /// One parameter's part of any buffer with this layout.
  StateRef part(const StateRef& flat, size_t parameter) const;

 private:
  std::vector<ParameterSpec> parameters_;
  std::vector<int64_t> offsets_;
  std::vector<Segment> segments_;
  StateRef master_;
  StateRef working_;
};

}  // namespace lockstep
