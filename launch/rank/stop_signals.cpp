#include <csignal>
#include <thread>

#include <unistd.h>

#include <lockstep/launch/rank/job.h>

namespace lockstep {
namespace {

std::atomic<bool> signalled = false;

// A handler must not run on a thread that computes. oneDNN's AVX-512 product points the stack pointer at a
// buffer on the heap, so the kernel would write the handler's frame over whatever lies below that.
void leave_to_an_idle_thread(const sigset_t& signals) {
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);  // later threads inherit it
  std::thread([signals] {
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    while (true) pause();
  }).detach();
}

}  // namespace

const std::atomic<bool>& catch_stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGUSR1, SIGTERM, SIGINT, SIGHUP}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    if (number == SIGHUP && action.sa_handler == SIG_IGN) continue;  // under nohup
    sigaddset(&signals, number);
    action.sa_handler = [](int /*number*/) { signalled = true; };
    action.sa_flags = static_cast<int>(SA_RESTART | (number == SIGINT ? SA_RESETHAND : 0));
    sigaction(number, &action, nullptr);
  }
  leave_to_an_idle_thread(signals);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return signalled;
}

}  // namespace lockstep
