#pragma once

#include <dnnl.h>
#include <omp.h>

static_assert(DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP,
              "Lockstep needs a oneDNN that was built for OpenMP");

namespace lockstep::cpu::dnnl {

/// oneDNN has no argument for the number of threads: it asks OpenMP, both when it chooses and when it runs.
class ThreadCount {
 public:
  explicit ThreadCount(int threads) { omp_set_num_threads(threads); }
  ~ThreadCount() { omp_set_num_threads(earlier_); }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;

 private:
  int earlier_ = omp_get_max_threads();
};

}  // namespace lockstep::cpu::dnnl
