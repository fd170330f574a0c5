#pragma once

#include <chrono>
#include <string>
#include <string_view>

namespace lockstep {

/// A job's time limit, in one of SLURM's forms or with units, as in 3h50m. As in SLURM, a plain number counts
/// minutes, and seconds are rounded up. Anything else is a `config` error.
std::chrono::minutes parse_slurm_time(std::string_view text);

/// As HH:MM:SS, or D-HH:MM:SS from one day on.
std::string format_slurm_time(std::chrono::minutes time);

}  // namespace lockstep
