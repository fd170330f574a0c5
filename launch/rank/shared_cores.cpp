#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

#include <omp.h>

#include <lockstep/launch/rank/host.h>

namespace lockstep {
namespace {

// What OpenMP counted when it was loaded, before any binding of ours.
const int kCpusAtStart = omp_get_num_procs();

// For how long this process's threads have had a core, and have been ready to run without one.
struct CoreTimes {
  static CoreTimes now() {
    CoreTimes total;
    std::error_code gone;
    for (std::filesystem::directory_iterator task("/proc/self/task", gone), end; task != end;
         task.increment(gone)) {
      int64_t running = 0;
      int64_t waiting = 0;
      std::ifstream(task->path() / "schedstat") >> running >> waiting;
      total.running += std::chrono::nanoseconds(running);
      total.waiting += std::chrono::nanoseconds(waiting);
    }
    return total;
  }

  std::chrono::nanoseconds running{};
  std::chrono::nanoseconds waiting{};
};

// If the process has had all its cores, its threads have waited only for each other, as the loader's does.
bool cores_are_shared_during(std::chrono::milliseconds period, int threads) {
  const CoreTimes before = CoreTimes::now();
  std::this_thread::sleep_for(period);
  const CoreTimes after = CoreTimes::now();
  return after.waiting - before.waiting > period / 3 &&
         after.running - before.running < threads * period - period / 4;
}

// GNU OpenMP reads its wait policy only when it is loaded. But it also stops spinning while it has more
// threads than CPUs, and a team's threads last, asleep, until the thread that started them ends.
void outnumber_cpus_while_shared(int threads) {
  std::atomic<int> team = 0;
#pragma omp parallel num_threads(std::max(kCpusAtStart - threads, 0) + 2)
  ++team;  // an empty region would be compiled away
  while (cores_are_shared_during(std::chrono::seconds(1), threads)) {
  }
}

}  // namespace

void give_way_on_shared_cores(int threads) {
  static std::atomic<bool> is_watching = false;
  const bool user_has_chosen =
      std::getenv("OMP_WAIT_POLICY") != nullptr || std::getenv("GOMP_SPINCOUNT") != nullptr;
  if (threads == 1 || user_has_chosen || is_watching.exchange(true)) return;
  std::thread([threads] {
    const std::chrono::milliseconds period(int64_t{20} * threads);  // a look costs more with more threads
    while (true) {
      if (cores_are_shared_during(period, threads)) std::thread(outnumber_cpus_while_shared, threads).join();
    }
  }).detach();
}

}  // namespace lockstep
