#include <lockstep/train/checkpoint/snapshot.h>
#include <lockstep/train/config_units.h>
#include <lockstep/train/plan/memory_need.h>

namespace lockstep {
namespace {

// The program, its libraries and their buffers, and oneDNN's packing buffers for each thread.
size_t cpu_reserve(int threads) {
  return static_cast<size_t>(48 + 8 * threads) << 20;
}

}  // namespace

MemoryNeed MemoryNeed::of(const RankProgram& program, const Config& config) {
  const auto bytes_for = [&](State::Use use) {
    size_t bytes = 0;
    for (const State& state : program.program().states) bytes += state.use == use ? state.footprint() : 0;
    return bytes;
  };
  const bool is_on_gpu = program.target().kind == DeviceKind::cuda;
  MemoryNeed need{.weights = bytes_for(State::Use::weights),
                  .gradients = bytes_for(State::Use::gradients),
                  .optimizer = bytes_for(State::Use::optimizer),
                  .inputs = bytes_for(State::Use::inputs),
                  .reserve = is_on_gpu ? config.cuda.reserve_bytes : cpu_reserve(program.target().threads),
                  .snapshot = program.step() ? Snapshot::bytes(program.store()) : 0,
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
  return named;
}

std::string MemoryNeed::description() const {
  std::string text;
  for (const auto& [name, bytes] : parts())
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", name, format_size(bytes));
  return text;
}

size_t least_memory(const Experiment& experiment, const Layout& layout) {
  const auto share = [&](int stage) { return layout.parallel.zero >= stage ? 1.0 / layout.replicas() : 1.0; };
  const auto working = static_cast<double>(size_of(experiment.config.precision));
  double bytes = working * share(3) + (working == sizeof(float) ? 0 : sizeof(float) * share(1));
  if (experiment.train_length) bytes += sizeof(float) * (share(2) + 2 * share(1));
  return static_cast<size_t>(bytes * static_cast<double>(count_elements(experiment.tensors)) /
                             layout.parallel.tensor / layout.parallel.pipeline);
}

}  // namespace lockstep
