#pragma once

#include <map>

#include <lockstep/kernels/ops/attention/packed_rows.h>
#include <lockstep/nn/blueprint.h>
#include <lockstep/nn/side_terms.h>

namespace lockstep {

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

/// One forward pass of a blueprint's model: the graph, and what its layers stand for in it. It must outlive
/// the graph's differentiation, because gradient rules can use parameters and constants.
class Recording {
 public:
  /// In generation, the tokens are one row [1, tokens] that mixes sequences.
  struct Sequences {
    Tensor slots;  ///< Each token's sequence, or -1 for padding.
    int64_t count = 0;
    int64_t capacity = 0;  ///< The most tokens of one.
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

  /// While it lives, layers run as in a prediction, and without their adapters.
  class AsFrozen {
   public:
    explicit AsFrozen(Recording& recording);
    ~AsFrozen();
    AsFrozen(const AsFrozen&) = delete;
    AsFrozen& operator=(const AsFrozen&) = delete;

   private:
    Recording& recording_;
    Tensor dropout_counters_;
    std::function<Tensor(Tensor, Where)> sum_side_term_;
  };

  /// The parameters are temporaries that nothing writes, until a pass gives them a place.
  Recording(Blueprint& blueprint, StateTable& states, Constants& constants);
  ~Recording() { blueprint_.recording = nullptr; }
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  /// That of a scope's model. Layers may ask only in their forward pass.
  static Recording& of(const Scope& scope);

  /// The site, or if its layer has been called before, one with other masks.
  DropoutSite use(DropoutSite site);

  /// Under context parallelism the model sees only its rank's tokens, but positions and texts are here for
  /// the whole pass. This gives its own part of such a tensor, which is [1, tokens] or [tokens, ...].
  Tensor own_part(Tensor by_token) const;

  /// See Constants.
  Tensor constant(const std::string& name, const TensorSpec& spec, std::function<void(void*)> fill);

  /// In generation: memory in which a layer carries its state from one pass to the next. It starts as zeros.
  /// The op that uses it says in its sharding rule that it keeps sequences apart.
  Tensor state(const Scope& layer, const TensorSpec& spec);

  /// Has FP32 `counts` summed over the step's whole batch: see SideTerms::ExpertLoad.
  void add_expert_load(Tensor counts, std::optional<size_t> statistic,
                       std::function<Tensor(Tensor, Tensor)> revise);

  Graph graph;                     ///< The passes take it from here.
  std::vector<Tensor> parameters;  ///< In the order of their declaration.
  Tensor dropout_counters;         ///< Absent in evaluation.
  Tensor positions;                ///< Of each token in its document. Absent if each row is one.
  Tensor is_long;  ///< For each token: see ModelTraits::short_length. Absent if no sequence can be.
  Tensor lengths;  ///< Of each text. Absent if no row has padding.
  Tensor present;  ///< See Batch.
  Tensor texts;    ///< A table of PackedRow, if the pass is packed or of an encoder's texts.
  /// For a mixture in training, it records FP32 [tokens, sources]: 1 where a target is from that source.
  std::function<Tensor()> sources;
  bool uses_adapters = true;
  std::optional<Sequences> sequences;
  std::optional<Packed> packed;
  std::optional<Scored> scored;  ///< Present if the head is to skip the other tokens.

  /// Sums the values of a side term. Null where there is no loss, as in a prediction.
  std::function<Tensor(Tensor values, Where)> sum_side_term;
  Tensor token_targets;  ///< Present if the loss is a language model's.
  SideTerms side_terms;  ///< Its words go by Graph::SideTerm::index.

 private:
  Blueprint& blueprint_;
  StateTable& states_;
  Constants& constants_;
  GraphAnchor* const* anchor_;
  std::set<uint32_t> used_sites_;
  std::map<std::string, int> calls_;  // of the layers that have a state
};

}  // namespace lockstep
