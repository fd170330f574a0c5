#include <algorithm>
#include <fstream>

#include <unistd.h>

#include <lockstep/compiler/plan/memory_need.h>
#include <lockstep/core/settings/units.h>

namespace lockstep {
namespace {

// What the process holds before it has a tensor depends on the libraries that it was built with.
// The rest is for MPI, the buffers of files and of the export, and oneDNN's packing buffers for each thread.
const size_t kResidentAtStart = [] {
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return round_up(pages * static_cast<size_t>(getpagesize()), size_t{8} << 20);
}();

size_t cpu_reserve(int threads) {
  return kResidentAtStart + (static_cast<size_t>(36 + 4 * threads) << 20);
}

}  // namespace

size_t snapshot_bytes(const RankProgram& program, const Config& config) {
  const auto is_on_host = [&](const LastingPart& part) {
    return program.target().kind == DeviceKind::cpu || program.program().states[part.own.state].is_on_host;
  };
  if (config.checkpoint.every == 0 && std::ranges::all_of(program.optimizer()->lasting(), is_on_host))
    return 0;
  size_t bytes = 0;
  for (const LastingPart& part : program.optimizer()->lasting())
    bytes += part.bucket().owned.count * size_of(part.own.spec.dtype);
  return bytes;
}

MemoryNeed MemoryNeed::of(const RankProgram& program, const Config& config) {
  const auto bytes_for = [&](State::Use use) {
    size_t bytes = 0;
    for (const State& state : program.program().states)
      bytes += state.use == use && !state.is_on_host ? state.footprint() : 0;
    return bytes;
  };
  const bool is_on_gpu = program.target().kind == DeviceKind::cuda;
  MemoryNeed need{.weights = bytes_for(State::Use::weights),
                  .gradients = bytes_for(State::Use::gradients),
                  .optimizer = bytes_for(State::Use::optimizer),
                  .inputs = bytes_for(State::Use::inputs),
                  .reserve = is_on_gpu ? config.cuda.reserve_bytes : cpu_reserve(program.target().threads),
                  .snapshot = program.step() ? snapshot_bytes(program, config) : 0,
                  .offloaded = program.program().host_bytes,
                  .is_on_gpu = is_on_gpu};
  need.activations =
      program.program().arena_bytes - need.weights - need.gradients - need.optimizer - need.inputs;
  return need;
}

std::vector<std::pair<std::string_view, size_t>> MemoryNeed::parts() const {
  std::vector<std::pair<std::string_view, size_t>> named{
      {"weights", weights},         {"gradients", gradients}, {"optimizer", optimizer},
      {"activations", activations}, {"inputs", inputs},       {"reserve", reserve}};
  if (!is_on_gpu) named.emplace_back("snapshot", snapshot);
  if (!is_on_gpu && offloaded > 0) named.emplace_back("offloaded", offloaded);
  return named;
}

std::string MemoryNeed::description() const {
  std::string text;
  for (const auto& [name, bytes] : parts())
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", name, format_size(bytes));
  return text;
}

size_t least_memory(const Experiment& experiment, const Layout& layout) {
  if (layout.parallel.offload == Offload::all) return 0;
  const auto working = static_cast<double>(size_of(experiment.config.precision));
  const OptimizerConfig& optimizer = experiment.config.optimizer;
  const size_t copies = (working == sizeof(float) ? 0 : 1) + (optimizer.ema_decay ? 1 : 0);
  double bytes = 0;
  for (const LogicalTensor& tensor : experiment.model.tensors) {
    const auto share = [&](int stage) {
      return 1.0 / (layout.parallel.zero >= stage ? layout.peers()
                    : tensor.is_stack             ? layout.parallel.expert
                                                  : 1);
    };
    const size_t of_rule =
        optimizer.groups[tensor.group].method.rule.state.size() * size_of(optimizer.state_precision);
    const auto state =
        static_cast<double>(layout.parallel.offload == Offload::none ? copies * sizeof(float) + of_rule : 0);
    const bool is_trained = !tensor.is_frozen && !tensor.is_statistic && experiment.train_format;
    const double each = working * share(3) + (is_trained ? sizeof(float) * share(2) + state * share(1) : 0);
    bytes += (tensor.is_quantized ? 0.5 * share(INT32_MAX) : each) *
             static_cast<double>(element_count(tensor.shape));
  }
  return static_cast<size_t>(bytes / layout.parallel.tensor / layout.parallel.pipeline);
}

}  // namespace lockstep
