#pragma once

#include <array>
#include <cstring>

#include <lockstep/compiler/rank_program.h>
#include <lockstep/core/runtime/executor.h>

namespace lockstep {

/// Feeds batches to a routine and brings back a small result of each, without ever draining the stream: while
/// the device works on one batch, the host packs the next into a second pinned buffer and queues it.
class BatchQueue {
 public:
  BatchQueue(Executor& executor, const BatchRoutine& routine, StateRef result);

  bool empty() const { return submitted_ == taken_; }
  bool full() const { return submitted_ - taken_ == buffers_.size(); }

  /// Whether to take a result before going on. A GPU keeps a batch queued behind the one that the host waits
  /// for. The depth is fixed, and not a matter of timing, so that all ranks hear of a bad step at the same
  /// point.
  bool is_far_enough_ahead() const { return full() || executor_.device().target().kind == DeviceKind::cpu; }

  /// Queues the routine on `batch`. The queue must not be full. With an inspector, it runs to its end.
  void submit(const HostBatch& batch, const MicroBatch::Header& header, Inspector* inspector = nullptr);

  /// Runs a step to the end of its passes, without the update. The queue must be empty, and stays so.
  void run_passes(const HostBatch& batch, const MicroBatch::Header& header, Inspector& inspector);

  /// Waits for the oldest batch and returns the result state as it was just after it.
  template <class Result>
  Result take() {
    expect(sizeof(Result) == result_.spec.bytes(), "the result state holds this type");
    Result result;
    std::memcpy(&result, await_oldest().result.get(), sizeof(Result));
    return result;
  }

  /// Of the batch that was taken last: see SideTerms.
  std::span<const float> side_words() const;

  /// Waits for the oldest batch and returns each pass's predictions, which last until the next `submit`.
  std::vector<const float*> take_predictions();

 private:
  struct Staging {
    void reserve(Device& device, size_t wanted);

    Memory memory;
    size_t bytes = 0;
  };
  /// Where a pass's bytes are.
  struct Start {
    size_t input = 0;
    size_t predictions = 0;
  };
  struct Buffers {
    Staging inputs;
    Staging predictions;
    std::vector<Start> starts;  // and the end of the last pass
    Memory result;              // and then the side terms
    Event done;
  };

  void queue_passes(Buffers& buffers, const HostBatch& batch, const MicroBatch::Header& header,
                    Inspector* inspector);
  void make_room(Buffers& buffers, std::span<const Pass> passes);
  const Buffers& await_oldest();

  Executor& executor_;
  const BatchRoutine& routine_;
  StateRef result_;
  std::array<Buffers, 2> buffers_;
  std::vector<BatchRoutine::Work> work_;  // these two only spare a step their allocation
  Routine calls_;
  size_t submitted_ = 0;
  size_t taken_ = 0;
};

}  // namespace lockstep
