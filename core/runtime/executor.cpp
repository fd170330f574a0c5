#include <algorithm>
#include <cstring>

#include <lockstep/core/base/clock.h>
#include <lockstep/core/runtime/executor.h>
#include <lockstep/core/runtime/timeline.h>

namespace lockstep {
namespace {

constexpr size_t kStagingBytes = size_t{4} << 20;
constexpr size_t kMarkers = 1024;  // about as much work as a CUDA stream takes before it blocks the host

bool is_kernel(const Instruction& instruction) {
  return instruction.kind == Instruction::Kind::run && instruction.stream == Stream::compute;
}

Memory zeroed_staging(Device& device, size_t bytes) {
  constexpr size_t kPiece = size_t{1} << 30;
  if (bytes == 0) return nullptr;
  Memory memory = device.allocate_staging(bytes);
  for (size_t done = 0; done < bytes; done += kPiece) {
    std::memset(&memory[done], 0, std::min(kPiece, bytes - done));
    activity::beat();
  }
  return memory;
}

}  // namespace

Executor::Executor(const Program& program, Device& device, Communicator* communicator, bool capture)
    : program_(program),
      device_(device),
      communicator_(communicator),
      capture_(capture),
      arena_(device.allocate(program.arena_bytes)),
      on_host_(zeroed_staging(device, program.host_bytes)),
      staging_(device.allocate_staging(kStagingBytes)),
      drained_(device.create_event()),
      pace_(program, device) {
  while (communicator != nullptr && markers_.size() < kMarkers) markers_.push_back({device.create_event()});
  for (const State& state : program.states) {
    while (std::ssize(transfers_) < state.slots) transfers_.push_back({device.create_event()});
  }
  for (const Section& section : program.sections) {
    while (std::cmp_less(events_.size(), section.events)) events_.push_back(device.create_event());
    std::vector<Action>& actions = sections_.emplace_back().plain;
    for (const Instruction& each : section.instructions) {
      perform({&each, &each, [&] { actions.push_back({&each, &each, prepare(each)}); }});
    }
  }
}

std::function<void()> Executor::prepare(const Instruction& instruction) {
  if (instruction.kind == Instruction::Kind::record) {
    return [this, &instruction] { device_.record(events_[instruction.event], instruction.stream); };
  }
  if (instruction.kind == Instruction::Kind::wait) {
    return [this, &instruction] { device_.wait(instruction.stream, events_[instruction.event]); };
  }
  if (moves_host_state(instruction.stream)) {
    return [this, &instruction] {
      const Access& from = instruction.inputs[0];
      device_.copy_on(instruction.stream, pointer_at(locate(instruction.outputs[0])),
                      pointer_at(locate(from)), from.bytes);
    };
  }

  if (const std::optional<Collective> collective = instruction.collective()) {
    expect(communicator_ != nullptr, "a program with collectives has a communicator");
    return [=, this, &instruction] {
      const auto only = [&](const std::vector<Access>& accesses) {
        return accesses.empty() ? nullptr : arena_.get() + locate(accesses[0]);
      };
      communicator_->start(*collective, only(instruction.inputs), only(instruction.outputs));
      Marker& marker = markers_[collectives_++ % kMarkers];
      marker.collective = &instruction;
      device_.record(marker.event, Stream::communication);
    };
  }
  return [this, &instruction, kernel = device_.compile(*instruction.op, instruction.signature),
          inputs = std::vector<const void*>(instruction.inputs.size()),
          outputs = std::vector<void*>(instruction.outputs.size())]() mutable {
    const auto pointer = [this](const Access& access) { return pointer_to(access); };
    std::ranges::transform(instruction.inputs, inputs.begin(), pointer);
    std::ranges::transform(instruction.outputs, outputs.begin(), pointer);
    kernel({inputs, outputs, {pointer_to(instruction.workspace), instruction.workspace.bytes}});
  };
}

void Executor::run(const Call& call) {
  slot_ = call.slot;
  Prepared& prepared = sections_.at(call.section);
  // Libraries set themselves up in the first run, which must not be captured.
  const bool replays = std::exchange(prepared.has_run, true) && capture_ && timeline_ == nullptr;
  if (replays && !prepared.captured.contains(slot_))
    prepared.captured[slot_] = capture_kernels(prepared.plain);

  const char* name = program_.sections[call.section].name.c_str();
  activity::begin(name, activity::Depends::on_others);
  device_.begin_range(name);
  if (timeline_ != nullptr) timeline_->begin(call);
  std::span<const Action> actions = replays ? prepared.captured[slot_] : prepared.plain;
  const bool only_transfers = program_.sections[call.section].only_transfers;
  if (only_transfers) {
    actions = actions.first(actions.size() - 2);  // without the event of its end, and the wait for that
  } else if (call.micro_batch == kNoMicroBatch) {
    join_transfers();
  } else if (slot_ < std::ssize(transfers_)) {
    join(transfers_[slot_]);
  }
  for (const Action& action : actions) {
    if (!call.runs(*action.first)) continue;
    pace_.before(action.first);
    if (timeline_ != nullptr) timeline_->before(*action.first);
    perform(action);
    if (timeline_ != nullptr) timeline_->after(*action.first);
    pace_.after(action.last);
  }
  if (only_transfers) {
    transfers_[slot_].unjoined = actions.back().first;
    device_.record(transfers_[slot_].end, Stream::communication);
  }
  device_.end_range();
}

void Executor::join(SlotTransfer& transfer) {
  const Instruction* unjoined = std::exchange(transfer.unjoined, nullptr);
  if (unjoined == nullptr) return;
  activity::begin(unjoined->label.c_str(), activity::Depends::on_others);
  const auto wait = [&] { device_.wait(Stream::compute, transfer.end); };
  timeline_ != nullptr ? timeline_->stall(*unjoined, wait) : wait();
}

void Executor::join_transfers() {
  for (SlotTransfer& transfer : transfers_) join(transfer);
}

void Executor::run(const Call& call, Inspector& inspector) {
  slot_ = call.slot;
  for (const Action& action : sections_.at(call.section).plain) {
    const Instruction& instruction = *action.first;
    if (!call.runs(instruction)) continue;
    if (instruction.kind == Instruction::Kind::run) inspector.before(instruction);
    perform(action);
    if (instruction.kind != Instruction::Kind::run) continue;
    drain(instruction.stream);
    inspector.after(instruction);
  }
}

// Collectives and events stay outside, so a capture never depends on another rank.
std::vector<Executor::Action> Executor::capture_kernels(const std::vector<Action>& actions) {
  std::vector<Action> result;
  for (auto first = actions.begin(); first != actions.end();) {
    const auto end = std::find_if(first, actions.end(), [&](const Action& action) {
      return !is_kernel(*action.first) || action.first->least_targets != first->first->least_targets;
    });
    if (end - first < 2) {
      result.push_back(*first++);
      continue;
    }
    result.push_back({first->first, end[-1].last, device_.capture([this, stretch = std::vector(first, end)] {
                        for (const Action& action : stretch) perform(action);
                      })});
    first = end;
  }
  return result;
}

void Executor::perform(const Action& action) {
  if (action.first != action.last || action.first->label.empty()) {
    action.queue();
    return;
  }
  const std::string& label = action.first->label;
  // On a GPU even a launch can be waiting for another rank, behind a stream that is full.
  const bool computes_here = device_.target().kind == DeviceKind::cpu && is_kernel(*action.first);
  activity::begin(label.c_str(), computes_here ? activity::Depends::on_itself : activity::Depends::on_others);
  try {
    device_.begin_range(label.c_str());
    action.queue();
    device_.end_range();
  } catch (Error& error) {
    if (error.operation.empty()) error.operation = label;
    throw;
  }
}

// A GPU's host runs ahead of it, so what the host queued last is not what the GPU is stuck in.
const Instruction* Executor::oldest_unfinished_collective() {
  for (size_t i = collectives_ - std::min(collectives_, kMarkers); i < collectives_; ++i) {
    if (!device_.reached(markers_[i % kMarkers].event)) return markers_[i % kMarkers].collective;
  }
  return nullptr;
}

void Executor::await(Event event) {
  constexpr std::chrono::milliseconds kLookInterval{250};
  auto next_look = std::chrono::steady_clock::now() + kLookInterval;
  const Instruction* obstacle = nullptr;
  poll_until([&] {
    if (communicator_ != nullptr) communicator_->check();
    if (const auto now = std::chrono::steady_clock::now(); now > next_look) {
      next_look = now + kLookInterval;
      const Instruction* oldest = oldest_unfinished_collective();
      if (std::exchange(obstacle, oldest) != oldest) activity::beat();
      activity::rename(oldest != nullptr ? oldest->label.c_str() : "waiting for its device");
    }
    return device_.reached(event);
  });
}

void Executor::drain(Stream stream) {
  join_transfers();
  device_.record(drained_, stream);
  await(drained_);
}

void Executor::write(const StateRef& state, const void* from) {
  for (size_t done = 0; done < state.spec.bytes(); done += kStagingBytes) {
    const size_t piece = std::min(kStagingBytes, state.spec.bytes() - done);
    std::memcpy(staging_.get(), static_cast<const std::byte*>(from) + done, piece);
    device_.copy(address_of(state) + done, staging_.get(), piece);
    drain();
    activity::beat();
  }
}

void Executor::read(size_t address, size_t bytes, void* to) {
  for (size_t done = 0; done < bytes; done += kStagingBytes) {
    const size_t piece = std::min(kStagingBytes, bytes - done);
    device_.copy(staging_.get(), pointer_at(address + done), piece);
    drain();
    std::memcpy(static_cast<std::byte*>(to) + done, staging_.get(), piece);
    activity::beat();
  }
}

}  // namespace lockstep
