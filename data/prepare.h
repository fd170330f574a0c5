#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace lockstep {

struct PrepareOptions {
  std::filesystem::path eval_output;  ///< Where held-out tokens go. Empty holds out none.
  double eval_fraction = 0.1;         ///< With `eval_output`, the first floor((1 - f) N) of N tokens train.
};

struct PreparedTokens {
  int64_t train = 0;
  int64_t eval = 0;
};

/// Writes the bytes of `inputs`, one file after another, as the token stream /tokens of an HDF5 file. Each
/// output appears whole or not at all, in a folder that is made if need be.
PreparedTokens prepare_text(const std::vector<std::filesystem::path>& inputs,
                            const std::filesystem::path& output, const PrepareOptions& options = {});

}  // namespace lockstep
