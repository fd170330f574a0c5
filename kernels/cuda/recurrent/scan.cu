#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/recurrent/block_team.h>
#include <lockstep/kernels/ops/recurrent/cached_steps.h>

namespace lockstep::cuda {
namespace {

using tiles::BlockTeam;
using tiles::kBlock;

enum class ChunkStep { prepare, write_output, find_gradients, add_up_group };

/// The steps in which chunks do not wait for each other.
// Accesses: exempt (its products bound it).
template <class Team, ChunkStep Step>
__global__ void __launch_bounds__(kBlock, 2) scan_chunks(ScanCall call) {
  const int chunks = call.memory.chunks;
  const int lane_step = Step == ChunkStep::add_up_group ? call.options.group() : 1;
#pragma unroll 1
  for (int task = Team::index(); task < call.memory.lanes / lane_step * chunks;
       task += static_cast<int>(gridDim.x)) {
    const int lane = task / chunks * lane_step;
    const ScanChunk chunk(call, Team(), lane, lane, task % chunks);
    if constexpr (Step == ChunkStep::prepare) chunk.prepare();
    if constexpr (Step == ChunkStep::write_output) chunk.write_output();
    if constexpr (Step == ChunkStep::find_gradients) chunk.find_gradients();
    if constexpr (Step == ChunkStep::add_up_group) {
#pragma unroll 1
      for (int kind = 0; kind < 2; ++kind) chunk.add_up_group(kind == 0);
    }
  }
}

/// A block takes a band of one lane's state through all chunks. The second layer of the grid goes backward.
// Accesses: exempt (each chunk waits for the one before).
template <class Team>
__global__ void __launch_bounds__(kBlock, 2) carry_states(ScanCall call) {
  const int lane = Team::index();
  const int first = static_cast<int>(blockIdx.y) * Team::kSide;
#pragma unroll 1
  for (int done = 0; done < call.memory.chunks; ++done) {
    if (blockIdx.z == 0) {
      ScanChunk(call, Team(), lane, lane, done).carry(first, Team::kSide);
    } else {
      ScanChunk(call, Team(), lane, lane, call.memory.chunks - 1 - done).carry_back(first, Team::kSide);
    }
  }
}

template <class Team>
void queue_scan(const ScanCall& call, cudaStream_t stream) {
  const ScanMemory& memory = call.memory;
  const Grid by_chunk{narrow<unsigned>(memory.teams), kBlock, Team::kSharedBytes};
  const dim3 by_band(memory.lanes, memory.values / Team::kSide, memory.is_backward ? 2 : 1);
  launch(scan_chunks<Team, ChunkStep::prepare>, by_chunk, stream, call);
  launch(carry_states<Team>, {by_band, kBlock, Team::kSharedBytes}, stream, call);
  if (!memory.is_backward) return launch(scan_chunks<Team, ChunkStep::write_output>, by_chunk, stream, call);
  launch(scan_chunks<Team, ChunkStep::find_gradients>, by_chunk, stream, call);
  launch(scan_chunks<BlockTeam<false>, ChunkStep::add_up_group>, by_chunk, stream, call);
}

template <class SomeScan>
Kernel make_scan(const SomeScan& op, const Signature& signature, Context& context) {
  const ScanMemory memory(op.options, signature.inputs[0], std::is_same_v<SomeScan, ScanBackward>,
                          context.target());
  return [=, options = op.options, dtype = signature.inputs[0].dtype,
          stream = context.stream](const KernelArgs& args) {
    const ScanCall call(options, memory, dtype, args);
    dtype == DType::bf16 ? queue_scan<BlockTeam<true>>(call, stream)
                         : queue_scan<BlockTeam<false>>(call, stream);
  };
}

// Accesses: exempt (generation only: each token waits for the one before).
template <class Call>
__global__ void __launch_bounds__(kBlock) step_through_slots(Call call) {
  call.run(BlockTeam<false>(), static_cast<int>(blockIdx.x));
}

template <class Call, class SomeOp>
Kernel make_cached(const SomeOp& op, const Signature& signature, Context& context) {
  return [=, stream = context.stream](const KernelArgs& args) {
    const Call call(op, signature, args);
    launch(step_through_slots<Call>, {narrow<unsigned>(call.tasks), kBlock}, stream, call);
  };
}

}  // namespace

void add_scan_kernels(KernelTable<Context>& table) {
  table.add(make_scan<Scan>);
  table.add(make_scan<ScanBackward>);
  table.add(make_cached<CachedScanCall, CachedScan>);
  table.add(make_cached<CachedConvCall, CachedCausalConv>);
}

}  // namespace lockstep::cuda
