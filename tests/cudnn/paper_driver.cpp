// A libcuda.so.1 with no GPU behind it. Building a plan ends with loading its kernels, which this accepts.
// Each function declares only the leading parameters that it uses.

namespace {

constexpr int kSuccess = 0;
constexpr int kNoDevice = 100;

int hand_out(const void** handle) {
  *handle = &kSuccess;
  return kSuccess;
}

int explain(const char** text) {
  *text = "there is no GPU";
  return kSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
// clang-format off
#define HANDS_OUT(name) extern "C" int name(const void** handle) { return hand_out(handle); }
#define EXPLAINS(name) extern "C" int name(int /*error*/, const char** text) { return explain(text); }
#define RETURNS(status, name) extern "C" int name() { return status; }

HANDS_OUT(cuLibraryLoadData) HANDS_OUT(cuLibraryGetKernel) RETURNS(kSuccess, cuLibraryUnload)
HANDS_OUT(cuModuleLoadData) HANDS_OUT(cuModuleGetFunction) RETURNS(kSuccess, cuModuleUnload)
EXPLAINS(cuGetErrorName) EXPLAINS(cuGetErrorString)

// cuDNN looks these up too, and complains of each one that is missing.
#define REFUSES(name) RETURNS(kNoDevice, name)
REFUSES(cuCtxGetCurrent) REFUSES(cuCtxGetLimit) REFUSES(cuCtxPopCurrent) REFUSES(cuCtxPushCurrent)
REFUSES(cuDeviceGet) REFUSES(cuDeviceGetCount) REFUSES(cuDriverGetVersion) REFUSES(cuStreamGetCtx)
REFUSES(cuKernelGetAttribute) REFUSES(cuKernelSetAttribute) REFUSES(cuLibraryLoadFromFile)
REFUSES(cuLaunchCooperativeKernel) REFUSES(cuLaunchKernel) REFUSES(cuLaunchKernelEx)
REFUSES(cuLinkAddData) REFUSES(cuLinkComplete) REFUSES(cuLinkCreate) REFUSES(cuLinkDestroy)
REFUSES(cuOccupancyMaxPotentialClusterSize)
    // clang-format on
    // NOLINTEND(readability-identifier-naming)
