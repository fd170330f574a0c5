#pragma once

#include <chrono>
#include <string>
#include <string_view>

// How words and times are written in a batch script.
namespace lockstep {

/// `text` as one word that bash takes literally. The result has no line break.
std::string shell_quote(std::string_view text);

/// The same for a value in an #SBATCH line, whose rules are SLURM's. It cannot hold a control character.
std::string directive_quote(std::string_view text);

/// A job's time limit, in one of SLURM's forms or with units, as in 3h50m. As in SLURM, a plain number counts
/// minutes, and seconds are rounded up. Anything else is a `config` error.
std::chrono::minutes parse_slurm_time(std::string_view text);

/// As HH:MM:SS, or D-HH:MM:SS from one day on.
std::string format_slurm_time(std::chrono::minutes time);

}  // namespace lockstep
