#pragma once

#include <atomic>

namespace lockstep {

/// From now on SIGUSR1, SIGTERM and SIGINT only set the returned flag; a second SIGINT ends the process. A
/// closed pipe or a file that grows past its limit gives an error where it happens, and no signal. Call it
/// before any other thread starts.
const std::atomic<bool>& catch_stop_signals();

}  // namespace lockstep
