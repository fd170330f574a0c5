"""Failing disks, damaged files and broken GPUs lose no earlier checkpoint."""

import errno
import functools
import json
import os
import re
import shutil
import signal

import numpy as np
import pytest

import cases
from harness import FP32_TOLERANCE, ONE_RANK, Experiment, Layout, assert_same_bits, needs_emulator
from interruptions import (
    QUICK_END,
    TIMEOUT,
    TWO_RANKS,
    BackgroundJob,
    contents,
    copy_of,
    file_fault,
    killed_after,
    resume,
    with_randomness,
)

SAVING = r"^(create|mkdir|write|fsync|rename) .*/(\.saving|checkpoints)(/|$)"


class Save:
    """A run of two ranks that is about to replace its only checkpoint, of step 2, with one of step 4."""

    def __init__(self, job):
        self.job = with_randomness(job)
        del job.config["data"]["eval"]
        job.config |= {"train": {"steps": 6, "batch_size": 7}, "checkpoint": {"every": 4, "keep": 1}}
        self.start = job.train("train.steps=2", layout=TWO_RANKS)
        self.whole = job.train(layout=TWO_RANKS)

    def attempt(self, fault, *overrides):
        output = copy_of(self.start, f"copy-{self.job.runs}").output.name
        return self.job.attempt(*overrides, output=output, layout=TWO_RANKS, env=fault)

    @functools.cached_property
    def operations(self):
        """The rank, number and text of each file operation of a save. Of a file's writes, the outer two."""
        log, operations = self.job.folder / "operations", []
        self.attempt(file_fault(SAVING, log=log), "train.steps=4").succeeded()
        for rank in range(TWO_RANKS.ranks):
            own = [line for line in log.read_text().splitlines() if line.startswith(f"{rank} ")]
            for index, line in enumerate(own):
                if own[max(index - 1, 0) : index + 2] != 3 * [line]:
                    operations.append((rank, index + 1, line))
        assert {line.split()[1] for *_, line in operations} == {"create", "mkdir", "write", "fsync", "rename"}
        return operations

    def assert_recovers(self, run):
        assert run.checkpoints() in ([2], [2, 4], [4])
        resumed = resume(self.job, run, layout=TWO_RANKS)
        assert resumed.logged("warning") == []
        assert resumed.checkpoints() == [6]
        assert not any(resumed.output.glob(".saving/*"))
        assert_same_bits(resumed, self.whole)


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    return Save(Experiment("gpt2", tmp_path_factory.mktemp("experiment")))


def test_each_operation_of_a_save_fails_in_turn(save, subtests):
    for rank, number, operation in save.operations:
        with subtests.test(operation):
            run = save.attempt(file_fault(SAVING, rank=rank, once=number, errno=errno.EIO))
            status = run.failed("io", f"rank {rank}", os.strerror(errno.EIO)).status()
            assert (status["state"], status["error"]["category"]) == ("failed", "io")
            save.assert_recovers(run)


def test_a_kill_before_each_sync_and_rename_leaves_a_complete_checkpoint(save, subtests):
    for rank, number, operation in save.operations:
        if operation.split()[1] in ("fsync", "rename"):
            with subtests.test(operation):
                run = save.attempt(file_fault(SAVING, rank=rank, once=number, signal=signal.SIGKILL.value))
                assert run.code == 128 + signal.SIGKILL
                save.assert_recovers(run)


def test_a_checkpoint_is_on_disk_before_it_appears_and_before_the_old_one_goes(save):
    """A kill spares the page cache, so only the order of the calls shows what a power cut would leave."""
    log = save.job.folder / "order"
    run = save.attempt(file_fault("^(fsync|rename) ", log=log)).succeeded()
    calls = [line.split(maxsplit=1)[1] for line in log.read_text().splitlines()]
    appears = calls.index(f"rename {run.checkpoint(4)}")
    synced = [call for call in calls[:appears] if call.startswith("fsync")]

    for name in ("shard-00000", "shard-00001", "manifest.json", "metrics.jsonl"):
        assert any(name in call for call in synced), name
    assert any(re.search(r"/step-4[^/]*$", call) for call in synced)
    goes = next(index for index, call in enumerate(calls) if "step-2" in call)
    assert f"fsync {run.output}/checkpoints" in calls[appears:goes]


@pytest.mark.parametrize(
    ("operations", "error"),
    [
        ("^write .*/shard-", errno.ENOSPC),
        ("^write .*/shard-", errno.EDQUOT),
        ("^write .*/copy-[0-9]+/", errno.ENOSPC),
        ("^write .*/metrics.jsonl", errno.ENOSPC),
        ("^(create|mkdir|rename) .*/copy-[0-9]+/", errno.EROFS),
    ],
    ids=["fills in a save", "quota", "full from the start", "fills in the metrics", "read-only"],
)
def test_a_disk_that_takes_no_more_loses_no_checkpoint(save, operations, error):
    run = save.attempt(file_fault(operations, errno=error)).failed("io", os.strerror(error), "copy-")
    assert contents(run.output / "checkpoints") == contents(save.start.output / "checkpoints")
    save.assert_recovers(run)


