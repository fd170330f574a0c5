#include <algorithm>
#include <bit>
#include <cstdlib>
#include <sstream>
#include <utility>

#include <lockstep/core/base/log.h>
#include <lockstep/distributed/health/deadline.h>
#include <lockstep/distributed/health/mailbox.h>
#include <lockstep/distributed/health/watchdog.h>

namespace lockstep {
namespace {

using namespace std::chrono_literals;

enum Subject { kFailure, kJobIsOver, kRollCall, kAnswer };

constexpr auto kTick = 20ms;
constexpr auto kTickInARollCall = 1ms;  // a probe that finds nothing may have taken in only one message
constexpr auto kTimeToAnnounce = 2000ms;
constexpr auto kTimeToRelease = 1000ms;

// Higher ranks act later, so that usually one acts for all.
std::chrono::milliseconds stagger(int rank) {
  return 200ms * static_cast<int>(std::bit_width(static_cast<unsigned>(rank)));
}

std::chrono::milliseconds time_to_answer(const World& world) {
  return std::chrono::ceil<std::chrono::milliseconds>(RollCall::patience(world.size()));
}

std::string encode(const Error& error) {
  return fmt::format("{} {} {} {:d} {}\n{}", static_cast<int>(error.category), error.rank.value_or(-1),
                     error.step.value_or(-1), error.recoverable, error.operation, error.message);
}

Error decode(const std::string& text) {
  std::istringstream stream(text);
  int category = 0;
  int rank = 0;
  int64_t step = 0;
  stream >> category >> rank >> step;
  Error error(static_cast<Category>(category), "");
  stream >> error.recoverable;
  std::getline(stream.ignore(), error.operation);
  std::getline(stream, error.message, '\0');
  if (rank >= 0) error.rank = rank;
  if (step >= 0) error.step = step;
  return error;
}

}  // namespace

Watchdog::Watchdog(const World& world, Seconds timeout)
    : world_(world), timeout_(timeout), mailbox_(world.size() > 1 ? std::make_unique<Mailbox>() : nullptr) {
  activity::watch_this_thread();
  thread_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

Watchdog::~Watchdog() = default;

void Watchdog::on_failure(std::function<void(const Error&)> leave_record) {
  const std::lock_guard lock(mutex_);
  leave_record_ = std::move(leave_record);
}

void Watchdog::on_exit(std::function<void()> release) {
  const std::lock_guard lock(mutex_);
  release_ = std::move(release);
}

void Watchdog::fail(Error error) {
  // Every rank has the same config, so which one noticed a fault in it says nothing.
  if (!error.rank && world_.size() > 1 && error.category != Category::config) error.rank = world_.rank();
  if (const int64_t step = activity::snapshot().step; !error.step && step > 0) error.step = step;
  hand_over(error, 0);
  if (activity::is_watched_thread()) {
    if (release_) release_();
    released_ = true;
  }
  while (true) std::this_thread::sleep_for(1s);  // the watching thread ends the process
}

void Watchdog::hand_over(const Error& error, int announcer) {
  const std::lock_guard lock(mutex_);
  if (unannounced_) return;
  unannounced_ = error;
  announce_at_ = Clock::now();
  if (announcer == world_.rank()) return;
  mailbox_->post(announcer, kFailure, encode(error));
  announce_at_ +=
      kTimeToAnnounce + stagger(world_.rank());  // if the job still runs by then, that rank does not
}

void Watchdog::watch(const std::stop_token& stop) {
  uint64_t beats = 0;
  for (Clock::time_point last = Clock::now(); !stop.stop_requested();
       std::this_thread::sleep_for(roll_call_ ? kTickInARollCall : kTick)) {
    const Clock::time_point now = Clock::now();
    // Time in which this thread did not run either, as when SLURM suspends the job, does not count.
    idle_ += std::min<Seconds>(now - std::exchange(last, now), 250ms);
    if (const uint64_t latest = activity::snapshot().beats; std::exchange(beats, latest) != latest)
      idle_ = {};
    if (mailbox_) read_letters();

    std::unique_lock lock(mutex_);
    const std::optional<Error> pending = unannounced_;
    const bool is_due = now >= announce_at_;
    lock.unlock();
    if (pending && is_due) announce(*pending);
    if (!pending) look_for_stall();
  }
}

void Watchdog::read_letters() {
  while (const std::optional<Mailbox::Letter> letter = mailbox_->collect()) {
    if (letter->subject == kFailure) announce(decode(letter->text));
    if (letter->subject == kJobIsOver) leave(std::stoi(letter->text));
    if (letter->subject == kAnswer && roll_call_)
      roll_call_->add(letter->sender, Whereabouts::decode(letter->text), Clock::now());
    if (letter->subject == kRollCall) {
      mailbox_->post(letter->sender, kAnswer, whereabouts().encode());
      if (letter->sender < world_.rank())
        next_roll_call_ = Clock::now() + 3 * time_to_answer(world_) + stagger(world_.rank());
    }
  }
}

Whereabouts Watchdog::whereabouts() const {
  const activity::Snapshot now = activity::snapshot();
  return {idle_, now.step, now.depends, now.what};
}

void Watchdog::look_for_stall() {
  const Clock::time_point now = Clock::now();
  if (idle_ < timeout_ + stagger(world_.rank())) {
    roll_call_.reset();
    return;
  }
  if (!roll_call_ && now >= next_roll_call_) {
    for (int rank = 0; rank < world_.size(); ++rank) {
      if (rank != world_.rank()) mailbox_->post(rank, kRollCall, "");
    }
    roll_call_.emplace(world_.size(), now).add(world_.rank(), whereabouts(), Clock::now());
  }
  if (!roll_call_ || !roll_call_->is_over(now)) return;
  const RollCall ended = *std::exchange(roll_call_, std::nullopt);
  const auto answers = ended.answers();
  next_roll_call_ = now + time_to_answer(world_);
  if (const std::optional<Error> error = diagnose_stall(answers, world_.hosts(), timeout_)) {
    const auto first = std::ranges::find_if(answers, &std::optional<Whereabouts>::has_value);
    hand_over(*error, static_cast<int>(first - answers.begin()));
  }
}

void Watchdog::announce(const Error& error) {
  const auto exit_code = static_cast<int>(error.category);
  const Deadline if_the_disk_hangs(10s, [&] { std::_Exit(exit_code); });
  announce_error(error.report());
  std::unique_lock lock(mutex_);
  const auto leave_record = leave_record_;
  lock.unlock();
  if (leave_record) leave_record(error);
  for (int rank = 0; rank < world_.size(); ++rank) {
    if (rank != world_.rank()) mailbox_->post(rank, kJobIsOver, std::to_string(exit_code));
  }
  leave(exit_code);
}

// NCCL can be aborted safely only by the thread that uses it, so that thread is asked, and given a moment.
void Watchdog::leave(int exit_code) {
  const Deadline if_mpi_hangs(kTimeToRelease + 1s, [&] { std::_Exit(exit_code); });
  std::unique_lock lock(mutex_);
  const bool has_something_to_release = release_ != nullptr;
  // So that the interrupted main thread's error is not reported as well.
  if (!unannounced_) unannounced_.emplace(Category::distributed, "");
  lock.unlock();
  if (has_something_to_release) activity::interrupt();
  const Clock::time_point end = Clock::now() + kTimeToRelease;
  while (has_something_to_release && !released_ && Clock::now() < end) std::this_thread::sleep_for(kTick);
  world_.abort(exit_code);
}

}  // namespace lockstep
