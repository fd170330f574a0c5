#include <csignal>

#include <lockstep/launch/stop_signals.h>

namespace lockstep {
namespace {

std::atomic<bool> signalled = false;

}  // namespace

const std::atomic<bool>& catch_stop_signals() {
  for (const int number : {SIGUSR1, SIGTERM, SIGINT}) {
    struct sigaction action{};
    action.sa_handler = [](int /*number*/) { signalled = true; };
    action.sa_flags = static_cast<int>(SA_RESTART | (number == SIGINT ? SA_RESETHAND : 0));
    sigaction(number, &action, nullptr);
  }
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return signalled;
}

}  // namespace lockstep
