#include <algorithm>
#include <cctype>

#include <lockstep/compiler/plan/search.h>
#include <lockstep/core/base/log.h>
#include <lockstep/launch/supervise/sbatch.h>
#include <lockstep/launch/supervise/sbatch_syntax.h>
#include <lockstep/launch/supervise/supervisor.h>

namespace lockstep {
namespace {

using namespace std::chrono_literals;

// A rank's threads: the step loop, the data loader, NCCL's proxy and the checkpoint writer.
constexpr int kCpusPerGpu = 4;

// These parts follow the lines that set `train`, `run` and `max_restarts`.
constexpr std::string_view kBeforeTheRanks = R"script(
status_version() { stat --format='%i %y' -- "$run/status.json" 2> /dev/null; }
earlier_status=$(status_version)
status_says() { [[ $(status_version) != "$earlier_status" ]] && grep -qF "$1" -- "$run/status.json"; }
newest_checkpoint() { printf '%s\n' "$run"/checkpoints/step-* | sed -n 's/.*step-\([0-9]*\)$/\1/p' | sort -n | tail -1; }
earlier_checkpoint=$(newest_checkpoint)

# SLURM signals this shell as the time limit nears, and srun passes that on. A signal interrupts `wait`.
trap 'stopping=yes; echo "note: stopping with a checkpoint" >&2' USR1
trap : TERM
)script";

constexpr std::string_view kStartSrun =
    R"script(srun --mpi=pmix --kill-on-bad-exit=1 --cpu-bind=none ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
  "${train[@]}" &
)script";

// This has `launch` and `container` in place of `train`. SLURM's count of tasks on a node would contradict a
// step that has fewer.
constexpr std::string_view kStartLaunch =
    R"script(nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | paste -sd,)
env --unset=SLURM_NTASKS_PER_NODE "${launch[@]}" -n $((SLURM_JOB_NUM_NODES * SLURM_NTASKS_PER_NODE)) --srun-nodes="$nodes" \
  -- ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} "${container[@]}" &
)script";

constexpr std::string_view kWaitAndRequeue = R"script(srun=$!
while kill -0 $srun 2> /dev/null; do
  [[ ${stopping-} ]] && kill -USR1 $srun
  wait $srun
done
wait $srun
code=$?

# Go on after a stop that was not asked for with a STOP file, a lost rank, or a GPU or disk that may work again.
case $code in
  75) status_says '"reason": "stop_file"' && exit $code ;;
  6 | 8) status_says '"recoverable": true' || exit $code ;;
  7) ;;
  *) ((code > 128)) && ! status_says '"recoverable": false' || exit $code ;;
esac

# Failures, and stops that got nowhere, are counted until there is a new checkpoint.
counter=$run/.restarts-$SLURM_JOB_ID
restarts=0
if [[ $(newest_checkpoint) == "$earlier_checkpoint" ]]; then
  [[ -f $counter ]] && read -r restarts < "$counter"
  restarts=$((restarts + 1))
elif ((code != 75)); then
  restarts=1
fi
if ((restarts > max_restarts)); then
  echo "warning: giving up after $max_restarts restarts with no new checkpoint" >&2
  exit $code
fi
mkdir -p -- "$run" && echo $restarts > "$counter" || exit $code

# A requeue would bring even a cancelled job back.
[[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T) == COMPLETING ]] || scontrol requeue "$SLURM_JOB_ID"
exit $code)script";

// A mistake should not wait in the queue. The data may be on the nodes alone, or yet to be made. Returns what
// a rank needs, if that can be told here.
std::optional<MemoryNeed> plan_job(const Config& config, const SbatchOptions& options) {
  const bool has_gpus = options.gpus_per_node > 0;
  const int ranks_per_node = std::max(options.gpus_per_node, 1);
  const Layout layout = Layout::of(config, options.nodes * ranks_per_node);
  check_tensor_groups_fit(config, layout.ranks, ranks_per_node);
  // Only the user knows the memory of CPU nodes.
  const Hardware hardware = has_gpus ? Hardware::gpu(options.hardware) : Hardware::cpu(1, SIZE_MAX);
  const Cluster cluster{hardware.with_memory(options.device_memory), ranks_per_node};
  for (const Experiment::Data data : {Experiment::Data::open, Experiment::Data::leave_closed}) {
    try {
      Experiment experiment(config, Purpose::train, data);
      experiment.settle_precision(hardware.target.kind);
      const JobPlan plan = JobPlan::verified(experiment, layout, cluster);
      if (!plan.fits)
        refuse_for_memory(experiment, layout, cluster, plan.memory, cluster.hardware.memory_bytes);
      return plan.memory;
    } catch (Error& error) {
      if (error.category == Category::memory) {
        if (has_gpus)
          error.message += fmt::format(
              "\nThat is for the GPU {}. Name another with --hardware or --device-memory.", hardware.name);
        throw;
      }
      if (data == Experiment::Data::leave_closed) break;  // it takes its sizes from the data
      if (error.category != Category::data) throw;
      warn(error.message);
    }
  }
  return std::nullopt;
}

