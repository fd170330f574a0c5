#include <cstdlib>
#include <sstream>

#include <lockstep/core/log.h>
#include <lockstep/distributed/mailbox.h>
#include <lockstep/distributed/watchdog.h>

namespace lockstep {
namespace {

using namespace std::chrono_literals;

enum Subject { kFailure };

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

Watchdog::Watchdog(const World& world) : world_(world) {
  if (world.size() == 1) return;
  mailbox_ = std::make_unique<Mailbox>();
  thread_ = std::jthread([this](const std::stop_token& stop) { listen(stop); });
}

Watchdog::~Watchdog() = default;

void Watchdog::on_failure(std::function<void(const Error&)> leave_record) {
  const std::lock_guard lock(mutex_);
  leave_record_ = std::move(leave_record);
}

void Watchdog::listen(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    if (const std::optional<Mailbox::Letter> letter = mailbox_->collect()) announce(decode(letter->text));
    std::this_thread::sleep_for(20ms);
  }
}

void Watchdog::fail(Error error) {
  // Every rank has the same config, so which one noticed a fault in it says nothing.
  if (!error.rank && world_.size() > 1 && error.category != Category::config) error.rank = world_.rank();
  if (!world_.is_first()) {
    mailbox_->post(0, kFailure, encode(error));
    std::this_thread::sleep_for(5s);  // if the job is still alive by then, the first rank is not
  }
  announce(error);
}

void Watchdog::announce(const Error& error) {
  mutex_.lock();  // for good: a second error waits here until the process ends
  announce_error(error.report());
  if (leave_record_) leave_record_(error);
  const auto code = static_cast<int>(error.category);
  if (world_.size() > 1) MPI_Abort(MPI_COMM_WORLD, code);
  std::_Exit(code);
}

}  // namespace lockstep
