"""Every way of asking a job to stop gives one agreed step, one checkpoint and exit code 75."""

import contextlib
import errno
import os
import signal
import time

import pytest

import cases
from harness import ONE_RANK, STOPPED, TIME_LIMIT_S, TWO_BY_TWO, assert_same_bits, needs_emulator
from interruptions import (
    ENDLESS,
    FOR_EVER_MS,
    TWO_RANKS,
    BackgroundJob,
    assert_carries_on,
    file_fault,
    resume,
    wait_for,
    with_randomness,
)

# The start reads 512 samples for the fingerprint, and 256 twice to measure them, each in two reads.
EVALUATING = 2200


@pytest.fixture
def job(experiment):
    return with_randomness(experiment("gpt2"))


@pytest.mark.parametrize(
    ("number", "rank", "layout", "emulated"),
    [
        (signal.SIGINT, 0, ONE_RANK, False),
        (signal.SIGTERM, 0, TWO_RANKS, False),
        (signal.SIGINT, 1, TWO_RANKS, False),
        (signal.SIGHUP, 0, ONE_RANK, False),
        (signal.SIGUSR1, 3, TWO_BY_TWO, False),
        pytest.param(signal.SIGTERM, 1, TWO_RANKS, True, marks=needs_emulator),
    ],
    ids=lambda value: getattr(value, "name", str(value)),
)
def test_a_signal_to_one_rank_stops_all(job, number, rank, layout, emulated):
    with BackgroundJob(job, ENDLESS, layout=layout, emulated=emulated) as background:
        background.await_step(2)
        background.signal_rank(rank, number)
        run = background.end().stopped("signal")
    assert len(run.checkpoints()) == 1
    assert not (run.output / "model").exists()
    assert_carries_on(job, run, layout=layout, emulated=emulated)


def test_signals_in_the_middle_of_products_damage_nothing(job):
    """With AVX-512, oneDNN keeps its stack pointer on the heap during a long product."""
    job.config["model"] = {"model_type": "gpt2", "n_embd": 256, "n_layer": 2, "n_head": 4, "vocab_size": 512}
    job.config["train"] |= {"batch_size": 64, "micro_batch_size": 4}
    job.config["data"]["eval"] = None
    with BackgroundJob(job, ENDLESS) as background:
        background.await_step(1)
        deadline = time.monotonic() + TIME_LIMIT_S
        while background.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(ProcessLookupError):
                os.kill(background.process.pid, signal.SIGUSR1)
            time.sleep(1e-4)
        run = background.end().stopped("signal")
    assert_carries_on(job, run)


def test_mpirun_passes_sigusr1_on(job):
    with BackgroundJob(job, ENDLESS, layout=TWO_RANKS) as background:
        background.await_step(2)
        background.process.send_signal(signal.SIGUSR1)
        background.end().stopped("signal")


def test_a_stop_file_stops_the_job_once(job):
    with BackgroundJob(job, ENDLESS, layout=TWO_RANKS) as background:
        background.await_step(2)
        (background.output / "STOP").touch()
        run = background.end().stopped("stop_file")
    assert not (run.output / "STOP").exists()
    assert_carries_on(job, run, layout=TWO_RANKS)


def test_a_time_limit_stops_each_start_anew(job):
    steps = [0]
    for _ in range(2):
        run = job.attempt(ENDLESS, "train.time_limit=1s", output="run", layout=TWO_RANKS).stopped(
            "time_limit"
        )
        assert run.seconds > 1
        # The limit began before the first step. The host sees a step end after it has begun the next.
        ends = run["time"][steps[-1] :]
        assert sum(end > ends[0] + 1 for end in ends) <= 3
        steps.append(run.status()["step"])
    assert steps[0] < steps[1] < steps[2]
    assert_carries_on(job, run, layout=TWO_RANKS)


def test_a_time_limit_that_has_passed_by_the_first_step_still_lets_the_run_advance(job):
    """Otherwise a job that requeues itself would do so for ever."""
    codes = [job.attempt("train.steps=3", "train.time_limit=0.001s", output="run").code for _ in range(4)]
    assert codes[0] == STOPPED
    assert codes[-1] == 0


@pytest.mark.parametrize("step", [6, 12], ids=["midway", "at the end"])
def test_a_signal_to_one_rank_during_evaluation_abandons_it(job, step):
    job.config["train"]["eval_every"] = step
    job.write_samples(cases.tokens(cases.generator("long"), (1400, cases.LENGTH + 1)), file="eval.h5")
    fault = file_fault("^read .*/eval.h5", rank=1, once=EVALUATING, signal=signal.SIGUSR1.value)
    run = job.attempt(layout=TWO_RANKS, env=fault).stopped("signal")

    assert run.checkpoints() == [step]
    assert run["eval_loss"] == []
    assert_same_bits(resume(job, run, layout=TWO_RANKS), job.train(layout=TWO_RANKS))


def test_a_step_whose_evaluation_was_abandoned_can_still_be_the_best(experiment):
    job = experiment("llama")
    job.use_constant_rate(0.03)
    job.config |= {
        "train": {"steps": 40, "batch_size": 7, "eval_every": 10},
        "checkpoint": {"every": 10, "keep": 1},
    }
    job.write_samples(cases.tokens(cases.generator("long"), (1400, cases.LENGTH + 1)), file="eval.h5")
    assert job.train().checkpoints() == [10, 40]

    fault = file_fault("^read .*/eval.h5", once=EVALUATING, signal=signal.SIGUSR1.value)
    assert resume(job, job.attempt(env=fault).stopped("signal")).checkpoints() == [10, 40]


@pytest.mark.parametrize(
    "operation", ["^read .*/train.h5", "^fsync .*/shard-"], ids=["while starting", "in every save"]
)
def test_signals_at_awkward_moments_are_not_lost(job, operation):
    fault = file_fault(operation, rank=1, signal=signal.SIGTERM.value)
    run = job.attempt(ENDLESS, "checkpoint.every=3", layout=TWO_RANKS, env=fault).stopped("signal")
    assert_carries_on(job, run, layout=TWO_RANKS)


def test_a_stop_that_cannot_save_is_an_error(job):
    with BackgroundJob(job, ENDLESS, env=file_fault("^write .*/shard-", errno=errno.ENOSPC)) as background:
        background.await_step(2)
        background.signal_rank(0, signal.SIGUSR1)
        assert background.end().failed("io", "shard-").status()["state"] == "failed"


def test_sigterm_and_then_sigkill_during_the_slow_save_lose_no_earlier_checkpoint(job):
    job.config["train"]["eval_every"] = 0
    job.train("train.steps=2", "checkpoint.keep=1", output="run")
    slow = file_fault("^fsync .*/shard-", delay_ms=FOR_EVER_MS)
    with BackgroundJob(job, ENDLESS, "checkpoint.keep=1", output="run", env=slow) as background:
        background.await_step(3)
        background.signal_rank(0, signal.SIGTERM)
        wait_for(lambda: any(background.output.glob(".saving/*/shard-*")))
        background.signal_rank(0, signal.SIGKILL)
        run = background.end()
    assert run.checkpoints() == [2]
    assert_same_bits(
        job.train("train.steps=4", output="run"), job.train("train.steps=4", "train.eval_every=2")
    )
