#pragma once

#include <lockstep/core/graph/graph.h>
#include <lockstep/experiment/batch/batch_split.h>
#include <lockstep/kernels/ops/update/update_math.h>
#include <lockstep/nn/recording.h>

namespace lockstep {

/// All that the host gives the device for a pass of one size. It is one state, so that it arrives in one
/// copy.
class MicroBatch {
 public:
  struct Header {
    DropoutCounters dropout;
    float learning_rate;
    float targets;  ///< How many of a language model's carry a loss.
    UpdateLimits limits;
  };

  struct Options {
    SampleFormat format;
    std::optional<int32_t>
        document_end;  ///< The token after each of these starts a new document, but not in a chat.
    Packing packing;
    bool skips_unscored = false;            ///< See Recording::Scored.
    std::optional<int32_t> unplaced_token;  ///< This and the next are as in ModelTraits.
    std::optional<int64_t> short_length;
    int sources = 0;  ///< If the loss is to be reported for each.
    Axis context;     ///< Each of these ranks gets the whole of a packed pass, and takes its own tokens.
  };

  /// It lies at the start of `state`, for which the caller reserves room.
  MicroBatch(PassSize size, Options options, int state);

  const StateRef& whole() const { return whole_; }

  /// The batch as a model sees it in the recording's graph. What only layers see goes into the recording.
  Batch enter(Recording& recording, DType precision, bool training) const;

  StateRef learning_rate() const;
  StateRef target_count() const;
  StateRef limits() const;

  /// Writes the image of `whole()` for one of the batch's passes, and returns its count of targets. Of
  /// `header` it takes the seed, the step, the rate and the limits.
  int32_t pack(const HostBatch& batch, const Pass& pass, Header header, std::byte* image) const;

 private:
  /// Absent if it has no shape.
  struct Field {
    explicit operator bool() const { return !spec.shape.empty(); }
    std::span<int32_t> in(std::byte* image) const;

    size_t offset = 0;
    TensorSpec spec;
  };

  Tensor tensor_of(const Field& field, Graph& graph) const;
  void lay_padded(std::span<const HostRow> rows, std::byte* image) const;
  void lay_end_to_end(std::span<const HostRow> rows, std::span<const int64_t> places, std::byte* image) const;
  void number_in_documents(std::span<const HostRow> rows, std::byte* image) const;
  void number_placed_tokens(std::byte* image) const;
  void mark_long_sequences(std::byte* image) const;
  std::span<int32_t> own_targets(std::byte* image) const;
  void mark_sources(std::span<const HostRow> rows, std::byte* image) const;
  void list_scored(std::byte* image) const;

  PassSize size_;
  Options options_;
  Field inputs_, present_, targets_, document_positions_, token_types_, lengths_, texts_, is_long_, sources_;
  Field positions_, token_places_, text_places_;         // Recording::Packed
  Field scored_tokens_, scored_targets_, scored_ranks_;  // Recording::Scored
  StateRef whole_;
};

}  // namespace lockstep
