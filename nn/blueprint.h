#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/ops/attention/packed_rows.h>
#include <lockstep/kernels/ops/elementwise/dropout_mask.h>
#include <lockstep/nn/model.h>
#include <lockstep/nn/parameter.h>
#include <lockstep/nn/tuning.h>

namespace lockstep {

/// How the work is done, as far as layers need to know. Models never look at it.
struct LayerOptions {
  Axis tensor;
  Axis data;
  DType precision = DType::f32;
  int64_t loss_chunk_rows = 4096;  ///< Logits exist for this many tokens at a time.
  bool vendor_dropout = false;     ///< See AttentionOptions.
  Tuning tuning;
  std::function<int(const LogicalTensor&)> group_of;  ///< The optimizer's, if there is one.
  std::function<Shape(Inputs)> shape_of_data;         ///< Of one sample, if there is data to ask.
};

/// Tables that layers compute once on the host, such as rope's angles. All graphs of a program share them.
class Constants {
 public:
  struct Table {
    StateRef state;
    std::function<void(void* elements)> fill;  ///< Null for memory that a layer fills as it runs.
  };

  /// Declares the table, unless one of this name and spec exists.
  const StateRef& declare(StateTable& states, const std::string& name, const TensorSpec& spec,
                          std::function<void(void*)> fill);

  const std::map<std::string, Table>& tables() const { return tables_; }

 private:
  std::map<std::string, Table> tables_;
};

/// What a model's layers stand for in the graph that is being recorded.
struct Recording {
  /// In generation, the tokens are one row [1, tokens] that mixes sequences, and attention has a cache.
  struct Cache {
    Tensor slots;  ///< Each token's sequence, or -1 for padding.
    int64_t slot_count = 0;
    int64_t capacity = 0;
  };

  /// In a packed pass, the tokens are one row [1, tokens] in which the `texts` lie end to end.
  struct Packed {
    Packing packing;
    Tensor positions;     ///< [1, tokens]: of each token in its text.
    Tensor token_places;  ///< These two are for PackedDropout: of each token, and of each line of `texts`.
    Tensor text_places;
  };

  /// The tokens that carry a loss, moved to the front. All are int32 [tokens], and end in negative numbers.
  struct Scored {
    Tensor tokens;  ///< Where each is in the pass.
    Tensor targets;
    Tensor ranks;  ///< The inverse: for each token of the pass, its index in the other two.
  };

  Graph* graph = nullptr;
  std::vector<Tensor> parameters;  ///< In the order of their declaration.
  Tensor dropout_counters;         ///< Absent in evaluation.
  Tensor positions;                ///< Of each token in its document. Absent if each row is one.
  Tensor lengths;                  ///< Of each text. Absent if no row has padding.
  Tensor present;                  ///< See Batch.
  std::optional<Cache> cache;
  Tensor texts;  ///< A table of PackedRow, if the pass is packed or of an encoder's texts.
  std::optional<Packed> packed;
  std::optional<Scored> scored;  ///< Present if the head is to skip the other tokens.
  bool counts_correct = false;   ///< Asks the head to set `correct`.
  Tensor correct;                ///< FP32 [1]: the targets that are the likeliest token.
  std::set<uint32_t> used_sites;
  StateTable* states = nullptr;
  Constants* constants = nullptr;
};

/// Something that makes a sample's result depend on the others of its pass.
struct Coupling {
  std::string cause;
  bool in_evaluation = false;
};

/// What the layers of one model share: all that they have declared, and the graph they are recording into.
struct Blueprint {
  /// The tensor with what the config says of it: whether it is frozen, and its group.
  LogicalTensor classified(LogicalTensor tensor) const;

  Parameter declare(ParameterSpec spec);
  DropoutSite dropout_site(double probability);

  /// While recording: the site, or if its layer has been called before, one with other masks.
  DropoutSite use(DropoutSite site);

  /// While recording: see Constants.
  Tensor constant(const std::string& name, const TensorSpec& spec, std::function<void(void*)> fill) const;

  LayerOptions options;
  std::vector<ParameterSpec> parameters;
  std::set<std::string> names;  ///< Of their logical tensors.
  uint32_t dropout_sites = 0;
  std::optional<Coupling> coupling;
  std::optional<Shape> input_shape;  ///< If the model has asked for it, and so takes no other.
  Recording recording;
};

}  // namespace lockstep
