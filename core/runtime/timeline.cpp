#include <utility>

#include <lockstep/core/base/clock.h>
#include <lockstep/core/runtime/timeline.h>

namespace lockstep {
namespace {

bool stalls_kernels(const Instruction& instruction) {
  return instruction.kind == Instruction::Kind::wait && instruction.stream == Stream::compute;
}

bool takes_time(const Instruction& instruction) {
  return instruction.kind == Instruction::Kind::run || stalls_kernels(instruction);
}

}  // namespace

Timeline::Timeline(Device& device, const Program& program, const Routine& routine, int64_t runs)
    : device_(device),
      program_(program),
      host_moves_transfers_(device.target().kind == DeviceKind::cpu),
      origin_(device.create_timed_event()) {
  for (const Call& call : routine) {
    const int64_t spans =
        runs * std::ranges::count_if(program.sections[call.section].instructions, takes_time);
    for (int64_t i = 0; i < 2 * spans; ++i) spare_events_.push_back(device.create_timed_event());
    activity::beat();
  }
}

void Timeline::start() {
  device_.record(origin_, Stream::compute);
  poll_until([&] { return device_.reached(origin_); });
  started_ = Clock::now();
}

void Timeline::stop() {
  seconds_ = now();
  if (!host_.empty()) host_.back().end = seconds_;
  for (Track& track : tracks_) {
    // From one event to the next: a GPU gives an interval in FP32, too coarse for one from the origin.
    double time = 0;
    Event previous = origin_;
    for (size_t i = 0; i < track.events.size(); ++i) {
      time += device_.seconds_between(std::exchange(previous, track.events[i]), track.events[i]);
      (i % 2 == 0 ? track.spans[i / 2].start : track.spans[i / 2].end) = time;
    }
    activity::beat();
  }
}

void Timeline::turn_to(HostTask task, const Section* section) {
  const double time = now();
  if (!host_.empty()) host_.back().end = time;
  host_.push_back({task, step_, section, time, time});
}

void Timeline::begin(const Call& call) {
  const Section& section = program_.sections[call.section];
  turn_to(HostTask::queueing, &section);
  micro_batch_ = call.micro_batch;
  collective_of_event_.resize(section.events);
}

void Timeline::before(const Instruction& instruction) {
  if (stalls_kernels(instruction)) return open(Stream::compute, *collective_of_event_[instruction.event]);
  if (instruction.kind != Instruction::Kind::run) return;
  if (instruction.stream == Stream::compute) {
    poll_transfers();
  } else if (host_moves_transfers_) {
    open(Stream::compute, instruction);
  }
  open(instruction.stream, instruction);
}

void Timeline::after(const Instruction& instruction) {
  if (instruction.kind == Instruction::Kind::record)
    collective_of_event_[instruction.event] = last_collective_;
  if (!takes_time(instruction)) return;
  const Event end = mark(instruction.stream);
  if (instruction.stream == Stream::compute) return;
  last_collective_ = &instruction;
  if (!host_moves_transfers_) return;
  mark(Stream::compute);
  if (instruction.stream == Stream::communication) end_of_transfers_ = end;
}

// The next kernel would do this itself, and be charged for it.
void Timeline::poll_transfers() {
  if (!end_of_transfers_) return;
  open(Stream::compute, *last_collective_);
  if (device_.reached(*end_of_transfers_)) end_of_transfers_.reset();
  mark(Stream::compute);
}

void Timeline::open(Stream stream, const Instruction& instruction) {
  tracks_[static_cast<size_t>(stream)].spans.push_back({&instruction, step_, micro_batch_, 0, 0});
  mark(stream);
}

Event Timeline::mark(Stream stream) {
  if (spare_events_.empty()) spare_events_.push_back(device_.create_timed_event());
  const Event event = spare_events_.back();
  spare_events_.pop_back();
  tracks_[static_cast<size_t>(stream)].events.push_back(event);
  device_.record(event, stream);
  return event;
}

double Timeline::now() const {
  return Seconds(Clock::now() - started_).count();
}

}  // namespace lockstep
