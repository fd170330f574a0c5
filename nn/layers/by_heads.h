#pragma once

#include <lockstep/nn/recording.h>

// For layers that work on this rank's share of the heads, between a ColumnLinear and a RowLinear.
namespace lockstep {

/// A parameter whose first axis is made of segments of these sizes, each of which the tensor group shares
/// out. `rest` are its further axes, which it holds as one.
Parameter declare_by_heads(const Scope& scope, std::string_view name, const std::vector<int64_t>& segments,
                           Init init, const Shape& rest = {});

/// Records `body`, which mixes the tokens of a sequence and gives a share of `features`. The first input is
/// [batch, length, some features]. The others need only be those that all ranks have whole.
Tensor record_by_heads(const Scope& scope, std::string_view name, const std::vector<Tensor>& inputs,
                       int64_t features, const std::function<Tensor()>& body);

/// Refuses a tensor group that does not divide these heads, and returns this rank's.
int own_heads(const Scope& scope, int heads, std::string_view kind);

}  // namespace lockstep
