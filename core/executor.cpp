#include <algorithm>
#include <cstring>

#include <lockstep/core/executor.h>
#include <lockstep/core/poll.h>

namespace lockstep {
namespace {

constexpr size_t kStagingBytes = size_t{4} << 20;

bool is_kernel(const Instruction& instruction) {
  return instruction.kind == Instruction::Kind::run && instruction.stream == Stream::compute;
}

}  // namespace

Executor::Executor(const Program& program, Device& device, Communicator* communicator, bool capture)
    : program_(program),
      device_(device),
      communicator_(communicator),
      capture_(capture),
      arena_(device.allocate(program.arena_bytes)),
      staging_(device.allocate_staging(kStagingBytes)),
      copied_(device.create_event()) {
  for (const Section& section : program.sections) {
    while (std::cmp_less(events_.size(), section.events)) events_.push_back(device.create_event());
    std::vector<Action>& actions = sections_.emplace_back().actions;
    for (const Instruction& instruction : section.instructions) {
      perform({&instruction, [&] { actions.push_back({&instruction, prepare(instruction)}); }});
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

  std::vector<const void*> inputs(instruction.inputs.size());
  std::vector<void*> outputs(instruction.outputs.size());
  const auto locate = [&](const Access& access) { return arena_.get() + access.address; };
  std::ranges::transform(instruction.inputs, inputs.begin(), locate);
  std::ranges::transform(instruction.outputs, outputs.begin(), locate);
  const std::span workspace(locate(instruction.workspace), instruction.workspace.bytes);

  if (const std::optional<Collective> collective = instruction.op->collective(instruction.signature)) {
    expect(communicator_ != nullptr, "a program with collectives has a communicator");
    return [=, this] { communicator_->start(*collective, inputs[0], outputs[0], workspace); };
  }
  return [=, kernel = device_.compile(*instruction.op, instruction.signature)] {
    kernel({inputs, outputs, workspace});
  };
}

void Executor::run(int section) {
  Prepared& prepared = sections_.at(section);
  // Libraries set themselves up in the first run, which must not be captured.
  if (capture_ && prepared.runs == 1) prepared.actions = capture_kernels(prepared.actions);
  prepared.runs = std::min(prepared.runs + 1, 2);

  device_.begin_range(program_.sections[section].name.c_str());
  for (const Action& action : prepared.actions) perform(action);
  device_.end_range();
}

// Collectives and events stay outside, so a capture never depends on another rank.
std::vector<Executor::Action> Executor::capture_kernels(const std::vector<Action>& actions) {
  std::vector<Action> result;
  for (auto first = actions.begin(); first != actions.end();) {
    const auto end =
        std::find_if(first, actions.end(), [](const Action& a) { return !is_kernel(*a.instruction); });
    if (end - first < 2) {
      result.push_back(*first++);
      continue;
    }
    result.push_back({nullptr, device_.capture([this, stretch = std::vector(first, end)] {
                        for (const Action& action : stretch) perform(action);
                      })});
    first = end;
  }
  return result;
}

void Executor::perform(const Action& action) {
  if (action.instruction == nullptr || action.instruction->label.empty()) {
    action.queue();
    return;
  }
  const std::string& label = action.instruction->label;
  try {
    device_.begin_range(label.c_str());
    action.queue();
    device_.end_range();
  } catch (Error& error) {
    if (error.operation.empty()) error.operation = label;
    throw;
  }
}

void Executor::await(Event event) {
  poll_until([&] {
    if (communicator_ != nullptr) communicator_->check();
    return device_.reached(event);
  });
}

void Executor::write(const StateRef& state, const void* from) {
  for (size_t done = 0; done < state.spec.bytes(); done += kStagingBytes) {
    const size_t bytes = std::min(kStagingBytes, state.spec.bytes() - done);
    std::memcpy(staging_.get(), static_cast<const std::byte*>(from) + done, bytes);
    copy_and_wait(address_of(state) + done, staging_.get(), bytes);
  }
}

void Executor::read(const StateRef& state, void* to) {
  for (size_t done = 0; done < state.spec.bytes(); done += kStagingBytes) {
    const size_t bytes = std::min(kStagingBytes, state.spec.bytes() - done);
    copy_and_wait(staging_.get(), address_of(state) + done, bytes);
    std::memcpy(static_cast<std::byte*>(to) + done, staging_.get(), bytes);
  }
}

void Executor::copy_and_wait(void* to, const void* from, size_t bytes) {
  device_.copy(to, from, bytes);
  device_.record(copied_, Stream::compute);
  await(copied_);
}

}  // namespace lockstep
