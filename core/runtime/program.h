#pragma once

#include <memory>
#include <string>
#include <vector>

#include <lockstep/core/graph/graph.h>
#include <lockstep/core/runtime/device.h>

namespace lockstep {

/// A range of bytes that an instruction reads or writes.
struct Access {
  Storage contents;  ///< Whose values these bytes are.
  Storage storage;   ///< Whose memory they are in. It differs for an output that overwrites a dead input.
  size_t offset = 0;
  size_t bytes = 0;
  size_t address = 0;  ///< From the start of the arena. Set by the planner.
};

/// One thing that the host queues on a stream.
struct Instruction {
  enum class Kind {
    run,     ///< A kernel, a collective or a HostCopy, each on its own stream.
    record,  ///< Sets `event` to this point of the stream.
    wait,    ///< Holds the stream until `event`.
  };

  Kind kind = Kind::run;
  Stream stream = Stream::compute;
  int event = -1;

  std::shared_ptr<const Op> op;
  Signature signature;
  CallSite origin;
  std::vector<Access> inputs;
  std::vector<Access> outputs;
  Access workspace;
  int32_t least_targets = 0;  ///< See Call::targets.

  std::optional<Collective> collective() const { return op ? op->collective() : std::nullopt; }

  /// Calls `visit(access, is_written)` for the inputs, the outputs and the workspace.
  template <class Self, class Visitor>
  static void for_each_access(Self& instruction, const Visitor& visit) {
    for (auto& input : instruction.inputs) visit(input, false);
    for (auto& output : instruction.outputs) visit(output, true);
    if (instruction.workspace.bytes > 0) visit(instruction.workspace, true);
  }

  /// "matmul (backward) in model.layers.2.mlp". A wait is named after the instruction that it waits for.
  std::string label;
};

/// A flat list of instructions that can run any number of times. Its temporaries die with it, and when it
/// ends the compute stream has caught up with the others, so sections and copies can follow in any order.
struct Section {
  std::string name;
  std::vector<Instruction> instructions;
  int events = 0;
  /// If above 0, its time shows a slow rank, once it is multiplied by this to make up for its size.
  double pace_factor = 0;
  /// It is one transfer, to or from a slot. Its last wait is then put off until that slot is next used.
  bool only_transfers = false;
};

constexpr int kNoMicroBatch = -1;

/// One run of a section. The calls for one micro-batch and one chunk of the model have a slot to themselves,
/// through which they hand each other values.
struct Call {
  int section = 0;
  int micro_batch = kNoMicroBatch;
  int chunk = 0;
  int slot = 0;
  bool takes_input = false;  ///< The host first copies the micro-batch into the slot.
  /// The micro-batch's tokens that carry a loss. The host counts them, and so can leave out the head's work
  /// on the others.
  int32_t targets = INT32_MAX;

  bool runs(const Instruction& instruction) const { return targets >= instruction.least_targets; }
  bool operator==(const Call&) const = default;
};

/// A sequence of sections, such as a training step. All micro-batches share a few sections.
using Routine = std::vector<Call>;

/// Everything that one rank runs, and where each byte of it lives.
struct Program {
  /// The addresses from here on are those of the states on the host.
  static constexpr size_t kHostBase = size_t{1} << 60;

  std::vector<State> states;
  std::vector<Section> sections;

  // Set by the planner. States come first in the arena; all sections' temporaries share the rest.
  std::vector<size_t> state_addresses;
  size_t arena_bytes = 0;
  size_t host_bytes = 0;

  /// How far apart the storage's slots are, if it has any. An Access has the address of the first.
  size_t slot_stride(const Storage& storage) const {
    return storage.is_state && states[storage.index].slots > 0 ? states[storage.index].stride() : 0;
  }

  size_t address_of(const StateRef& ref, int slot = 0) const {
    return state_addresses.at(ref.state) + ref.offset + slot * slot_stride({true, ref.state});
  }
};

}  // namespace lockstep
