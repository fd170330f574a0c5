#pragma once

#include <lockstep/core/runtime/program.h>

namespace lockstep {

/// What instructions do, counted from their operands. The estimate, the count of ops and the profile all use
/// this.
struct Cost {
  /// Nothing for a record or a wait.
  static Cost of(const Instruction& instruction);

  Cost& operator+=(const Cost& other);
  Cost times(double factor) const;

  double bytes_moved() const { return bytes_read + bytes_written; }

  double kernels = 0;
  double collectives = 0;
  double flops = 0;       ///< Of matrix products.
  double bytes_read = 0;  ///< By kernels, each byte once and without their workspaces.
  double bytes_written = 0;
  double bytes_exchanged = 0;
};

/// What a member sends if the collective goes round a ring, or the size of a transfer.
double bytes_exchanged(const Collective& collective);

/// "matmul (backward)".
std::string op_and_phase(const Instruction& instruction);

}  // namespace lockstep
