#pragma once

namespace lockstep {

/// From now on, OpenMP's threads sleep at their barriers whenever other programs compete for their cores.
///
/// Otherwise they spin there for milliseconds, which is quickest on cores of their own. On shared ones, the
/// thread that they wait for may have no core, and then each small kernel costs a whole time slice. The
/// number of threads and their shares of the work stay, and so no result changes.
void give_way_on_shared_cores(int threads);

}  // namespace lockstep
