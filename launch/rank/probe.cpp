#include <algorithm>
#include <sstream>

#include <lockstep/core/base/log.h>
#include <lockstep/launch/rank/backend.h>
#include <lockstep/launch/rank/probe.h>

namespace lockstep {
namespace {

constexpr std::string_view kAnswerMark = "ready for ranks:";

}  // namespace

std::optional<ProbeAnswer> ProbeAnswer::find_in(std::string_view output) {
  const size_t start = output.find(kAnswerMark);
  if (start == std::string_view::npos) return std::nullopt;
  std::istringstream words{std::string(output.substr(start + kAnswerMark.size()))};
  ProbeAnswer answer;
  std::string kind;
  words >> kind >> answer.target.threads >> answer.target.compute_capability >> answer.available_bytes;
  answer.target.kind = kind == "cuda" ? DeviceKind::cuda : DeviceKind::cpu;
  return words ? std::optional(answer) : std::nullopt;
}

void answer_probe(DeviceChoice device) {
  const World world;
  try {
    const Backend backend = open_backend(device, world);
    const size_t least = std::ranges::min(world.all_gather_values(backend.available_bytes()));
    const Target target = backend.device->target();
    if (world.is_first()) {
      print_line(fmt::format("{} {} {} {} {}", kAnswerMark, target.kind == DeviceKind::cuda ? "cuda" : "cpu",
                             target.threads, target.compute_capability, least));
    }
  } catch (const Error& error) {
    announce_error(error.report());
    world.abort(static_cast<int>(error.category));  // the others would wait for this rank
  }
}

}  // namespace lockstep
