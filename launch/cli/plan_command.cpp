#include <string>
#include <utility>

#include <lockstep/compiler/plan/hardware.h>
#include <lockstep/compiler/plan/search.h>
#include <lockstep/core/base/log.h>
#include <lockstep/core/settings/yaml.h>
#include <lockstep/experiment/hugging_face/model_metadata.h>
#include <lockstep/experiment/hugging_face/weight_source.h>
#include <lockstep/launch/cli/commands.h>
#include <lockstep/launch/rank/host.h>
#include <lockstep/launch/rank/job.h>
#include <lockstep/tools/report/plan_report.h>
#include <lockstep/train/checkpoint/identity.h>
#include <lockstep/train/start.h>

namespace lockstep {
namespace {

struct PlanOptions {
  int ranks = 1;
  int ranks_per_node = 8;
  std::string hardware;       ///< The name of a GPU; empty for the first of Hardware::gpus.
  std::string device_memory;  ///< Of one rank; empty for the hardware's.
  bool searches = false;
  bool has_no_data = false;
  bool lists_ops = false;
  bool as_json = false;
};

// Jobs are planned on login nodes, which have no GPU, so `device: auto` means GPUs. CPU ranks get hosts like
// this.
Cluster cluster_for(const Config& config, const PlanOptions& options) {
  Cluster cluster{Hardware::gpu(options.hardware), std::min(options.ranks, options.ranks_per_node)};
  if (config.device == DeviceChoice::cpu) {
    if (!options.hardware.empty()) config.settings.refuse("device", "--hardware names a GPU");
    cluster.hardware = Hardware::cpu(threads_for_each_of(cluster.ranks_per_node),
                                     host_memory_bytes() / cluster.ranks_per_node);
  }
  cluster.hardware = cluster.hardware.with_memory(options.device_memory);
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
  if (options.searches) {
    return {.ranks = options.ranks,
            .parallel = {.zero = 3, .bucket_bytes = config.parallel.bucket_bytes},
            .recompute = Recompute::full,
            .micro_batch = config.train.bitwise ? config.train.micro_batch_size : std::nullopt,
            .is_bitwise = config.train.bitwise,
            .keeps_ops_apart = config.faults.detect_anomaly};
  }
  check_tensor_groups_fit(config, options.ranks, options.ranks_per_node);
  return Layout::of(config, options.ranks);
}

std::optional<double> step_seconds_without_bitwise(const Experiment& experiment, Layout layout,
                                                   const Cluster& cluster) {
  if (!std::exchange(layout.is_bitwise, false)) return std::nullopt;
  return JobPlan::verified(experiment, layout, cluster).estimate.step_seconds;
}

/// A job that does not fit is printed like any other, and then is a `memory` error.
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
  const PlanAlternatives alternatives{ranking,
                                      step_seconds_without_bitwise(experiment, plan.layout, cluster)};
  print_line((options.as_json ? plan_as_json : plan_as_text)(plan, alternatives, experiment, cluster,
                                                             options.lists_ops));
  if (!plan.fits) refuse_for_memory(experiment, given, cluster, plan.memory, cluster.hardware.memory_bytes);
}

}  // namespace

void add_hardware(CLI::App& command, std::string& name, std::string& memory) {
  std::vector<std::string> gpus;
  for (const Hardware& gpu : Hardware::gpus()) gpus.emplace_back(gpu.name);
  command.add_option("--hardware", name, "The GPU to plan for, by default the first")
      ->transform(CLI::IsMember(gpus, CLI::ignore_case));
  command.add_option("--device-memory", memory, "What is free for each rank, as in 80GiB");
}

void add_plan_command(CLI::App& app) {
  const auto source = std::make_shared<ConfigSource>();
  const auto options = std::make_shared<PlanOptions>();
  CLI::App* plan =
      add_config_command(app, "plan", "Check a job and say whether it fits, with no GPU", *source)
          ->footer("Example: lockstep plan experiment.yaml --ranks 64 --auto");
  plan->add_option("--ranks", options->ranks, "The number of ranks")
      ->required()
      ->check(CLI::Range(1, 1 << 17));
  plan->add_option("--ranks-per-node", options->ranks_per_node, "The ranks on each host")
      ->capture_default_str()
      ->check(count_from(1));
  add_hardware(*plan, options->hardware, options->device_memory);
  plan->add_flag("--auto", options->searches, "Search for the fastest layout that fits");
  plan->add_flag("--no-data", options->has_no_data, "Open neither the data nor the weights");
  plan->add_flag("--ops", options->lists_ops, "Count a step's calls, bytes and FLOPs for each op");
  plan->add_flag("--json", options->as_json, "Print one JSON object");
  plan->callback([source, options] { print_plan(*source, *options); });
}

}  // namespace lockstep
