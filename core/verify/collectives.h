#pragma once

#include <array>
#include <span>
#include <vector>

#include <lockstep/core/runtime/program.h>

namespace lockstep {

/// A collective as a rank issues it. Plain bytes, so that ranks can send each other their lists.
struct IssuedCollective {
  int section = 0;
  Collective collective;
  std::array<char, 120> label{};  ///< Tells apart collectives that are alike but carry different things.

  bool operator==(const IssuedCollective&) const = default;
};

/// All that other ranks see of one rank's routine.
struct CollectiveOrder {
  std::vector<IssuedCollective> collectives;  ///< Section by section, each in the order of issue.
  Routine calls;

  bool operator==(const CollectiveOrder&) const = default;
};

CollectiveOrder collective_order_of(const Program& program, const Routine& routine);

/// Plays all ranks' collectives against each other; ranks may share one. Every exchange, a send too, holds
/// its rank until all who take part are there. Throws an `internal` error that names the ranks and
/// collectives if two of them disagree, or if ranks would wait for each other for ever.
void verify_collectives(std::span<const CollectiveOrder* const> ranks);

}  // namespace lockstep
