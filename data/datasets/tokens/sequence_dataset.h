#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/core/base/team.h>
#include <lockstep/data/datasets/dataset.h>

namespace lockstep {

/// The input at a position past the end of a row. No position is masked for holding it.
inline constexpr int32_t kPadding = 0;

/// Where a decoder's tokens are, and what the model can take.
struct SequenceSource {
  std::vector<std::string> files;  ///< Paths or globs. Each glob's matches are taken in natural order.
  std::string inputs = "tokens";   ///< The HDF5 dataset of tokens: a 1-D stream, or a sample a row.
  std::string targets;             ///< Optional labels, shaped like the inputs; -100 for no loss.
  std::string mask;                ///< Optional, aligned with the targets; 0 for one that is not to count.
  std::optional<int64_t> seq_len;  ///< Needed unless the rows tell it.
  int64_t vocabulary = 0;

  /// Whether label t is what position t predicts, and not label t + 1. Unless it is false, a file whose
  /// labels plainly lie the other way is refused.
  std::optional<bool> targets_shifted;
  bool truncate = false;      ///< Whether a row that is too long loses its end, and is not an error.
  bool prepared_mask = true;  ///< Whether, without `mask`, a file's own `mask` attribute counts.

  std::string name;   ///< In a mixture.
  double weight = 1;  ///< Its part of a mixture's samples, against the other sources' weights.
  Team team;          ///< It shares out the checking of a great many files.
};

/// For a model whose inputs are `sequence`. It checks every file, apart from the values in it: those are
/// checked as they are read.
std::unique_ptr<Dataset> open_sequences(const SequenceSource& source);

/// The same for sources that have names, and one `seq_len` and `vocabulary`.
std::unique_ptr<Dataset> open_mixture(const std::vector<SequenceSource>& sources);

}  // namespace lockstep
