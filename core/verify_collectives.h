#pragma once

#include <array>
#include <span>
#include <vector>

#include <lockstep/core/program.h>

namespace lockstep {

/// A collective as one rank issues it. Plain bytes, so that ranks can send each other their lists.
struct Rendezvous {
  Collective collective;
  int repeats = 1;                ///< Of its section.
  std::array<char, 120> label{};  ///< Tells apart collectives that are alike but carry different things.

  bool operator==(const Rendezvous&) const = default;
};

/// The collectives of a routine in the order in which they are issued.
std::vector<Rendezvous> list_collectives(const Program& program, const Routine& routine);

/// Plays all ranks' lists against each other. Throws an `internal` error that names the ranks and collectives
/// if two members of a group disagree, or if ranks would wait for each other for ever.
void verify_collectives(std::span<const std::vector<Rendezvous>> ranks);

}  // namespace lockstep
