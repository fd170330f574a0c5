#pragma once

#include <array>
#include <span>
#include <vector>

#include <lockstep/core/program.h>

namespace lockstep {

/// A collective as a rank issues it. Plain bytes, so that ranks can send each other their lists.
struct Rendezvous {
  int section = 0;
  Collective collective;
  std::array<char, 120> label{};  ///< Tells apart collectives that are alike but carry different things.

  bool operator==(const Rendezvous&) const = default;
};

/// All that other ranks see of one rank's routine.
struct Itinerary {
  std::vector<Rendezvous> stops;  ///< Section by section, each in the order of issue.
  Routine calls;

  bool operator==(const Itinerary&) const = default;
};

Itinerary itinerary_of(const Program& program, const Routine& routine);

/// Plays all ranks' itineraries against each other; ranks may share one. Every exchange, a send too, holds
/// its rank until all who take part are there. Throws an `internal` error that names the ranks and
/// collectives if two of them disagree, or if ranks would wait for each other for ever.
void verify_collectives(std::span<const Itinerary* const> ranks);

}  // namespace lockstep
