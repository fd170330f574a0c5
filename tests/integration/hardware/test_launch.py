"""`lockstep launch`: what it tells mpirun, how it stops, and when it starts a job again."""

import json
import os
import re
import signal
import socket
import time
from pathlib import Path

import pytest

from clusters import MarkedJob
from harness import BIN, STOPPED, TIME_LIMIT_S, assert_same_bits, command_line, needs_emulator, sharing_cores
from interruptions import ENDLESS, FOR_EVER_MS, QUICK_END, TWO_RANKS, file_fault, wait_for


@pytest.fixture
def job(experiment):
    job = experiment("gpt2")
    del job.config["train"]["eval_every"]
    (job.folder / "experiment.yaml").write_text(json.dumps(job.config))
    return job


def launch_line(*arguments, ranks=2, emulated=False):
    return command_line(
        "launch", "-n", str(ranks), "experiment.yaml", "output=run", *arguments, emulated=emulated
    )


def launch(job, *arguments, env=None, **options):
    return job.execute(launch_line(*arguments, **options), "run", QUICK_END | (env or {}))


def start(job, *arguments, env=None, **options):
    return MarkedJob(job, launch_line(*arguments, **options), env=QUICK_END | (env or {}))


def fake_mpirun(job, script):
    """The environment in which mpirun is this shell script."""
    program = job.folder / "bin/mpirun"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    return {"PATH": f"{program.parent}:{os.environ['PATH']}"}


def restarts(run):
    return re.findall(r"^note: restart (.*)", run.stderr, re.MULTILINE)


def test_it_trains_as_mpirun_does_with_more_ranks_than_slots_and_as_root(job):
    odd = "a run; $(touch x) 'quoted'"
    line = launch_line(f"output={odd}", "--", "--host", "localhost:1")
    run = job.execute(["env", "--unset=OMPI_ALLOW_RUN_AS_ROOT", *line], odd).succeeded()
    assert run.stderr == ""
    assert_same_bits(run, job.train(layout=TWO_RANKS))


@pytest.mark.parametrize(
    ("options", "unbound"),
    [([], True), (["-H", "a,b"], True), (["--bind-to", "core"], False), (["-map-by", "slot:PE=2"], False)],
)
def test_mpiruns_command_line(job, monkeypatch, options, unbound):
    for variable in sharing_cores(""):  # They too would choose a binding.
        monkeypatch.delenv(variable, raising=False)
    env = fake_mpirun(job, 'printf "%s\\n" "$@"') | {"NCCL_DEBUG": "WARN", "CUDA_VISIBLE_DEVICES": "0"}
    words = launch(job, "--", *options, env=env).succeeded().stdout.splitlines()

    tail = [*options, str(BIN / "lockstep"), "train", "experiment.yaml", "output=run"]
    assert words[-len(tail) :] == tail
    assert ("--bind-to none" in " ".join(words)) == unbound
    passed_on = {value for option, value in zip(words, words[1:], strict=False) if option == "-x"}
    assert {"NCCL_DEBUG", "OMP_NUM_THREADS"} <= passed_on
    assert not {"CUDA_VISIBLE_DEVICES", "PATH"} & passed_on


@pytest.mark.parametrize(
    ("argument", "word"), [("optimizer.rl=1", "optimizer.lr"), ("--max-restarts=-1", "--max-restarts")]
)
def test_a_mistake_is_refused_before_mpirun_starts(job, argument, word):
    launch(job, argument, env=fake_mpirun(job, "touch started")).failed("config", word)
    assert not (job.folder / "started").exists()


def test_a_missing_mpirun_is_named(job):
    job.execute(["env", "PATH=/absent", *launch_line()]).failed("config", "mpirun")


def test_mpirun_says_why_it_cannot_start_and_is_not_tried_again(job):
    run = launch(job, "--", "--hostfile", "absent-hosts").failed("distributed", "before training began")
    assert "absent-hosts" in run.stderr
    assert restarts(run) == []


@pytest.mark.parametrize(
    ("number", "ranks"), [(signal.SIGINT, 2), (signal.SIGTERM, 2), (signal.SIGUSR1, 1), (signal.SIGHUP, 1)]
)
def test_a_signal_to_the_whole_process_group_is_a_graceful_stop(job, number, ranks):
    with start(job, ENDLESS, ranks=ranks) as launched:
        launched.await_step(3)
        os.killpg(launched.process.pid, number)
        run = launched.end().stopped("signal")
    assert "mpirun" not in run.stderr
    assert "----" not in run.stderr


@pytest.mark.parametrize("processes", [2, 3], ids=["as mpirun starts", "as a rank starts"])
def test_a_signal_during_start_up_is_a_stop(job, processes):
    with start(job, ENDLESS) as launched:
        wait_for(lambda: len(launched.pids()) >= processes)
        launched.process.terminate()
        run = launched.end()
    assert run.code == STOPPED, run.stderr
    assert run.status()["state"] == "stopped"
    assert run.logged("error") == restarts(run) == []


def test_a_second_ctrl_c_ends_a_job_that_cannot_stop(job):
    # A rank that is merely frozen would not do: Open MPI 5 wakes it, and it finishes the checkpoint.
    with start(job, ENDLESS, env=file_fault("^write .*/shard-", rank=1, delay_ms=FOR_EVER_MS)) as launched:
        launched.await_step(3)
        wait_for(lambda: launched.process.send_signal(signal.SIGINT) or "stopping" in launched.stderr())
        time.sleep(0.3)
        launched.process.send_signal(signal.SIGINT)
        run = launched.end()
    assert run.code == 128 + signal.SIGINT, run.stderr
    assert run.checkpoints() == []


