#include <lockstep/kernels/ops/recurrent/cached_steps.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/recurrent/scan.cpp"
#include <lockstep/kernels/cpu/matmul/tile.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

/// See scan_steps.h.
struct ThreadTeam {
  int index() const { return thread; }

  template <class Visit>
  void each(int rows, int columns, const Visit visit) const {
    for (int i = 0; i < rows; ++i) {
#pragma omp simd
      for (int j = 0; j < columns; ++j) visit(i, j);
    }
  }

  /// The columns are a multiple of kLine.
  template <class Term, class Put>
  void sum_rows(int rows, int columns, const Term term, const Put put) const {
    for (int i = 0; i < rows; ++i) {
      float sums[kLine] = {};
      for (int first = 0; first < columns; first += kLine) {
#pragma omp simd
        for (int j = 0; j < kLine; ++j) sums[j] += term(i, first + j);
      }
      Vec sum = splat(0);
      for (const Lanes at : vectors(kLine)) sum = sum + load_vector(sums + at.index);
      put(i, sum_of_lanes(sum));
    }
  }

  template <class Step, class Put>
  void fold_columns(int rows, int columns, const Step step, const Put put) const {
    float carried[ScanOptions::kLargestHead];
    std::fill_n(carried, columns, 0.0F);
    each(rows, columns, [&carried, step](int i, int j) { carried[j] = step(i, j, carried[j]); });
    for (int j = 0; j < columns; ++j) put(j, carried[j]);
  }

  void multiply(const ScanTile& c, const ScanTile& a, const ScanTile& b) const {
    Multiplier().assign(as_operand(a), as_operand(b), as_operand(c));
  }

  void add_product(const ScanTile& c, const ScanTile& a, const ScanTile& b) const {
    Multiplier().add(as_operand(a), as_operand(b), as_operand(c));
  }

  // Each row of the inverse follows from those above it, which are zero right of their diagonal.
  static void invert(const ScanTile& a) {
    constexpr int kSide = ScanMemory::kChunk;
    for (int i = 0; i < kSide; ++i) {
      for (int first = 0; first < i; first += kLine) {
        Vec sums[kLine / kLanes];
        for (Vec& sum : sums) sum = splat(0);
        for (int above = first; above < i; ++above) {
          for (int v = 0; v < kLine / kLanes; ++v)
            sums[v] = hn::NegMulAdd(splat(a(i, above)), load_vector(&a(above, first) + v * kLanes), sums[v]);
        }
        for (int v = 0; v < kLine / kLanes; ++v) hn::StoreU(sums[v], kFloats, &a(i, first) + v * kLanes);
      }
      a(i, i) = 1;
    }
  }

  static void load(const ScanTile& to, const ScanWindow& from) {
    for (int i = 0; i < to.rows; ++i) {
      const int count = i < from.rows ? from.columns : 0;
      if (count > 0) copy(row_of(from, i), &to(i, 0), count);
      std::fill(&to(i, count), &to(i, to.columns), 0.0F);
    }
  }

  static void store(const ScanWindow& to, const ScanTile& from) {
    for (int i = 0; i < to.rows; ++i) copy(&from(i, 0), row_of(to, i), to.columns);
  }

  int thread;
  float* transposed = nullptr;  ///< Room for the one operand of a product that may be.

 private:
  HWY_INLINE static Vec load_vector(const float* from) { return hn::LoadU(kFloats, from); }

  static Output row_of(const ScanWindow& window, int64_t row) {
    return Output(window.data, window.dtype) + (window.first + row * window.step);
  }

  Tile as_operand(const ScanTile& x) const {
    if (!x.is_transposed) return {x.data, x.rows, x.columns, x.step};
    const Tile copy{transposed, x.rows, x.columns, x.columns + kLine};
    transpose({x.data, x.columns, x.rows, x.step}, copy);
    return copy;
  }
};

using ThreadChunk = ScanChunk<ThreadTeam>;

ThreadTeam team_of(const ScanCall& call, int thread) {
  const ScanMemory& memory = call.memory;
  return {thread, call.workspace + memory.gradient_floats() + (thread + 1) * memory.team_floats() -
                      memory.transposed_floats};
}

void scan_lane(const ScanCall& call, int lane, int thread) {
  const ScanMemory& memory = call.memory;
  const auto chunk_at = [&](int index) {
    return ThreadChunk(call, team_of(call, thread), lane, thread, index);
  };
  for (int index = 0; index < memory.chunks; ++index) {
    const ThreadChunk chunk = chunk_at(index);
    chunk.prepare();
    chunk.carry(0, memory.values);
    if (!memory.is_backward) chunk.write_output();
  }
  for (int index = memory.chunks; memory.is_backward && index-- > 0;) {
    const ThreadChunk chunk = chunk_at(index);
    chunk.carry_back(0, memory.values);
    chunk.find_gradients();
  }
}

template <class SomeScan>
Kernel scan_kernel(const SomeScan& op, const Signature& signature, Context& context) {
  const ScanMemory memory(op.options, signature.inputs[0], std::is_same_v<SomeScan, ScanBackward>,
                          context.for_users().target);
  return [=, options = op.options, dtype = signature.inputs[0].dtype](const KernelArgs& args) {
    const ScanCall call(options, memory, dtype, args);
    share_tasks(memory.teams, memory.lanes, memory.chunks * memory.record_floats(),
                [&](int64_t lane, int thread) { scan_lane(call, static_cast<int>(lane), thread); });
    if (!memory.is_backward) return;
    const int64_t tasks = int64_t{memory.lanes / options.group()} * memory.chunks;
    share_tasks(memory.teams, tasks, int64_t{ScanMemory::kChunk} * memory.keys,
                [&](int64_t task, int thread) {
                  const ThreadChunk chunk(call, team_of(call, thread),
                                          static_cast<int>(task / memory.chunks) * options.group(), thread,
                                          static_cast<int>(task % memory.chunks));
                  for (const bool of_queries : {true, false}) chunk.add_up_group(of_queries);
                });
  };
}

template <class Call, class SomeOp>
Kernel cached_kernel(const SomeOp& op, const Signature& signature, Context& context) {
  return [=, threads = context.threads](const KernelArgs& args) {
    const Call call(op, signature, args);
    share_tasks(threads, call.tasks, signature.outputs[1].elements() / call.tasks,
                [&](int64_t task, int thread) { call.run(ThreadTeam{thread}, static_cast<int>(task)); });
  };
}

}  // namespace

void add_scan_kernels(KernelTable<Context>& table) {
  table.add(scan_kernel<Scan>);
  table.add(scan_kernel<ScanBackward>);
  table.add(cached_kernel<CachedScanCall, CachedScan>);
  table.add(cached_kernel<CachedConvCall, CachedCausalConv>);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
