#pragma once

#include <optional>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/data/loader.h>
#include <lockstep/distributed/mesh.h>
#include <lockstep/experiment/batch/packing.h>

namespace lockstep {

/// The calls of a step are listed one by one, so there is a limit.
constexpr int64_t kMostPasses = int64_t{1} << 16;

/// A pipeline with this many micro-batches for each of its stages idles for less than a fifth of its time.
constexpr int64_t kPassesToFillAStage = 4;

/// What a pass has room for. Shapes are static, so the room that it does not use is padding.
struct PassSize {
  /// What its work goes with.
  int64_t amount() const { return tokens > 0 ? tokens : rows; }

  int64_t rows = 0;
  int64_t tokens = 0;  ///< 0 if the samples are not made of tokens.
};

/// The passes that a replica's share of a batch takes if its rows are padded, and the rows of the largest.
struct EvenPasses {
  EvenPasses(int64_t global_rows, int64_t limit, int replicas);

  int64_t count;
  int64_t rows;
};

/// How a global batch is cut up, among the replicas and into passes.
///
/// Padded rows are shared out in order, and every step has the same passes, which differ by at most one row.
/// Packed rows are shared out by their tokens, and each step has the passes that its lengths call for.
/// Bitwise, the passes are those of a single replica, and the replicas take them in turns.
class BatchSplit {
 public:
  struct Options {
    int64_t global_rows = 0;
    int64_t limit = 0;  ///< No pass is larger than so many padded rows.
    Axis data;
    int64_t row_tokens = 0;  ///< Of a padded sample.
    /// The result depends on which samples meet. Passes then have consecutive samples, and equally many.
    bool is_coupled = false;
    std::optional<RowEnd> measures;       ///< Present if rows differ in length.
    std::optional<PackingRules> packing;  ///< Present if they are packed.
    bool is_bitwise = false;

    int planned_replicas() const { return is_bitwise ? 1 : data.size(); }
  };

  explicit BatchSplit(Options options);

  int64_t global_rows() const { return options_.global_rows; }
  int64_t micro_rows() const { return even_.rows; }
  int64_t padded_passes() const {
    return options_.is_bitwise ? ceil_div(even_.count, options_.data.size()) : even_.count;
  }
  const std::optional<PackingRules>& packing() const { return options_.packing; }
  const std::vector<PassSize>& sizes() const { return sizes_; }  ///< The largest last.

  /// "2 x 6 + 4 x 5", or "passes of up to 2048 tokens without padding".
  std::string description() const;

  /// This replica's part of so many samples: see LoaderOptions::share_out.
  BatchShare share_out(int64_t samples, std::span<const int32_t> lengths) const;

  /// A loader for this rank's rows, still to be told which positions to read in what order. The split must
  /// outlive it.
  LoaderOptions loader_options() const;

  /// One that reads each of this many samples once, in order.
  LoaderOptions loader_options_for_each_of(int64_t samples) const;

 private:
  std::vector<std::vector<PackedPass>> in_order(std::span<const int64_t> tokens) const;
  BatchShare take_turns(BatchShare share, std::vector<PackedPass> passes) const;
  bool has_a_row_less(int64_t pass) const;

  Options options_;
  EvenPasses even_;
  std::vector<PassSize> sizes_;
};

}  // namespace lockstep