// Without this a job gets the site's default, which is often 2 GB for each CPU. 0 is all of a node's.
size_t gibibytes_on_a_node(const std::optional<MemoryNeed>& need, int gpus) {
  constexpr size_t kGiB = size_t{1} << 30;
  constexpr size_t kBesidesTensors = 8 * kGiB;  // CUDA's libraries, NCCL's buffers, the loader and MPI
  return need ? gpus * ceil_div(need->on_host() + kBesidesTensors, kGiB) : 0;
}

std::string as_array(const std::vector<std::string>& words) {
  std::string text;
  for (const std::string& word : words) text += (text.empty() ? "" : " ") + shell_quote(word);
  return "(" + text + ")";
}

/// What comes between srun's own options and the program.
std::vector<std::string> container_words(const SbatchOptions& options) {
  if (options.container.empty()) return {};
  const std::string here = std::filesystem::current_path();
  if (here.find_first_of(",:") != std::string::npos)
    fail(Category::config, "a container cannot mount {}, whose name has a comma or a colon", here);
  std::vector<std::string> start{"--container-image=" + options.container,
                                 fmt::format("--container-mounts={0}:{0}", here),
                                 "--container-workdir=" + here};
  if (options.container.ends_with(".sif")) {
    start = {"apptainer", "exec", "--bind", here, "--pwd", here, options.container};
    if (options.gpus_per_node > 0) start.insert(start.begin() + 2, "--nv");
  }
  return start;
}

/// The lines that set the arrays which start the ranks.
std::string command_arrays(const ConfigSource& source, const SbatchOptions& options) {
  std::vector<std::string> words = train_command(source);
  const std::vector<std::string> container = container_words(options);
  if (!options.min_ranks) {
    if (!container.empty()) words[0] = "lockstep";
    words.insert(words.begin(), container.begin(), container.end());
    return fmt::format("train={}\n", as_array(words));
  }
  words[1] = "launch";
  words.push_back(fmt::format("--min-ranks={}", *options.min_ranks));
  words.push_back(fmt::format("--max-restarts={}", options.max_restarts));
  if (!container.empty()) words.emplace_back("--program=lockstep");
  return fmt::format("launch={}\ncontainer={}\n", as_array(words), as_array(container));
}

std::string job_name(const std::filesystem::path& run) {
  std::string name = (run / "").parent_path().filename();
  std::ranges::replace_if(name, [](unsigned char letter) { return std::isgraph(letter) == 0; }, '_');
  return name.empty() ? "lockstep" : name;
}

std::string directives(const SbatchOptions& options, const std::filesystem::path& run,
                       const std::optional<MemoryNeed>& need) {
  const std::chrono::minutes time = parse_slurm_time(options.time);
  const std::chrono::seconds time_to_stop = std::min(std::chrono::seconds(time) / 4, 300s);
  std::string lines;
  const auto add = [&](std::string_view option) { lines += fmt::format("#SBATCH --{}\n", option); };
  add("job-name=" + directive_quote(job_name(run)));
  if (!options.partition.empty()) add("partition=" + directive_quote(options.partition));
  if (!options.account.empty()) add("account=" + directive_quote(options.account));
  add(fmt::format("nodes={}", options.nodes));
  add(fmt::format("ntasks-per-node={}", std::max(options.gpus_per_node, 1)));
  if (options.gpus_per_node > 0) {
    // Not --gpus-per-task: that hides a node's GPUs from each other's ranks, which can break NCCL.
    add(fmt::format("gpus-per-node={}", options.gpus_per_node));
    add(fmt::format("cpus-per-task={}", kCpusPerGpu));
  } else {
    add("exclusive");
  }
  add(fmt::format("mem={}G", gibibytes_on_a_node(need, options.gpus_per_node)));
  add("time=" + format_slurm_time(time));
  add(fmt::format("signal=B:USR1@{}", time_to_stop.count()));
  add("requeue");
  if (options.min_ranks) add("no-kill");
  add("open-mode=append");
  return lines;
}

}  // namespace

std::string batch_script(const ConfigSource& source, const SbatchOptions& options) {
  const Config config = preview_config(source);
  if (config.device == DeviceChoice::cuda && options.gpus_per_node == 0) {
    config.settings.refuse("device", "--gpus-per-node is 0");
  }
  check_min_ranks(options.min_ranks, options.nodes * std::max(options.gpus_per_node, 1));
  parse_slurm_time(options.time);  // before the plan, which can take seconds
  std::string script = "#!/bin/bash\n" + directives(options, config.output, plan_job(config, options));
  script += fmt::format("\ncd {} || exit {}\n", shell_quote(std::filesystem::current_path().string()),
                        static_cast<int>(Category::io));
  if (!options.setup.empty()) {
    script +=
        fmt::format("source {} || exit {}\n", shell_quote(std::filesystem::absolute(options.setup).string()),
                    static_cast<int>(Category::config));
  }
  script += fmt::format("{}run={}\nmax_restarts={}\n", command_arrays(source, options),
                        shell_quote(config.output.string()), options.max_restarts);
  return script.append(kBeforeTheRanks)
      .append(options.min_ranks ? kStartLaunch : kStartSrun)
      .append(kWaitAndRequeue);
}

}  // namespace lockstep
