#include "emulator/gpu/kernels.h"

#include <climits>
#include <map>

#include "emulator/gpu/memory.h"
#include "emulator/gpu/state.h"
#include "emulator/gpu/streams.h"
#include "emulator/gpu/threads.h"

using namespace lockstep::emulator;

namespace {

size_t& shared_limit_of(const void* kernel) {
  static std::map<const void*, size_t> limits;
  return limits.try_emplace(kernel, size_t{48} << 10).first->second;
}

void require_within(const char* what, dim3 size, dim3 limit) {
  const auto fits = [](unsigned extent, unsigned most) { return extent >= 1 && extent <= most; };
  require(fits(size.x, limit.x) && fits(size.y, limit.y) && fits(size.z, limit.z),
          cudaErrorInvalidConfiguration, "({}, {}, {}) {}: expected from (1, 1, 1) to ({}, {}, {})", size.x,
          size.y, size.z, what, limit.x, limit.y, limit.z);
}

}  // namespace

cudaError_t lockstep::emulator::launch_kernel(Launch launch, cudaStream_t stream) {
  return runtime_call("kernel launch", [&] {
    require_within("blocks", launch.blocks, {INT_MAX, 65535, 65535});
    require_within("threads", launch.threads, {1024, 1024, 64});
    const unsigned threads = launch.threads.x * launch.threads.y * launch.threads.z;
    require(threads <= 1024, cudaErrorInvalidConfiguration, "{} threads in a block: at most 1024", threads);
    const size_t limit = shared_limit_of(launch.kernel);
    require(launch.shared_bytes <= limit, cudaErrorInvalidValue,
            "{} bytes of shared memory, and the kernel's limit is {}", launch.shared_bytes, limit);
    for (size_t index = 0; index < launch.pointers.size(); ++index) {
      const void* pointer = launch.pointers[index];
      const Space space = space_of(pointer, 0);
      require(pointer == nullptr || space == Space::device || space == Space::pinned, cudaErrorInvalidValue,
              "argument {} points to {}, which the GPU cannot reach", index, pointer);
    }
    submit_kernel(stream, [launch = std::move(launch)] {
      run_grid(launch.blocks, launch.threads, launch.shared_bytes, launch.body);
    });
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attr, const void* func) {
  return runtime_call(__func__, [&] {
    *attr = {};
    attr->maxThreadsPerBlock = 1024;
    attr->maxDynamicSharedSizeBytes = static_cast<int>(shared_limit_of(func));
  });
}

cudaError_t cudaFuncSetAttribute(const void* func, cudaFuncAttribute attr, int value) {
  return runtime_call(__func__, [&] {
    require(attr == cudaFuncAttributeMaxDynamicSharedMemorySize, cudaErrorNotSupported,
            "attribute {} is not emulated", static_cast<int>(attr));
    require(static_cast<size_t>(value) <= max_shared_bytes(), cudaErrorInvalidValue,
            "{} bytes of shared memory, and sm_{} has {} for a block", value, gpu().settings.sm,
            max_shared_bytes());
    shared_limit_of(func) = static_cast<size_t>(value);
  });
}
