#include <algorithm>
#include <array>

#include <lockstep/experiment/layout.h>

namespace lockstep {
namespace {

std::string_view name_of(Offload mode) {
  return std::array{"none", "optimizer", "all"}.at(static_cast<size_t>(mode));
}

std::string_view name_of(Recompute mode) {
  return std::array{"none", "selective", "full"}.at(static_cast<size_t>(mode));
}

}  // namespace

Layout Layout::of(const Config& config, int ranks) {
  const ParallelConfig& parallel = config.parallel;
  const Settings keys = config.settings.section("parallel");
  if (ranks % parallel.tensor != 0) {
    keys.refuse("tensor",
                fmt::format("must divide the number of ranks, which is {}. Set that with mpirun -n", ranks));
  }
  if (ranks / parallel.tensor % parallel.pipeline != 0) {
    keys.refuse("pipeline",
                fmt::format("{}must divide the number of ranks, which is {}. Set that with mpirun -n",
                            parallel.tensor > 1 ? "its product with parallel.tensor " : "", ranks));
  }
  const Layout layout{ranks,
                      parallel,
                      config.train.recompute,
                      config.train.micro_batch_size,
                      config.train.bitwise,
                      config.faults.detect_anomaly};
  if (layout.peers() % parallel.context != 0) {
    keys.refuse("context", fmt::format("its product with parallel.tensor and parallel.pipeline must divide "
                                       "the number of ranks, which is {}. Set that with mpirun -n",
                                       ranks));
  }
  if (layout.replicas() % parallel.expert != 0) {
    keys.refuse("expert", fmt::format("must divide the {} data-parallel replica{} that {} rank{} make",
                                      layout.replicas(), layout.replicas() == 1 ? "" : "s", ranks,
                                      ranks == 1 ? "" : "s"));
  }
  return layout;
}

std::string Layout::description() const {
  std::string text = fmt::format("{} data x {} tensor", replicas(), parallel.tensor);
  if (parallel.context > 1) text += fmt::format(" x {} context", parallel.context);
  if (parallel.pipeline > 1) text += fmt::format(" x {} pipeline", parallel.pipeline);
  if (parallel.interleave > 1) text += fmt::format(" of {} chunks each", parallel.interleave);
  if (parallel.expert > 1) text += fmt::format(", experts over {} replicas", parallel.expert);
  if (parallel.zero > 0) text += fmt::format(", ZeRO {}", parallel.zero);
  if (parallel.sequence) text += ", sequence parallel";
  if (is_bitwise) text += ", bitwise";
  if (recompute != Recompute::none) text += fmt::format(", {} recompute", name_of(recompute));
  if (parallel.offload != Offload::none) text += fmt::format(", {} offloaded", name_of(parallel.offload));
  return text;
}

std::vector<std::string> Layout::overrides(const ParallelConfig& given) const {
  std::vector<std::string> all{fmt::format("parallel.tensor={}", parallel.tensor),
                               fmt::format("parallel.sequence={}", parallel.sequence),
                               fmt::format("parallel.pipeline={}", parallel.pipeline),
                               fmt::format("parallel.interleave={}", parallel.interleave),
                               fmt::format("parallel.zero={}", parallel.zero),
                               fmt::format("train.recompute={}", name_of(recompute))};
  if (std::max(parallel.context, given.context) > 1)
    all.push_back(fmt::format("parallel.context={}", parallel.context));
  if (std::max(parallel.expert, given.expert) > 1)
    all.push_back(fmt::format("parallel.expert={}", parallel.expert));
  if (std::max(parallel.offload, given.offload) != Offload::none)
    all.push_back(fmt::format("parallel.offload={}", name_of(parallel.offload)));
  if (micro_batch) all.push_back(fmt::format("train.micro_batch_size={}", *micro_batch));
  return all;
}

void check_tensor_groups_fit(const Config& config, int ranks, int ranks_per_node) {
  if (tensor_groups_fit(config.parallel.tensor, ranks, ranks_per_node)) return;
  config.settings.section("parallel")
      .refuse("tensor",
              fmt::format("must divide the {} rank{} of a node: a tensor group talks too much to span nodes",
                          ranks_per_node, ranks_per_node == 1 ? "" : "s"));
}

}  // namespace lockstep
