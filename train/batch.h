#pragma once

#include <lockstep/core/graph.h>
#include <lockstep/data/loader.h>
#include <lockstep/distributed/mesh.h>
#include <lockstep/nn/blueprint.h>

namespace lockstep {

/// The calls of a step are listed one by one, so there is a limit.
constexpr int64_t kMostPasses = int64_t{1} << 16;

/// A pipeline with this many micro-batches for each of its stages idles for less than a fifth of its time.
constexpr int64_t kPassesToFillAStage = 4;

/// How a global batch is cut up. Shapes are static and all ranks run the same number of passes, so the rows
/// that a rank lacks are padding, which carries no loss.
struct BatchSplit {
  /// No pass has more than `limit` rows, and they are made as even as they can be.
  BatchSplit(int64_t global_rows, int64_t limit, const Axis& data);

  /// A loader for this rank's rows, still to be told which positions to read in what order.
  LoaderOptions loader_options() const;

  /// One that reads each of this many samples once, in order.
  LoaderOptions loader_options_for_each_of(int64_t samples) const;

  int64_t global_rows;
  Range rows;  ///< This rank's, within the global batch.
  int64_t passes;
  int64_t micro_rows;
};

/// All that the host gives the device for one pass. It is one state, so that it arrives in one copy.
class MicroBatch {
 public:
  struct Header {
    DropoutCounters dropout;
    float learning_rate;
    float targets;  ///< How many of a language model's carry a loss.
  };

  /// With `document_end`, the token after each of those starts a new document.
  MicroBatch(int64_t rows, const SampleFormat& format, std::optional<int32_t> document_end,
             StateTable& states);

  const StateRef& whole() const { return whole_; }

  /// The batch as a model sees it in the recording's graph. What only layers see goes into the recording.
  Batch enter(Recording& recording, DType precision, bool training) const;

  StateRef learning_rate() const;
  StateRef target_count() const;

  /// Writes the image of `whole()` for one pass over `batch`. `header` is that of the batch's first pass.
  void pack(const HostBatch& batch, int64_t pass, Header header, std::byte* image) const;

 private:
  struct Field {
    size_t offset = 0;
    TensorSpec spec;
  };

  Tensor tensor_of(const std::optional<Field>& field, Graph& graph) const;
  void measure_texts(std::span<const int32_t> tokens, std::span<int32_t> lengths) const;
  void number_in_documents(std::span<const int32_t> tokens, std::span<int32_t> positions) const;

  int64_t rows_;
  SampleFormat format_;
  std::optional<int32_t> document_end_;
  Field inputs_, present_;
  std::optional<Field> targets_, positions_, token_types_, lengths_;
  StateRef whole_;
};

}  // namespace lockstep
