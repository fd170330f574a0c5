"""What a run tells while it goes: its metrics, and their copy for TensorBoard."""

import math
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cases
from harness import ONE_RANK, Layout, measures_memory, needs_emulator

WIDTH, INNER, LAYERS, VOCABULARY = 32, 48, 2, 128
SMALL_LLAMA = {
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 4,
}
TAGS = {
    "train/loss": "loss",
    "train/grad_norm": "grad_norm",
    "train/lr": "lr",
    "train/skipped_steps": "skipped_steps",
    "eval/loss": "eval_loss",
    "eval/accuracy": "eval_accuracy",
    "perf/tokens_per_s": "tokens_per_s",
    "perf/mfu": "mfu",
    "perf/memory_bytes": "memory_bytes",
    "perf/data_wait_s": "data_wait_s",
}


def board_of(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(run.output / "tensorboard"), size_guidance={"scalars": 0}).Reload()


def assert_board_tells_the_metrics(board, run):
    for tag, key in TAGS.items():
        events, lines = board.Scalars(tag), run.metrics(key)
        assert [event.step for event in events] == [line["step"] for line in lines], tag
        expected = np.float32([math.nan if line[key] is None else line[key] for line in lines])
        assert_array_equal([event.value for event in events], expected, err_msg=tag)
    assert [event.wall_time for event in board.Scalars("train/loss")] == run["time"]


def test_tensorboard_reads_the_curves_of_the_metrics(experiment):
    run = experiment("gpt2").train(layout=Layout(data=2))
    assert_board_tells_the_metrics(board_of(run), run)


def test_steps_that_run_again_appear_once_to_a_new_reader_and_to_a_running_one(experiment):
    job = experiment("gpt2")
    first = job.train("checkpoint.every=4", "train.steps=10", output="run")
    running = board_of(first)
    for step in (8, 10):
        first.checkpoint(step).rename(job.folder / f"lost-{step}")
    run = job.train("checkpoint.every=4", "optimizer.lr=1e-3", output="run")
    assert [line["step"] for line in run.metrics("resumed")] == [5]
    assert sum(file.stat().st_size > 0 for file in (run.output / "tensorboard").iterdir()) == 1
    assert_board_tells_the_metrics(board_of(run), run)
    assert_board_tells_the_metrics(running.Reload(), run)


def test_other_event_files_stay(experiment):
    job = experiment("gpt2")
    theirs = job.folder / "run/tensorboard/events.out.tfevents.1.laptop"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("theirs")
    job.train("train.steps=1", output="run")
    assert theirs.read_text() == "theirs"


def test_skipped_steps_are_counted_through_a_resume(experiment):
    job = experiment("gpt2")
    tokens = job.files["train.h5"]["tokens"][:8]
    mask = np.ones(tokens.shape, np.uint8)
    mask[2:4] = 0
    job.write_samples(tokens, mask)
    job.train("train.batch_size=2", "train.steps=3", output="run")
    run = job.train("train.batch_size=2", "train.steps=7", output="run")
    assert run["skipped_steps"] == [0, 1, 1, 1, 1, 2, 2]


@pytest.mark.parametrize(
    "layout",
    [ONE_RANK, Layout(data=2, micro_batch=3, zero=3), Layout(tensor=2, pipeline=2, recompute="full")],
    ids=str,
)
def test_flops_are_those_that_the_model_needs_on_any_layout(experiment, layout):
    job = experiment("llama")
    job.config["model"] = SMALL_LLAMA
    run = job.train("train.steps=2", layout=layout)

    length = cases.LENGTH
    weights = LAYERS * (4 * WIDTH * WIDTH + 3 * WIDTH * INNER) + WIDTH * VOCABULARY
    scores = LAYERS * length * length / 2
    forward = 2 * weights * length + 4 * WIDTH * scores
    assert_allclose(np.multiply(run["flops_per_s"], run["step_s"]), 3 * forward * cases.TRAIN["batch_size"])
    assert all(0 < share < 1 for share in run["mfu"])


@measures_memory
def test_memory_and_times_are_in_their_ranges(experiment):
    job = experiment("llama")
    job.config["model"] = SMALL_LLAMA | {"hidden_size": 512, "intermediate_size": 2048}
    start = time.time()
    run = job.train("train.steps=3", "data.eval=null")
    held = 16 * sum(tensor.size for tensor in run.weights().values())  # weights, gradients and two moments
    assert held < run["memory_bytes"][-1] < 2 * held
    assert all(0 <= line["data_wait_s"] <= line["step_s"] for line in run.metrics("loss"))
    assert sorted(times := [start, *run["time"], time.time()]) == times


@needs_emulator
def test_a_gpu_of_unknown_speed_has_no_utilisation(experiment):
    run = experiment("gpt2").train("train.steps=3", emulated=True)
    assert run["mfu"] == []
    assert len(run["flops_per_s"]) == 3
    assert 0 < min(run["memory_bytes"]) < 2**30
