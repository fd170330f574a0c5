#include <lockstep/launch/rank/backend.h>

namespace lockstep {

std::optional<std::string> obstacle_to_gpus() {
  return "this program was built without CUDA";
}

std::string gpu_library_versions() {
  return "no CUDA back end";
}

Backend open_gpu(const World& /*world*/) {
  fail(Category::device, "{}", *obstacle_to_gpus());
}

}  // namespace lockstep
