#pragma once

#include <array>
#include <chrono>
#include <vector>

#include <lockstep/core/runtime/program.h>

namespace lockstep {

enum class HostTask { reading, agreeing, queueing, awaiting, reporting, evaluating, saving };

/// When one rank's host and streams did what, in seconds since `start`. It only puts timed events on the
/// streams and reads them at the end, so the streams overlap as they always do.
class Timeline {
 public:
  using Clock = std::chrono::steady_clock;

  /// The host is always in exactly one.
  struct HostSpan {
    HostTask task;
    int64_t step;
    const Section* section;  ///< The one that it queues, or null.
    double start;
    double end;
  };

  /// A collective's span on the compute stream is time that it takes from the kernels.
  struct Span {
    const Instruction* instruction;
    int64_t step;
    int micro_batch;
    double start;
    double end;
  };

  /// Makes the events for so many runs of the routine.
  Timeline(Device& device, const Program& program, const Routine& routine, int64_t runs);

  /// The device must be at rest for both of these. The spans have their times after `stop`.
  void start();
  void stop();

  void set_step(int64_t step) { step_ = step; }
  void turn_to(HostTask task, const Section* section = nullptr);

  /// The executor calls these for each section, and around each instruction.
  void begin(const Call& call);
  void before(const Instruction& instruction);
  void after(const Instruction& instruction);

  /// For a wait that is no instruction.
  template <class Wait>
  void stall(const Instruction& collective, const Wait& wait) {
    open(Stream::compute, collective);
    wait();
    mark(Stream::compute);
  }

  Clock::time_point started() const { return started_; }
  double seconds() const { return seconds_; }
  const std::vector<HostSpan>& host() const { return host_; }
  const std::vector<Span>& on(Stream stream) const { return tracks_[static_cast<size_t>(stream)].spans; }

 private:
  struct Track {
    std::vector<Span> spans;
    std::vector<Event> events;  // the start and the end of each span
  };

  void open(Stream stream, const Instruction& instruction);
  Event mark(Stream stream);
  void poll_transfers();
  double now() const;

  Device& device_;
  const Program& program_;
  bool host_moves_transfers_;  // as on a CPU, where the kernels stand still meanwhile
  Event origin_;
  std::vector<Event> spare_events_;
  Clock::time_point started_;
  double seconds_ = 0;
  std::vector<HostSpan> host_;
  std::array<Track, kStreamCount> tracks_;

  int64_t step_ = 0;
  int micro_batch_ = kNoMicroBatch;
  const Instruction* last_collective_ = nullptr;
  std::optional<Event> end_of_transfers_;
  std::vector<const Instruction*> collective_of_event_;
};

/// Does nothing without a timeline.
inline void note(Timeline* timeline, HostTask task) {
  if (timeline != nullptr) timeline->turn_to(task);
}

}  // namespace lockstep
