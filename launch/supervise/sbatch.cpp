#include <algorithm>
#include <cctype>

#include <lockstep/compiler/plan/micro_batch.h>
#include <lockstep/compiler/rank_program.h>
#include <lockstep/core/base/log.h>
#include <lockstep/launch/supervise/sbatch.h>
#include <lockstep/launch/supervise/sbatch_syntax.h>
#include <lockstep/launch/supervise/supervisor.h>

namespace lockstep {
namespace {

using namespace std::chrono_literals;

// A rank's threads: the step loop, the data loader, NCCL's proxy and the checkpoint writer.
constexpr int kCpusPerGpu = 4;

// It follows the lines that set `train`, `run` and `max_restarts`.
constexpr std::string_view kRunAndRequeue = R"script(
status_version() { stat --format='%i %y' -- "$run/status.json" 2> /dev/null; }
earlier_status=$(status_version)
status_says() { [[ $(status_version) != "$earlier_status" ]] && grep -qF "$1" -- "$run/status.json"; }
newest_checkpoint() { printf '%s\n' "$run"/checkpoints/step-* | sed -n 's/.*step-\([0-9]*\)$/\1/p' | sort -n | tail -1; }
earlier_checkpoint=$(newest_checkpoint)

# SLURM signals this shell as the time limit nears, and srun passes that on. A signal interrupts `wait`.
trap 'stopping=yes; echo "note: stopping with a checkpoint" >&2' USR1
trap : TERM
srun --mpi=pmix --kill-on-bad-exit=1 --cpu-bind=none ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
  "${train[@]}" &
srun=$!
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

// A mistake in the model should not wait in the queue. The data may be on the nodes alone, or yet to be made.
void check_experiment(const Config& config, const SbatchOptions& options) {
  const int ranks_per_node = std::max(options.gpus_per_node, 1);
  Layout layout = Layout::of(config, options.nodes * ranks_per_node);
  check_tensor_groups_fit(config, layout.ranks, ranks_per_node);
  try {
    const Experiment experiment(config, Purpose::train);
    if (!layout.micro_batch) layout.micro_batch = least_micro_batch(experiment, layout);
    const RankProgram program(experiment, layout, 0,
                              {options.gpus_per_node > 0 ? DeviceKind::cuda : DeviceKind::cpu});
  } catch (const Error& error) {
    if (error.category != Category::data) throw;
    warn(error.message);
  }
}

std::string job_name(const std::filesystem::path& run) {
  std::string name = (run / "").parent_path().filename();
  std::ranges::replace_if(name, [](unsigned char letter) { return std::isgraph(letter) == 0; }, '_');
  return name.empty() ? "lockstep" : name;
}

std::string directives(const SbatchOptions& options, const std::filesystem::path& run) {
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
  add("time=" + format_slurm_time(time));
  add(fmt::format("signal=B:USR1@{}", time_to_stop.count()));
  add("requeue");
  add("open-mode=append");
  return lines;
}

}  // namespace

std::string batch_script(const ConfigSource& source, const SbatchOptions& options) {
  const Config config = preview_config(source);
  if (config.device == DeviceChoice::cuda && options.gpus_per_node == 0) {
    config.settings.refuse("device", "--gpus-per-node is 0");
  }
  std::string script = "#!/bin/bash\n" + directives(options, config.output);
  check_experiment(config, options);

  std::string train;
  for (const std::string& word : train_command(source))
    train += (train.empty() ? "" : " ") + shell_quote(word);
  script += fmt::format("\ncd {} || exit {}\n", shell_quote(std::filesystem::current_path().string()),
                        static_cast<int>(Category::io));
  script += fmt::format("train=({})\nrun={}\nmax_restarts={}\n", train, shell_quote(config.output.string()),
                        options.max_restarts);
  return script.append(kRunAndRequeue);
}

}  // namespace lockstep
