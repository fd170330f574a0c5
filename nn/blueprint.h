#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/ops/elementwise/dropout_mask.h>
#include <lockstep/nn/model.h>
#include <lockstep/nn/parameter.h>
#include <lockstep/nn/tuning.h>

namespace lockstep {

/// Where the weights of a FrozenModel come from.
struct FrozenModelSource {
  std::string prefix;                     ///< Of their names: "loss.teacher."
  std::string folder;                     ///< Empty for the trained model as it starts.
  bool takes_trained_vocabulary = false;  ///< If the two only pad one tokenizer's differently.
};

/// How the work is done, as far as layers need to know. Models never look at it.
struct LayerOptions {
  Axis tensor;
  Axis data{{}, 0, MeshAxis::data};
  Axis context{{}, 0, MeshAxis::context};
  Axis expert{{}, 0, MeshAxis::data};
  DType precision = DType::f32;
  int64_t loss_chunk_rows = 4096;  ///< Logits exist for this many tokens at a time.
  bool vendor_dropout = false;     ///< See AttentionOptions.
  Tuning tuning;
  std::function<int(const LogicalTensor&)> group_of;  ///< The optimizer's, if there is one.
  std::function<Shape(Inputs)> shape_of_data;         ///< Of one sample, if there is data to ask.
  /// Declares a Hugging Face folder's model. Without it, a FrozenModel stays empty.
  std::function<std::unique_ptr<Model>(const FrozenModelSource& source, const Scope& root)> model_in_folder;
};

class Recording;

/// Something that makes a sample's result depend on the others of its pass.
struct Coupling {
  std::string cause;
  bool in_evaluation = false;
};

/// What the layers of one model share: all that they have declared.
struct Blueprint {
  /// The tensor with what the config says of it: whether it is frozen, and its group.
  LogicalTensor classified(LogicalTensor tensor) const;

  Parameter declare(ParameterSpec spec);
  DropoutSite dropout_site(double probability);

  LayerOptions options;
  std::vector<ParameterSpec> parameters;
  std::set<std::string> names;  ///< Of their logical tensors.
  uint32_t dropout_sites = 0;
  std::optional<Coupling> coupling;
  std::optional<Shape> input_shape;  ///< If the model has asked for it, and so takes no other.
  std::vector<FrozenModelSource> frozen_models;

  /// Set for as long as one lives, since a Parameter converts to its tensor with no argument to go by.
  Recording* recording = nullptr;
};

}  // namespace lockstep