@pytest.mark.parametrize("ranks", [1, 2])
def test_no_process_outlives_a_killed_launch(job, ranks):
    with start(job, ENDLESS, ranks=ranks) as launched:
        launched.await_step(3)
        launched.process.kill()
        wait_for(lambda: launched.pids() == [])


def test_a_killed_rank_is_restarted_and_the_result_is_the_same(job):
    """Nothing but the clock asks for checkpoints."""
    overrides = ("train.steps=300", "checkpoint.interval=0.02s")
    killed = job.folder / "killed"
    unfinished = file_fault("^write .*/metrics.jsonl", first=290, until=killed)
    with start(job, *overrides, env=unfinished) as launched:
        wait_for(lambda: any((job.folder / "run").glob("checkpoints/step-*")))
        launched.signal_rank(1, signal.SIGKILL)
        killed.touch()
        run = launched.end().succeeded()
    assert "Resuming from" in run.stdout
    assert restarts(run) == ["1 of 3 in 1 s"]
    assert run.logged("error") == []
    assert_same_bits(run, job.train(*overrides, layout=TWO_RANKS, output="uninterrupted"))


def test_giving_up_on_a_killed_rank_names_it(job):
    with start(job, ENDLESS, "--max-restarts=0") as launched:
        launched.await_step(3)
        launched.signal_rank(1, signal.SIGKILL)
        run = launched.end().failed("distributed", f"rank 1 on {socket.gethostname()}", "signal 9")
    assert run.status()["state"] == "failed"
    assert (
        run.status()["error"].items() >= {"category": "distributed", "rank": 1, "recoverable": True}.items()
    )


def test_a_killed_mpirun_leaves_no_rank_to_hold_the_folder(job):
    with start(job, ENDLESS, ranks=1) as launched:
        launched.await_step(3)
        orphan = launched.ranks()[0]
        (mpirun,) = set(launched.pids()) - {launched.process.pid, orphan}
        os.kill(mpirun, signal.SIGKILL)
        launched.await_message("restart 1")
        assert not Path(f"/proc/{orphan}").exists()


def test_restarts_back_off_and_end_at_the_cap(job):
    run = launch(job, "--max-restarts=2", env=fake_mpirun(job, "date +%s.%N; exit 137"))
    run.failed("distributed")
    first, second, third = map(float, run.stdout.split())
    assert restarts(run) == ["1 of 2 in 1 s", "2 of 2 in 2 s"]
    assert second - first >= 1 and third - second >= 2


def test_a_signal_during_back_off_is_a_stop(job):
    with start(job, "--max-restarts=99", env=fake_mpirun(job, "echo started; exit 7")) as launched:
        launched.await_message("restart 1")
        launched.process.terminate()
        run = launched.end()
    assert (run.code, run.status()["state"]) == (STOPPED, "stopped")
    assert run.stdout == "started\n" * len(restarts(run)), "the last restart that was announced never began"


def test_the_time_limit_covers_all_attempts(job):
    failing = fake_mpirun(job, 'echo mpirun "$@"; exit 7')
    _first, second = launch(
        job, "train.time_limit=1000s", "--max-restarts=1", env=failing
    ).stdout.splitlines()
    left = float(re.search(r"train.time_limit=(\S+)s$", second).group(1))
    assert 1000 - TIME_LIMIT_S < left <= 1000 - 1

    # Each pause would fit, but not both: they take 1 s and 2 s.
    run = launch(job, "train.time_limit=2.5s", env=failing)
    assert len(run.stdout.splitlines()) <= 2
    assert (run.code, run.status()["reason"]) == (STOPPED, "time_limit")


def test_an_error_that_would_repeat_is_not_restarted(job):
    run = launch(job, "data.train=absent.h5").failed("data", "absent.h5")
    assert run.stderr == run.logged("error")[0] + "\n"


@pytest.mark.parametrize(("code", "script"), [(6, ""), (8, "touch run/status.json;")], ids=["old", "foreign"])
def test_the_status_of_another_job_is_not_believed(job, code, script):
    error = {"category": "device", "rank": 0, "message": "a GPU failed", "recoverable": True}
    (job.folder / "run").mkdir()
    (job.folder / "run/status.json").write_text(
        json.dumps({"version": 1, "state": "failed", "step": 5, "error": error})
    )
    run = launch(job, env=fake_mpirun(job, f"{script} exit {code}"))
    assert (run.code, restarts(run), run.status()["error"]) == (code, [], error)


@needs_emulator
def test_a_memory_error_halves_the_micro_batch(job):
    short = ("precision=fp32", "train.steps=2", "train.batch_size=8", "cuda.reserve=0")

    def mebibytes(micro_batch):
        run = job.train(*short, f"train.micro_batch_size={micro_batch}", emulated=True)
        return run, float(re.search(r"([\d.]+) MiB of tensors", run.stdout).group(1))

    (_, whole), (expected, half) = mebibytes(8), mebibytes(4)
    env = {"LOCKSTEP_EMULATED_MEMORY": str(int((whole + half) / 2 * 2**20))}
    run = launch(
        job, *short, "train.micro_batch_size=8", "device=cuda", ranks=1, emulated=True, env=env
    ).succeeded()
    assert restarts(run) == ["1 of 3 in 1 s, with train.micro_batch_size=4"]
    assert_same_bits(run, expected)