def truncate(file):
    os.truncate(file, file.stat().st_size - 1)


def flip_bit(file, place):
    data = bytearray(file.read_bytes())
    data[place(data)] ^= 1
    file.write_bytes(data)


DAMAGE = {
    "truncated shard": ("shard-00001.safetensors", truncate),
    "empty shard": ("shard-00000.safetensors", lambda file: os.truncate(file, 0)),
    "missing shard": ("shard-00001.safetensors", os.unlink),
    "last bit of a value": ("shard-00001.safetensors", lambda file: flip_bit(file, lambda data: -4)),
    "bit in a shard's header": ("shard-00000.safetensors", lambda file: flip_bit(file, lambda data: 20)),
    "older shard": (
        "shard-00001.safetensors",
        lambda file: shutil.copy(file.parent.with_name("step-6") / file.name, file),
    ),
    "missing manifest": ("manifest.json", os.unlink),
    "empty manifest": ("manifest.json", lambda file: os.truncate(file, 0)),
    "bit in the position": ("manifest.json", lambda file: flip_bit(file, end_of("position"))),
    "bit in the version": ("manifest.json", lambda file: flip_bit(file, end_of("version"))),
}


def end_of(key):
    """Finds the last digit of a number, where a flipped bit leaves valid JSON."""
    return lambda data: re.search(rf'"{key}": \d+'.encode(), data).end() - 1


@pytest.fixture(scope="module")
def two_checkpoints(tmp_path_factory):
    job = Experiment("llama", tmp_path_factory.mktemp("experiment"))
    run = killed_after(job, 7, "checkpoint.keep=2", layout=Layout(tensor=2))
    assert run.checkpoints() == [6, 7]
    return job, run


@pytest.mark.parametrize(
    ("kind", "layout"),
    [*((kind, ONE_RANK) for kind in DAMAGE), ("last bit of a value", Layout(data=3))],
    ids=str,
)
def test_a_damaged_checkpoint_is_set_aside_and_the_one_before_is_used(two_checkpoints, kind, layout):
    job, original = two_checkpoints
    run, (file, damage) = copy_of(original, f"copy-{job.runs}"), DAMAGE[kind]
    damage(run.checkpoint(7) / file)
    damaged = contents(run.checkpoint(7))
    resumed = resume(job, run, after=6, layout=layout)

    (warning,) = resumed.logged("warning")
    assert "step-7" in warning and file in warning
    assert [contents(folder) for folder in run.output.glob("damaged/*")] == [damaged]
    job.assert_matches_pytorch(resumed)


@pytest.mark.parametrize("file", ["shard-00001.safetensors", "manifest.json"])
def test_a_checkpoint_that_cannot_be_read_is_not_taken_for_damaged(two_checkpoints, file):
    job, original = two_checkpoints
    run, reading = copy_of(original, f"copy-{job.runs}"), f"^read .*/step-7/{file}"
    failed = job.attempt(output=run.output.name, env=file_fault(reading, errno=errno.EIO)).failed("io", file)
    assert failed.status()["error"]["recoverable"]
    resumed = resume(job, run, after=7, env=file_fault(reading, errno=errno.EIO, once=1))
    assert resumed.logged("warning") == []
    assert not (run.output / "damaged").exists()


def test_a_stale_checkpoint_with_a_higher_number_is_neither_resumed_nor_kept_for_the_new_ones(
    two_checkpoints,
):
    job, original = two_checkpoints
    run = copy_of(original, f"copy-{job.runs}")
    shutil.copytree(run.checkpoint(6), run.checkpoint(900))
    resumed = resume(job, run, "checkpoint.every=1", "checkpoint.keep=2", "train.eval_every=0", after=7)
    assert "it holds step 6" in resumed.logged("warning")[0]
    assert resumed.checkpoints()[-2:] == [11, 12]
    assert (run.output / "damaged/step-900").exists()

    other = job.train("seed=5", "train.steps=20")
    shutil.copytree(other.checkpoint(20), run.checkpoint(20))
    job.attempt("train.steps=30", output=run.output.name).failed("config", "step-20", "seed")


def test_the_same_step_can_be_damaged_twice(experiment):
    job = experiment("llama")
    run = job.train("checkpoint.every=6")
    for _ in range(2):
        truncate(run.checkpoint(12) / "shard-00000.safetensors")
        run = resume(job, run, after=6)
    job.assert_matches_pytorch(run)


