#pragma once

#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/ops/elementwise/dropout_mask.h>

namespace lockstep {

/// The type and shape of a tensor that holds DropoutCounters.
TensorSpec dropout_counters_spec();

/// (x, counters) -> x with elements dropped and the rest scaled up. Without a window, x's first dimension is
/// the sample. Elements are numbered within their sample. No mask is stored: the gradient draws it again.
struct Dropout final : Op {
  /// Makes x, of any shape, the elements from `first` on of a flattened batch, which are dropped as they
  /// would be in the whole. It may begin and end inside a sample. Both numbers are multiples of
  /// DropoutSite::kGroup.
  struct Window {
    int64_t sample_size;
    int64_t first;
  };

  explicit Dropout(DropoutSite site) : site(site) {}
  Dropout(DropoutSite site, Window window) : site(site), window(window) {}

  std::string_view name() const override { return "dropout"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override;
  void backward(Backward& pass) const override;
  bool can_overwrite(size_t /*output*/, size_t input) const override { return input == 0; }
  std::optional<std::shared_ptr<const Op>> from_row(const TensorSpec& whole, int64_t first) const override;

  /// Where x lies in its batch. Without a window it is all of it, and its samples may have any size.
  Window window_of(const TensorSpec& x) const;

  DropoutSite site;
  std::optional<Window> window;
};

/// (x, counters, places) -> what Dropout gives for rows of x that are not where the padded batch has them.
/// The places, int32 [rows, 2], are each row's sample and its position in that. A row has `width` elements.
struct PackedDropout final : Op {
  PackedDropout(DropoutSite site, int64_t width, int64_t first_row = 0)
      : site(site), width(width), first_row(first_row) {}

  std::string_view name() const override { return "dropout"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override;
  void backward(Backward& pass) const override;
  bool can_overwrite(size_t /*output*/, size_t input) const override { return input == 0; }
  std::optional<std::shared_ptr<const Op>> from_row(const TensorSpec& whole, int64_t first) const override;

  DropoutSite site;
  int64_t width;
  int64_t first_row;  ///< The place of x's first row. Rows beyond the last place share that one.
};

/// x itself if the site is not active or the counters are absent, as they are in evaluation.
Tensor dropout(Tensor x, DropoutSite site, Tensor counters, Where where = Where::current());

}  // namespace lockstep
