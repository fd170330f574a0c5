"""A rank that is stuck or lost ends the job and is named. One that is merely slow is reported."""

import os
import re
import signal
import socket
import time

import pytest

from harness import TWO_BY_TWO, Layout, needs_emulator
from interruptions import (
    ENDLESS,
    FOR_EVER_MS,
    TIMEOUT,
    TIMEOUT_S,
    TWO_RANKS,
    BackgroundJob,
    assert_carries_on,
    file_fault,
)


@pytest.fixture
def job(experiment):
    job = experiment("gpt2")
    del job.config["data"]["eval"], job.config["train"]["eval_every"]
    return job


def assert_blames(run, rank):
    run.failed(
        "distributed", f"rank {rank} on {socket.gethostname()}", f"Nothing has moved for {TIMEOUT_S} s"
    )
    assert run.status()["state"] == "failed"
    assert (
        run.status()["error"].items()
        >= {"category": "distributed", "rank": rank, "recoverable": True}.items()
    )


@pytest.mark.parametrize(
    ("rank", "layout", "emulated"),
    [
        (0, Layout(data=3), False),
        (2, TWO_BY_TWO, False),
        pytest.param(1, TWO_RANKS, True, marks=needs_emulator),
    ],
    ids=str,
)
def test_a_frozen_rank_is_named_with_the_place_where_the_others_wait(job, rank, layout, emulated):
    with BackgroundJob(job, ENDLESS, TIMEOUT, layout=layout, emulated=emulated) as background:
        background.await_step(3)
        background.signal_rank(rank, signal.SIGSTOP)
        run = background.end()

    # Every rank has moved since the last step but one was logged.
    assert time.time() - run["time"][-2] > TIMEOUT_S
    assert_blames(run, rank)
    places = re.findall(r"at step (\d+) in (.*)", run.logged("error")[0])
    assert places, run.stderr
    for step, _ in places:
        assert abs(int(step) - len(run["loss"])) <= 3
    assert any("all_reduce" in place or "all_gather" in place for _, place in places), run.stderr


@pytest.mark.parametrize(
    ("rank", "operation"),
    [(1, "^read .*/train.h5"), (1, "^fsync .*/shard-"), (0, "^write .*/metrics.jsonl")],
    ids=["data", "checkpoint", "metrics"],
)
def test_a_rank_whose_file_system_hangs_is_named(job, rank, operation):
    """Its other threads live on, so a heartbeat alone would not tell."""
    fault = file_fault(operation, rank=rank, first=400 if "read" in operation else 2, delay_ms=FOR_EVER_MS)
    overrides = (ENDLESS, TIMEOUT, "checkpoint.every=5")
    with BackgroundJob(job, *overrides, layout=Layout(data=3), env=fault) as background:
        background.await_step(1)
        run = background.end()
    assert_blames(run, rank)
    assert f"rank {rank} on {socket.gethostname()} is stuck in" in run.stderr


def test_a_rank_that_freezes_while_starting_is_named(job):
    fault = file_fault("^read .*/train.h5", rank=1, once=1, signal=signal.SIGSTOP.value)
    with BackgroundJob(job, TIMEOUT, layout=TWO_RANKS, env=fault) as background:
        assert_blames(background.end(), 1)


def test_a_killed_rank_leaves_no_process_and_no_claim_on_the_folder(job):
    with BackgroundJob(job, ENDLESS, "checkpoint.every=2", layout=TWO_RANKS) as background:
        background.await_step(5)
        background.signal_rank(1, signal.SIGKILL)
        run = background.end()
    assert run.code == 128 + signal.SIGKILL
    assert "faults.timeout" not in run.stderr
    assert_carries_on(job, run, layout=TWO_RANKS)


def test_a_job_that_is_suspended_as_a_whole_carries_on(job):
    """As `scontrol suspend` does it."""
    with BackgroundJob(job, ENDLESS, TIMEOUT, layout=TWO_RANKS) as background:
        background.await_step(3)
        pids = [background.pid_of(rank) for rank in range(TWO_RANKS.ranks)]
        for number, pause in ((signal.SIGSTOP, TIMEOUT_S + 1), (signal.SIGCONT, 0.5)):
            for pid in pids:
                os.kill(pid, number)
            time.sleep(pause)
        background.await_step(background.step() + 3)
        background.signal_rank(0, signal.SIGUSR1)
        background.end().stopped("signal")


def test_a_slow_rank_gets_one_warning_and_is_no_hang(job):
    slow = file_fault("^read .*/train.h5", rank=1, delay_ms=25)
    run = job.train("train.steps=60", TIMEOUT, layout=Layout(data=3), env=slow)
    assert run.seconds > TIMEOUT_S
    (warning,) = run.logged("warning")
    assert f"rank 1 on {socket.gethostname()} is slow" in warning


def test_a_rank_that_is_late_once_is_not_called_slow(job):
    """It takes 25 slow steps, so a run of fewer earns no warning, whatever else the machine is doing."""
    late = file_fault("^read .*/train.h5", rank=1, once=400, delay_ms=1500)
    run = job.train("train.steps=24", "train.batch_size=32", layout=TWO_RANKS, env=late)
    assert run["time"][-1] - run["time"][0] > 1.5
    assert run.logged("warning") == []
