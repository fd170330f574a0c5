#include <atomic>

#include <lockstep/core/base/activity.h>
#include <lockstep/core/base/error.h>

namespace lockstep::activity {
namespace {

thread_local bool watched = false;
std::atomic<uint64_t> beats = 0;
std::atomic<int64_t> current_step = 0;
std::atomic<const char*> current_what = "starting";
std::atomic<Depends> current_depends = Depends::on_itself;
std::atomic<bool> interrupted = false;

}  // namespace

void watch_this_thread() {
  watched = true;
}

bool is_watched_thread() {
  return watched;
}

void beat() {
  beats.fetch_add(1, std::memory_order_relaxed);
}

void begin(const char* what, Depends depends) {
  rename(what);
  set_depends(depends);
  beat();
}

void rename(const char* what) {
  if (watched) current_what.store(what, std::memory_order_release);
}

Depends set_depends(Depends depends) {
  return watched ? current_depends.exchange(depends, std::memory_order_relaxed) : depends;
}

void set_step(int64_t step) {
  if (watched) current_step.store(step, std::memory_order_relaxed);
}

Snapshot snapshot() {
  return {beats, current_step, current_what, current_depends};
}

void interrupt() {
  interrupted = true;
}

void throw_if_interrupted() {
  if (watched && interrupted && interrupted.exchange(false)) fail(Category::distributed, "the job is ending");
}

}  // namespace lockstep::activity
