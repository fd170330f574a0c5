#pragma once

#include <cstdint>

// What this rank's main thread is doing, published so that a watchdog can tell that it is stuck, and where.
// Every call is a store or two, and cheap enough for each instruction.
namespace lockstep::activity {

/// Whose fault it would be if the thread got no further.
enum class Depends { on_itself, on_others };

struct Snapshot {
  uint64_t beats = 0;
  int64_t step = 0;  ///< 0 before training.
  const char* what = "";
  Depends depends = Depends::on_itself;
};

/// Makes the calling thread the main one. On any other, only `beat` has an effect.
void watch_this_thread();
bool is_watched_thread();

/// A sign of progress.
void beat();

/// Starts something new, which is progress too. `what` must stay valid until the next call.
void begin(const char* what, Depends depends = Depends::on_itself);

/// Says better what is going on, and is no progress.
void rename(const char* what);

/// Returns the value that it replaces.
Depends set_depends(Depends depends);

void set_step(int64_t step);

Snapshot snapshot();

/// Asks the main thread to give up: its next wait throws, once.
void interrupt();
void throw_if_interrupted();

}  // namespace lockstep::activity
