#pragma once

#include <lockstep/experiment/config.h>

namespace lockstep {

/// Throws a `config` error if training into `config.output` would replace something that it must not: a file
/// that Lockstep did not write, an input, or the results of a run that it cannot resume. It changes nothing.
void check_run_folder(const Config& config);

}  // namespace lockstep
