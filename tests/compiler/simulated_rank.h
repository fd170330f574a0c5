#pragma once

#include <array>
#include <cstring>
#include <deque>
#include <map>

#include <lockstep/compiler/rank_program.h>
#include <lockstep/kernels/cpu/device.h>

namespace lockstep {

/// A rank whose two streams move only when they are told to, with nothing of the executor in it. Memory that
/// nothing will read again is filled with NaNs at once.
class SimulatedRank {
 public:
  struct Work {
    const Instruction* instruction = nullptr;  ///< Null for the host's copy of a micro-batch.
    Call call;
    int step = 0;
    int run = 0;       ///< Counts the calls.
    size_t after = 0;  ///< For a wait: how much of the other stream must be done.
  };

  /// `program` is that of `built`, or a broken copy. Each step trains on `batch`.
  SimulatedRank(const RankProgram& built, const Program& program, const HostBatch& batch, int steps)
      : built_(built), program_(program), batch_(batch), arena_(device_.allocate(program.arena_bytes)) {
    set_up_states();
    for (int step = 0, run = 0; step < steps; ++step) {
      for (const Call& call : built.step()->calls) queue(call, step, run++);
    }
  }

  /// What the stream would do next, or null if it must wait or has ended.
  const Work* ready(size_t stream) const {
    if (done_[stream] == streams_[stream].size()) return nullptr;
    const Work& work = streams_[stream][done_[stream]];
    return work.after <= done_[1 - stream] ? &work : nullptr;
  }

  bool has_ended() const { return done_[0] == streams_[0].size() && done_[1] == streams_[1].size(); }

  std::byte* locate(const Access& access, const Work& work) const {
    return arena_.get() + access.address + work.call.slot * program_.slot_stride(access.storage);
  }

  /// Runs the stream's next work. A collective's data must have been moved by the caller.
  void advance(size_t stream) {
    const Work& work = streams_[stream][done_[stream]++];
    if (work.instruction == nullptr) {
      const Pass& pass = batch_.share.passes[work.call.micro_batch];
      const MicroBatch& input = built_.step()->inputs[pass.size];
      input.pack(batch_, pass, {{1, 0, static_cast<uint32_t>(work.step)}, 1e-2F},
                 arena_.get() + program_.address_of(input.whole(), work.call.slot));
      return;
    }
    if (work.instruction->op && !work.instruction->collective()) run_kernel(work);
    Instruction::for_each_access(*work.instruction, [&](const Access& access, bool /*is_written*/) {
      if (!is_short_lived(access)) return;
      Life& life = lives_[key_of(access, work)];
      if (--life.uses == 0) std::memset(locate(access, work) - access.offset, 0xFF, life.bytes);
    });
  }

  /// The weights and the moments.
  std::string lasting_bytes() const {
    std::string bytes;
    for (const LastingPart& part : built_.optimizer()->lasting()) {
      bytes.append(reinterpret_cast<const char*>(arena_.get() + program_.address_of(part.own)),
                   part.own.spec.bytes());
    }
    return bytes;
  }

  UpdateState update_state() const {
    UpdateState state{};
    std::memcpy(&state, arena_.get() + program_.address_of(built_.optimizer()->state()), sizeof(state));
    return state;
  }

 private:
  struct Life {
    int uses = 0;
    size_t bytes = 0;
  };
  using Key = std::tuple<Storage, int, int, int>;

  bool is_short_lived(const Access& access) const {
    return !access.storage.is_state || program_.states[access.storage.index].use == State::Use::activations;
  }

  // A temporary lasts for a call, and a slot for a micro-batch in a chunk.
  static Key key_of(const Access& access, const Work& work) {
    return access.storage.is_state ? Key{access.storage, work.step, work.call.micro_batch, work.call.chunk}
                                   : Key{access.storage, work.run, 0, 0};
  }

  void set_up_states() {
    const auto at = [&](const StateRef& state) { return arena_.get() + program_.address_of(state); };
    const size_t states_end = program_.state_addresses.back() + program_.states.back().footprint();
    std::memset(arena_.get() + states_end, 0xFF, program_.arena_bytes - states_end);
    const ParameterStore& store = built_.weights().trained;
    for (size_t i = 0; i < store.buckets().size(); ++i) {
      const Bucket& bucket = store.buckets()[i];
      auto* master = reinterpret_cast<float*>(at(store.master().own(bucket)));
      for (const Piece& piece : store.pieces_in(i, bucket.updated)) {
        std::vector<float> values(piece.rectangle.elements());
        initialise(piece.tensor, piece.rectangle, 1, values.data());
        piece.fill(values.data(), master);
      }
      convert(master, DType::f32, at(store.working().own(bucket)), store.working().state.spec.dtype,
              bucket.updated.count);
    }
    for (const auto& [name, table] : built_.constants().tables()) table.fill(at(table.state));
    const UpdateState initial = built_.optimizer()->initial_state();
    for (const StateRef& state : built_.optimizer()->group_states())
      std::memcpy(at(state), &initial, sizeof(initial));
  }

  void queue(const Call& call, int step, int run) {
    if (call.takes_input) streams_[0].push_back({nullptr, call, step, run});
    std::map<int, size_t> records;
    for (const Instruction& instruction : program_.sections[call.section].instructions) {
      std::deque<Work>& stream = streams_[static_cast<size_t>(instruction.stream)];
      Work& work = stream.emplace_back(Work{&instruction, call, step, run});
      if (instruction.kind == Instruction::Kind::record) records[instruction.event] = stream.size();
      if (instruction.kind == Instruction::Kind::wait) work.after = records.at(instruction.event);
      Instruction::for_each_access(instruction, [&](const Access& access, bool /*is_written*/) {
        Life& life = lives_[key_of(access, work)];
        life = {life.uses + 1, std::max(life.bytes, access.offset + access.bytes)};
      });
    }
  }

  void run_kernel(const Work& work) {
    const Instruction& instruction = *work.instruction;
    std::vector<const void*> inputs(instruction.inputs.size());
    std::vector<void*> outputs(instruction.outputs.size());
    const auto pointer_to = [&](const Access& access) { return locate(access, work); };
    std::ranges::transform(instruction.inputs, inputs.begin(), pointer_to);
    std::ranges::transform(instruction.outputs, outputs.begin(), pointer_to);
    device_.compile(*instruction.op, instruction.signature)(
        {inputs, outputs, {pointer_to(instruction.workspace), instruction.workspace.bytes}});
  }

  const RankProgram& built_;
  const Program& program_;
  HostBatch batch_;
  cpu::CpuDevice device_{1};
  Memory arena_;
  std::array<std::deque<Work>, kStreamCount> streams_;
  std::array<size_t, kStreamCount> done_{};
  std::map<Key, Life> lives_;
};

/// Until none can go on. Seed 0 keeps collectives as late as can be, and seed 1 as early.
void run_in_some_order(std::deque<SimulatedRank>& ranks, unsigned seed);

}  // namespace lockstep
