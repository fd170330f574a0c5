#pragma once

#include <lockstep/data/datasets/tokens/token_attributes.h>
#include <lockstep/data/hdf5/array.h>

// What holds for any dataset of tokens, whichever kind of model reads it.
namespace lockstep {

/// "shape [3] of varying rows"
std::string describe_shape(const Hdf5Array& array);

/// Refuses tokens that are neither a stream nor rows, and any of the arrays that has another shape.
void check_token_shapes(const Hdf5Array& tokens, const std::vector<Hdf5Array*>& arrays);

/// Refuses tokens, and labels unless they are null, that cannot be of this vocabulary.
void check_vocabulary(const TokenAttributes& attributes, Hdf5Array& tokens, Hdf5Array* labels,
                      int64_t vocabulary);

/// The token with which some evenly spaced rows of a 2-D dataset look padded. `known` is one that no text
/// ends in.
std::optional<int64_t> apparent_padding(Hdf5Array& tokens, std::optional<int64_t> known);

/// The tokens of the longest row. If the file does not tell, this asks for data.seq_len.
int64_t longest_row_of(const Hdf5Array& tokens, const TokenAttributes& attributes);

}  // namespace lockstep
