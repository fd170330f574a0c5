"""`lockstep sbatch` and srun: the script's text, its decisions, and jobs on a real SLURM."""

import contextlib
import json
import math
import os
import re
import subprocess

import pytest

from clusters import Slurm
from harness import BIN, STOPPED, Run, assert_close, assert_same_bits, command_line, needs_emulator
from interruptions import BITWISE, ENDLESS, TWO_RANKS, file_fault, wait_for

AWKWARD = "a b'c\"d $HOME `id` %j \\ #e"


@pytest.fixture
def job(experiment):
    job = experiment("gpt2")
    del job.config["train"]["eval_every"]
    (job.folder / "experiment.yaml").write_text(json.dumps(job.config))
    return job


def sbatch(job, *arguments, nodes=2, gpus=0, time="1h", emulated=False):
    options = (f"--nodes={nodes}", f"--gpus-per-node={gpus}", f"--time={time}")
    return job.command("sbatch", "experiment.yaml", "output=run", *arguments, *options, emulated=emulated)


@pytest.fixture(scope="module")
def cluster():
    with contextlib.ExitStack() as cleanup:
        yield Slurm(cleanup)


@pytest.fixture
def slurm(cluster):
    yield cluster
    cluster.cancel_all()


class BatchJob:
    def __init__(self, slurm, job, *arguments, env=None, **options):
        self.slurm, self.output = slurm, job.folder / "run"
        script = sbatch(job, *arguments, **options).succeeded().stdout
        self.id = slurm.run("sbatch", "--parsable", input=script, cwd=job.folder, env=env)
        self.log = job.folder / f"slurm-{self.id}.out"

    def __getitem__(self, field):
        return self.slurm.field(self.id, field)

    def await_training(self):
        metrics = self.output / "metrics.jsonl"
        wait_for(lambda: metrics.exists() and metrics.stat().st_size > 0)

    def end(self):
        wait_for(lambda: self["State"] in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT"))
        log = self.log.read_text()
        return Run(self.output, os.waitstatus_to_exitcode(int(self["exit_code"])), log, log, 0)


def srun(slurm, job, *overrides, mpi="pmix"):
    options = (f"--mpi={mpi}", "--kill-on-bad-exit=1", "--nodes=2", "--ntasks=4")
    line = command_line("train", "experiment.yaml", "output=run", *overrides)
    return job.execute(["srun", *options, *line], "run", slurm.env)


def test_srun_without_pmix_is_refused_before_any_write(slurm, job):
    run = srun(slurm, job, mpi="none").failed("config", "--mpi=pmix")
    assert not run.output.exists()


def test_srun_returns_the_code_of_a_stop(slurm, job):
    run = srun(slurm, job, ENDLESS, "train.time_limit=1s").stopped("time_limit")
    assert "4 data" in run.stdout


def test_srun_returns_the_code_of_an_error(slurm, job):
    run = srun(slurm, job, "data.train=absent.h5").failed("data", "absent.h5")
    assert run.status()["error"]["category"] == "data"


def test_slurm_reads_an_awkward_account_as_it_was_given(slurm, job):
    batch = BatchJob(slurm, job, f"--account={AWKWARD.lower()}", "--partition=main", nodes=3)
    assert (batch["Account"], batch["Partition"], batch["Name"]) == (AWKWARD.lower(), "main", "run")


@needs_emulator
def test_each_gpu_gets_a_rank(slurm, job):
    batch = BatchJob(
        slurm, job, "device=cuda", "precision=fp32", "train.steps=2", nodes=1, gpus=2, emulated=True
    )
    run = batch.end().succeeded()
    assert "2 data x 1 tensor, each on Emulated GPU" in run.stdout
    assert_close(run, job.train("train.steps=2"))


def test_a_cancelled_job_stays_cancelled(slurm, job):
    batch = BatchJob(slurm, job, ENDLESS)
    batch.await_training()
    slurm.run("scancel", batch.id)
    run = batch.end()
    assert (batch["State"], batch["RestartCnt"]) == ("CANCELLED", "0")
    assert run.checkpoints() == [run.status()["step"]]


def test_a_job_that_loses_a_node_for_good_ends_on_the_other_with_the_same_bits(slurm, job):
    overrides = (*BITWISE, "train.steps=8", "checkpoint.every=2")
    lost = job.folder / "lost"
    fault = file_fault("^rename .*/checkpoints/step-4$", until=lost)
    batch = BatchJob(slurm, job, *overrides, "device=cpu", "--min-ranks=2", gpus=2, env=fault)
    wait_for((batch.output / "checkpoints/step-2").exists)
    with slurm.without("node2"):
        lost.touch()
        run = batch.end().succeeded()

    assert batch["RestartCnt"] == "0", "it never went back to the queue"
    assert "leaving out node2, which cannot run ranks" in run.stdout
    assert re.findall(r"Ranks: (\d) data", run.stdout) == ["4", "2"]
    assert "Resuming from" in run.stdout
    assert_same_bits(run, job.train(*overrides))


def directives(run):
    return dict(re.findall(r"^#SBATCH --([\w-]+)=?(.*)", run.succeeded().stdout, re.MULTILINE))


@pytest.mark.parametrize(
    ("time", "limit", "warning_s"),
    [
        ("3h50m", "03:50:00", 300),
        ("90", "01:30:00", 300),
        ("3:30", "00:04:00", 60),
        ("48:00:00", "2-00:00:00", 300),
        ("1-12", "1-12:00:00", 300),
        ("1-2:03", "1-02:03:00", 300),
        ("1-2:03:04", "1-02:04:00", 300),
        ("45s", "00:01:00", 15),
    ],
)
def test_times(job, time, limit, warning_s):
    found = directives(sbatch(job, time=time))
    assert (found["time"], found["signal"]) == (limit, f"B:USR1@{warning_s}")


@pytest.mark.parametrize("time", ["0", "-5", "1.5", "1:", "1:2:3:4", "1-2-3", "soon", "9999d", "1\nid"])
def test_a_bad_time_is_refused(job, time):
    sbatch(job, time=time).failed("config", "--time")


@pytest.mark.parametrize(
    ("argument", "word"),
    [
        ("optimizer.rl=1", "optimizer.lr"),
        ("model.n_layers=3", "n_layer"),
        ("parallel.tensor=4", "parallel.tensor"),
        ("device=cuda", "--gpus-per-node"),
        ("--min-ranks=3", "--min-ranks"),
        ("--partition=main\nid", "line break"),
        ("--account=physics\nid", "line break"),
    ],
)
def test_a_mistake_is_refused_before_the_queue(job, argument, word):
    assert sbatch(job, argument).failed("config", word).stdout == ""


def test_a_batch_of_more_samples_than_a_step_has_passes_is_accepted(job):
    sbatch(job, "train.batch_size=10_000_000").succeeded()


def test_data_that_only_the_nodes_may_have_is_a_warning(job):
    (warning,) = sbatch(job, "data.train=absent.h5").succeeded().logged("warning")
    assert "absent.h5" in warning


def test_a_job_that_does_not_fit_is_refused_and_one_that_does_asks_for_its_memory(job):
    job.config["model"] = {"model_type": "gpt2", "n_layer": 48, "n_embd": 2048, "n_head": 16}
    (job.folder / "experiment.yaml").write_text(json.dumps(job.config))
    small = ("--hardware=rtx4090", "device=cuda", "train.micro_batch_size=1", "checkpoint.every=5")
    refused = sbatch(job, *small, nodes=1, gpus=1).failed(
        "memory", "parallel.offload=optimizer", "--hardware"
    )
    assert refused.stdout == ""
    # Its 2.52 billion parameters take 12 bytes each for the state, and as many for its snapshot.
    found = directives(sbatch(job, *small, "parallel.offload=optimizer", nodes=1, gpus=1))
    assert found["mem"] == f"{math.ceil(2.52e9 * 24 / 2**30) + 8}G"


class Rehearsal:
    """Runs a batch script against stand-ins for SLURM's commands."""

    def __init__(self, job, *arguments):
        self.folder = job.folder
        self.script = sbatch(job, *arguments).succeeded().stdout
        (self.folder / "bin").mkdir()
        (self.folder / "run").mkdir()

    def run(self, srun, state="RUNNING"):
        scontrol = '[ "$1" = show ] && printf "%s\\n" n1 n2 || echo "$@"'
        for name, body in {"srun": srun, "squeue": f"echo {state}", "scontrol": scontrol}.items():
            (self.folder / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
            (self.folder / "bin" / name).chmod(0o755)
        env = {"PATH": f"{self.folder}/bin:{os.environ['PATH']}", "SLURM_JOB_ID": "42"}
        env |= {"SLURM_JOB_NODELIST": "n[1-2]", "SLURM_JOB_NUM_NODES": "2", "SLURM_NTASKS_PER_NODE": "1"}
        return subprocess.run(["bash", "-c", self.script], cwd="/", env=env, capture_output=True)

    def requeues(self, code, status=None, checkpoint=None, state="RUNNING"):
        srun = f"echo '{json.dumps(status)}' > new && mv new run/status.json\n" if status else ""
        srun += f"mkdir -p run/checkpoints/step-{checkpoint}\n" if checkpoint else ""
        done = self.run(f"{srun}exit {code}", state)
        assert done.returncode == code, done.stderr
        return done.stdout == b"requeue 42\n"


@pytest.mark.parametrize("options", [(), ("--min-ranks=1",)], ids=["srun", "launch"])
def test_users_text_stays_text(job, options):
    text = f"{AWKWARD}\r\n#SBATCH --nodes=9\n$(echo run by the shell)"
    job.folder = job.folder.rename(f"{job.folder}{text}")
    rehearsal = Rehearsal(job, f"output={text}", *options)
    folder, *words = rehearsal.run('printf "%s\\0" "$PWD" "$@"').stdout.decode().split("\0")[:-1]

    assert folder == str(job.folder)
    assert words[-5:] == [str(BIN / "lockstep"), "train", "experiment.yaml", "output=run", f"output={text}"]
    assert re.findall(r"^#SBATCH --nodes.*", rehearsal.script, re.MULTILINE) == ["#SBATCH --nodes=2"]


@pytest.mark.parametrize(
    ("image", "start"),
    [
        ("my image.sif", ["apptainer", "exec", "--bind"]),
        ("registry#image:1", ["--container-image=registry#image:1"]),
    ],
)
def test_the_set_up_file_comes_first_and_the_ranks_run_in_the_container(job, image, start):
    (job.folder / "set up.sh").write_text("export GREETING=hello")
    rehearsal = Rehearsal(job, "--setup=set up.sh", f"--container={image}")
    greeting, *words = rehearsal.run('printf "%s\\0" "$GREETING" "$@"').stdout.decode().split("\0")[:-1]
    assert greeting == "hello"
    assert words[3 : 3 + len(start)] == start
    assert image in " ".join(words)
    assert words[-4:] == ["lockstep", "train", "experiment.yaml", "output=run"]


@pytest.mark.parametrize(
    ("code", "status", "requeued"),
    [
        (0, {"state": "finished"}, False),
        (STOPPED, {"reason": "signal"}, True),
        (STOPPED, {"reason": "time_limit"}, True),
        (STOPPED, {"reason": "stop_file"}, False),
        (7, None, True),
        (137, {"state": "running"}, True),
        (137, {"error": {"recoverable": False}}, False),
        (6, {"error": {"recoverable": True}}, True),
        (6, {"error": {"recoverable": False}}, False),
        (4, {"error": {"recoverable": True}}, False),
        *((code, None, False) for code in (1, 2, 3, 5, 8, 70)),
    ],
    ids=str,
)
def test_what_is_requeued(job, code, status, requeued):
    assert Rehearsal(job).requeues(code, status) == requeued


def test_in_a_container_too_a_node_that_kills_its_rank_twice_is_left_out(job):
    srun = """
        case "$*" in
          *" lockstep probe "*) echo ready for ranks: cpu 1 0 9000000000 ;;
          *=n1,n2*) printf 'srun: error: %s\\n' 'n2: task 1: Bus error' 'n1: task 0: Killed' >&2; exit 137 ;;
          *) echo "$@" ;;
        esac"""
    done = Rehearsal(job, "--min-ranks=1", "--container=image:1").run(srun)
    assert done.returncode == 0, done.stderr
    assert b"rank 1 on n2 was killed by signal 7" in done.stderr
    assert b"leaving out n2, which has lost a rank 2 times" in done.stderr
    assert re.search(rb"--nodelist=n1 .* --container-image=image:1 .* lockstep train ", done.stdout)


def test_with_too_few_nodes_left_the_job_asks_for_others(job):
    srun = 'case "$*" in *"=n1 "*probe*) echo ready for ranks: cpu 1 0 9000000000 ;; *) exit 137 ;; esac'
    done = Rehearsal(job, "--min-ranks=2").run(srun)
    assert (done.returncode, done.stdout) == (7, b"requeue 42\n")
    assert b"can run 1 rank, and --min-ranks is 2" in done.stderr


def test_an_earlier_status_is_not_believed(job):
    rehearsal = Rehearsal(job)
    assert rehearsal.requeues(6, {"error": {"recoverable": True}})
    assert not rehearsal.requeues(6)


def test_restarts_are_capped_until_there_is_a_new_checkpoint(job):
    requeues = Rehearsal(job, "--max-restarts=2").requeues
    assert all(requeues(STOPPED, checkpoint=step) for step in (7, 8, 9))
    assert [requeues(7), requeues(STOPPED)] == [True, True]
    assert [requeues(7, checkpoint=10), requeues(7), requeues(7)] == [True, True, False]


# It comes last so that the other tests fill the wait for SLURM's first look at time limits.
def test_a_job_near_its_time_limit_requeues_itself_and_ends_with_the_same_bits(slurm, job):
    steps = "train.steps=300"
    # SLURM looks at time limits every 30 seconds. The ranks are held until then, and the limit is brought
    # close enough for its next look to send the signal. Then it is moved away, so that stopping is no race.
    warned = job.folder / "warned"
    batch = BatchJob(
        slurm, job, steps, time="1", env=file_fault("^write .*/metrics.jsonl", first=5, until=warned)
    )
    batch.await_training()
    slurm.run("scontrol", "update", f"JobId={batch.id}", "EndTime=now+44")
    wait_for(lambda: "stopping with a checkpoint" in batch.log.read_text())
    slurm.run("scontrol", "update", f"JobId={batch.id}", "TimeLimit=60")
    warned.touch()
    expected = job.train(steps, layout=TWO_RANKS)

    run = batch.end().succeeded()
    assert batch["RestartCnt"] == "1"
    assert run.stdout.count("Ranks: 2 data") == 2, "the log has both allocations"
    assert 0 < run.checkpoints()[0] < 300
    assert_same_bits(run, expected)