def test_eval_passes_over_a_damaged_checkpoint_and_moves_nothing(two_checkpoints):
    job, original = two_checkpoints
    run = copy_of(original, "evaluated")
    truncate(run.checkpoint(7) / "shard-00000.safetensors")
    before = contents(run.output)
    loss = job.evaluate(output="evaluated")["eval_loss"]
    assert loss == pytest.approx(cases.expected("llama")["eval_loss"][0], abs=FP32_TOLERANCE)
    assert contents(run.output) == before


def test_with_no_good_checkpoint_the_run_never_starts_over(two_checkpoints):
    job, original = two_checkpoints
    run = copy_of(original, "ruined")
    for step in run.checkpoints():
        truncate(run.checkpoint(step) / "shard-00001.safetensors")
    before = contents(run.output / "checkpoints"), run.metrics("step")
    for layout in (ONE_RANK, TWO_RANKS):
        job.attempt(output="ruined", layout=layout, env=QUICK_END).failed("io", "checkpoint")
        assert (contents(run.output / "checkpoints"), run.metrics("step")) == before


@pytest.mark.parametrize("layout", [ONE_RANK, TWO_RANKS], ids=str)
def test_a_data_error_saves_first_and_the_run_resumes_once_the_file_is_repaired(experiment, layout):
    job = experiment("llama")
    tokens, mask = job.files["train.h5"].values()
    broken = tokens.copy()
    broken[20, 4] = 67  # The last sample of step 3.
    job.write_samples(broken, mask)
    run = job.attempt(layout=layout, env=QUICK_END).failed("data", "step 3", "train.h5", "row 20")
    assert run.checkpoints() == [2]

    job.write_samples(tokens, mask)
    job.assert_matches_pytorch(resume(job, run, layout=layout))


def test_an_error_in_the_evaluation_data_saves_first(experiment):
    job = experiment("llama")
    tokens, mask = job.files["eval.h5"].values()
    job.write_samples(np.vstack([tokens[:-1], tokens[-1] + 67]), mask, file="eval.h5")
    assert job.attempt().failed("data", "eval.h5").status()["step"] == 0

    many = np.repeat(tokens[:1], 1400, axis=0)
    many[1] += 67  # Between the 512 samples that are checked before training.
    job.write_samples(many, file="eval.h5")
    run = job.attempt(layout=TWO_RANKS, env=QUICK_END).failed("data", "eval.h5")
    assert run.checkpoints() == [6]

    job.write_samples(tokens, mask, file="eval.h5")
    job.assert_matches_pytorch(resume(job, run, layout=TWO_RANKS))


def test_corrupt_data_on_rank_1_alone_ends_all_ranks_at_that_step(experiment):
    job = experiment("llama")
    job.corrupt_training_sample(21)

    with BackgroundJob(job, "train.batch_size=9", layout=Layout(data=3)) as background:
        run = background.end().failed("data", "rank 1", "train.h5")
    assert len(run["loss"]) == 2
    assert run.checkpoints() == [2]


@needs_emulator
@pytest.mark.parametrize(
    ("fault", "layout", "category", "words"),
    [
        ("illegal_address:launch={kernels_run}", ONE_RANK, "device", ["illegal"]),
        ("illegal_address:rank=1:launch={kernels_run}", TWO_RANKS, "device", ["rank 1", "illegal"]),
        ("nccl_error:rank=1:collective={collectives}", TWO_RANKS, "distributed", ["NCCL"]),
        ("nccl_error:collective={collectives}", TWO_RANKS, "distributed", ["NCCL"]),
        ("nccl_hang:rank=1:collective={collectives}", TWO_RANKS, "distributed", ["all_reduce"]),
    ],
    ids=str,
)
def test_a_gpu_fault_ends_the_job_cleanly_and_the_next_start_resumes(
    experiment, fault, layout, category, words
):
    job = experiment("llama")
    del job.config["data"]["eval"]
    job.config |= {"train": {"steps": 6, "batch_size": 2}, "checkpoint": {"every": 1}}
    gpus = {"layout": layout, "emulated": True}
    whole = job.train(**gpus, env={"LOCKSTEP_EMULATED_STATS": "counts"})
    counts = json.loads((job.folder / "counts.0.json").read_text())
    planted = fault.format(**{name: count * 3 // 4 for name, count in counts.items()})

    timeout = TIMEOUT if "hang" in fault else "faults.timeout=10m"
    with BackgroundJob(job, timeout, **gpus, env=QUICK_END | {"LOCKSTEP_EMULATED_FAULT": planted}) as broken:
        run = broken.end().failed(category, "step 5", *words)
    assert run.status()["state"] == "failed"
    assert run.status()["error"].items() >= {"category": category, "recoverable": True}.items()
    assert run.checkpoints()[-1] in (3, 4)
    assert_same_bits(resume(job, run, **gpus), whole)
