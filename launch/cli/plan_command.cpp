#include <lockstep/compiler/plan/advice.h>
#include <lockstep/compiler/plan/search.h>
#include <lockstep/core/base/log.h>
#include <lockstep/core/settings/units.h>
#include <lockstep/core/settings/yaml.h>
#include <lockstep/experiment/hugging_face/model_import.h>
#include <lockstep/experiment/hugging_face/model_metadata.h>
#include <lockstep/launch/cli/plan_command.h>
#include <lockstep/launch/rank/cores.h>
#include <lockstep/launch/rank/host_memory.h>
#include <lockstep/tools/report/plan_report.h>
#include <lockstep/train/checkpoint/identity.h>
#include <lockstep/train/start.h>

namespace lockstep {
namespace {

// Jobs are planned on login nodes, which have no GPU, so `device: auto` means GPUs. CPU ranks get hosts like
// this.
Cluster cluster_for(const Config& config, const PlanOptions& options) {
  Cluster cluster{Hardware::gpus()[0], std::min(options.ranks, options.ranks_per_node)};
  if (config.device == DeviceChoice::cpu) {
    if (!options.hardware.empty()) config.settings.refuse("device", "--hardware names a GPU");
    cluster.hardware = Hardware::cpu(threads_for_each_of(cluster.ranks_per_node),
                                     host_memory_bytes() / cluster.ranks_per_node);
  }
  for (const Hardware& gpu : Hardware::gpus()) {
    if (gpu.name == options.hardware) cluster.hardware = gpu;
  }
  if (options.device_memory.empty()) return cluster;
  cluster.hardware.memory_bytes = parse_size(options.device_memory).value_or(0);
  if (cluster.hardware.memory_bytes == 0) {
    fail(Category::config, "--device-memory is '{}', but must be a size above 0, such as 80GiB",
         options.device_memory);
  }
  return cluster;
}

// What a job does with its files before its first step.
void check_files(const Experiment& experiment) {
  DataFingerprint::of(*experiment.train_data, DataFingerprint::Unreadable::refuse);
  if (experiment.eval_data) DataFingerprint::of(*experiment.eval_data, DataFingerprint::Unreadable::refuse);
  if (experiment.model_folder)
    starting_weights(experiment.model_folder, experiment.config.seed, experiment.model);
  check_tokenizers(experiment);
}

// A search ignores the config's choices, which need not suit the ranks. If it finds nothing, this frugal
// layout shows how much is lacking.
Layout layout_for(const Config& config, const PlanOptions& options) {
  if (options.searches)
    return {.ranks = options.ranks,
            .parallel = {.zero = 3, .bucket_bytes = config.parallel.bucket_bytes},
            .recompute = Recompute::full};
  check_tensor_groups_fit(config, options.ranks, options.ranks_per_node);
  return Layout::of(config, options.ranks);
}

}  // namespace

void print_plan(const ConfigSource& source, const PlanOptions& options) {
  Config config = read_config(load_yaml(source.file, source.overrides));
  adopt_precision_of_run(config);
  const Cluster cluster = cluster_for(config, options);
  const Layout given = layout_for(config, options);
  Experiment experiment(config, Purpose::train,
                        options.has_no_data ? Experiment::Data::leave_closed : Experiment::Data::open);
  experiment.settle_precision(cluster.hardware.target.kind);
  if (!options.has_no_data) check_files(experiment);

  std::vector<JobPlan> ranking;
  if (options.searches) ranking = fastest_layouts(experiment, given, cluster);
  const JobPlan plan = JobPlan::verified(experiment, ranking.empty() ? given : ranking[0].layout, cluster);
  print_line(
      (options.as_json ? plan_as_json : plan_as_text)(plan, ranking, experiment, cluster, options.lists_ops));
  if (!plan.fits) refuse_for_memory(experiment, given, cluster, plan.memory, cluster.hardware.memory_bytes);
}

}  // namespace lockstep
