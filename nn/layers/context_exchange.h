#pragma once

#include <initializer_list>

#include <lockstep/nn/recording.h>

// Context parallelism as in DeepSpeed-Ulysses. Each rank of the group has some of the tokens. For a layer
// that mixes tokens, an all-to-all gives it all the tokens of some of the heads instead. With one rank these
// record nothing. They have no sharding rule, and so belong in `record_manually`.
namespace lockstep {

/// Some heads, side by side in a token's row.
struct HeadRun {
  int count = 0;
  int64_t size = 1;
};

/// How many of this tensor rank's heads each rank of the context group takes. If the heads `may_be_shared`,
/// as keys are, several ranks can take the same one.
int heads_in_context(const Scope& layer, int heads, std::string_view kind, bool may_be_shared = false);

/// [1, own tokens, all runs of heads] -> [1, all tokens, this rank's heads of each run]
Tensor to_own_heads(const Scope& layer, Tensor x, std::initializer_list<HeadRun> runs);

/// The way back, for one run.
Tensor to_own_tokens(const Scope& layer, Tensor x);

/// This rank's share of the last axis of a weight.
Tensor own_heads_of(const Scope& layer, Tensor weight);

}  // namespace lockstep
