#pragma once

#include <functional>
#include <vector>

#include <lockstep/core/device.h>
#include <lockstep/core/program.h>

namespace lockstep {

/// Replays a planned program on a device. All tensor memory is allocated, and every kernel prepared, when it
/// is constructed.
class Executor {
 public:
  /// The communicator may be null if the program has no collective. With `capture`, each stretch of kernels
  /// is replayed through Device::capture from the second run of its section on.
  Executor(const Program& program, Device& device, Communicator* communicator, bool capture);

  Device& device() const { return device_; }
  std::byte* address_of(const StateRef& state) const { return arena_.get() + program_.address_of(state); }

  /// Queues a section. An error leaves with the name of the instruction that raised it.
  void run(int section);

  /// Blocks until the event is reached, while watching the device and the communicator for failures.
  void await(Event event);

  /// Blocking copies between a state and any host memory: for setting up and saving, never inside a step.
  void write(const StateRef& state, const void* from);
  void read(const StateRef& state, void* to);

 private:
  struct Action {
    const Instruction* instruction;
    std::function<void()> queue;
  };
  struct Prepared {
    std::vector<Action> actions;
    int runs = 0;
  };

  std::function<void()> prepare(const Instruction& instruction);
  std::vector<Action> capture_kernels(const std::vector<Action>& actions);
  void perform(const Action& action);
  void copy_and_wait(void* to, const void* from, size_t bytes);

  const Program& program_;
  Device& device_;
  Communicator* communicator_;
  bool capture_;
  Memory arena_;
  Memory staging_;
  Event copied_;
  std::vector<Event> events_;  // shared by the sections: a wait refers to the record queued before it
  std::vector<Prepared> sections_;
};

}  // namespace lockstep
