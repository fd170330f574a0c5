#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include <lockstep/core/runtime/device.h>
#include <lockstep/core/runtime/pace.h>
#include <lockstep/core/runtime/program.h>

namespace lockstep {

class Timeline;

/// Looks at memory around each kernel and collective, while the device is at rest.
class Inspector {
 public:
  virtual ~Inspector() = default;
  virtual void before(const Instruction& instruction) = 0;
  virtual void after(const Instruction& instruction) = 0;
};

/// Replays a planned program on a device. All tensor memory is allocated, and every kernel prepared, when it
/// is constructed.
class Executor {
 public:
  /// The communicator may be null if the program has no collective. With `capture`, each stretch of kernels
  /// is replayed through Device::capture from the second run of its section on.
  Executor(const Program& program, Device& device, Communicator* communicator, bool capture);

  Device& device() const { return device_; }
  std::byte* address_of(const StateRef& state, int slot = 0) const {
    return pointer_at(program_.address_of(state, slot));
  }

  /// Where in the arena an operand of the current call is.
  size_t locate(const Access& access) const {
    return access.address + slot_ * program_.slot_stride(access.storage);
  }

  std::byte* pointer_to(const Access& access) const { return pointer_at(locate(access)); }

  /// Queues a section. An error leaves with the name of the instruction that raised it.
  void run(const Call& call);

  /// Has the compute stream wait for the transfers that are under way: see Section::only_transfers.
  void join_transfers();

  /// Until it is called with null, `run` captures nothing and notes each instruction on the timeline.
  void time_on(Timeline* timeline) { timeline_ = timeline; }

  /// Runs a section to its end, an instruction at a time. The results are the same bits.
  void run(const Call& call, Inspector& inspector);

  /// Blocks until the event is reached, while watching the device and the communicator for failures.
  void await(Event event);

  /// Blocks until all that is queued on the stream is done.
  void drain(Stream stream = Stream::compute);

  /// Blocking copies to and from any host memory: for setting up and inspecting, never inside a step.
  void write(const StateRef& state, const void* from);
  void read(const StateRef& state, void* to) { read(program_.address_of(state), state.spec.bytes(), to); }
  void read(size_t address, size_t bytes, void* to);

  /// A recent timing of the program's kernels, if there is one: see PaceMeter.
  std::optional<double> take_pace() { return pace_.take(); }

 private:
  /// Queues the instructions `first` to `last`, which are one unless they were captured.
  struct Action {
    const Instruction* first;
    const Instruction* last;
    std::function<void()> queue;
  };
  struct Prepared {
    std::vector<Action> plain;
    std::map<int, std::vector<Action>> captured;  // by slot, since a capture freezes addresses
    bool has_run = false;
  };
  /// The end of a collective that was queued lately.
  struct Marker {
    Event event;
    const Instruction* collective = nullptr;
  };
  struct SlotTransfer {
    Event end;
    const Instruction* unjoined = nullptr;
  };

  void join(SlotTransfer& transfer);
  std::byte* pointer_at(size_t address) const {
    return address < Program::kHostBase ? arena_.get() + address
                                        : on_host_.get() + (address - Program::kHostBase);
  }
  std::function<void()> prepare(const Instruction& instruction);
  std::vector<Action> capture_kernels(const std::vector<Action>& actions);
  void perform(const Action& action);
  const Instruction* oldest_unfinished_collective();

  const Program& program_;
  Device& device_;
  Communicator* communicator_;
  bool capture_;
  Memory arena_;
  Memory on_host_;
  Memory staging_;
  Event drained_;
  std::vector<Event> events_;  // shared by the sections: a wait refers to the record queued before it
  std::vector<Prepared> sections_;
  std::vector<Marker> markers_;          // a ring
  std::vector<SlotTransfer> transfers_;  // by slot
  size_t collectives_ = 0;
  int slot_ = 0;
  PaceMeter pace_;
  Timeline* timeline_ = nullptr;
};

}  // namespace lockstep
