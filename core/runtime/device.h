#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include <lockstep/core/graph/op.h>
#include <lockstep/core/graph/scratch.h>

namespace lockstep {

/// Kernels and the host's own copies run on the first stream, and collectives on the second. The last two
/// move state that lives on the host, each in one direction. Each runs its work in order.
enum class Stream { compute, communication, upload, download };
constexpr size_t kStreamCount = 4;

constexpr bool moves_host_state(Stream stream) {
  return stream == Stream::upload || stream == Stream::download;
}

/// A point in a stream that another stream or the host can wait for. It lives as long as its device.
enum class Event : int {};

/// An allocation, aligned to kAlignment. It must not outlive its device.
using Memory = std::unique_ptr<std::byte[], std::function<void(std::byte*)>>;

/// All that the layers above know of a CPU or a GPU. One thread uses it.
class Device {
 public:
  virtual ~Device() = default;

  virtual Target target() const = 0;

  /// For people: "NVIDIA H100 80GB HBM3", "CPU, 8 threads".
  virtual std::string description() const = 0;

  /// The most that its matrix products could do in a second, if that is known.
  virtual std::optional<double> peak_flops(DType /*precision*/) const { return std::nullopt; }

  /// All that is in use on a GPU, or this process's resident memory.
  virtual size_t bytes_in_use() const { return 0; }

  /// Zeroed memory for kernels. Throws a `memory` error if there is not enough.
  virtual Memory allocate(size_t bytes) = 0;

  /// Host memory that `copy` can use without holding up the host.
  virtual Memory allocate_staging(size_t bytes) = 0;

  /// Queues a copy on the compute stream, between any two of device and staging memory.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;

  /// The same on one of the two streams for that. The default suits a device whose copies are done at once.
  virtual void copy_on(Stream /*stream*/, void* to, const void* from, size_t bytes) { copy(to, from, bytes); }

  /// Prepares the op's kernel. Slow work, such as choosing an algorithm, happens here.
  virtual Kernel compile(const Op& op, const Signature& signature) = 0;

  /// Returns a cheaper way to repeat `launches`, without running them. They must only call kernels that
  /// have run before, with the same arguments every time.
  virtual std::function<void()> capture(std::function<void()> launches) { return launches; }

  virtual Event create_event() = 0;

  /// An event that also notes when it is reached, which makes it a little dearer.
  virtual Event create_timed_event() = 0;

  /// Both must be timed, and reached on the compute stream.
  virtual double seconds_between(Event start, Event stop) = 0;

  /// Sets `event` to the end of what is queued on `stream` now.
  virtual void record(Event event, Stream stream) = 0;

  /// Holds back what is queued on `stream` from now on, until the event's latest record is reached.
  virtual void wait(Stream stream, Event event) = 0;

  /// Whether the event's latest record has been reached. Never blocks; throws if the device has failed.
  virtual bool reached(Event event) = 0;

  /// Names the work queued until the matching `end_range`, for a profiler.
  virtual void begin_range(const char* /*name*/) {}
  virtual void end_range() {}
};

}  // namespace lockstep
