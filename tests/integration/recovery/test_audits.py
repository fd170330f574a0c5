"""`faults.audit_every` finds one flipped bit, and nothing in a healthy run."""

import socket

import pytest

from harness import BIN, Layout, assert_same_bits, needs_emulator
from interruptions import with_randomness
from modern import job_for
from tasks import Task

AUDIT = "faults.audit_every=2"


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("gpt2", Layout(data=2, tensor=2, sequence=True, zero=1, micro_batch=2)),
        ("llama_uneven", Layout(data=2, pipeline=2, zero=3, recompute="full")),
        ("llama_q8_lora", Layout(data=2, zero=2, offload="all")),
        ("deepseek_v3", Layout(data=2, expert=2)),
        ("resnet_basic", Layout(data=2)),
    ],
    ids=str,
)
def test_an_audit_changes_no_bit(experiment, tmp_path, name, layout):
    if name == "resnet_basic":
        job = Task(name, tmp_path)
    else:
        job = job_for(experiment, name) if layout.expert > 1 else with_randomness(experiment(name))
    job.config["train"]["steps"] = 5
    job.config["precision"] = "bf16"
    assert_same_bits(job.train(AUDIT, layout=layout), job.train(layout=layout))


@needs_emulator
def test_on_emulated_gpus(experiment):
    experiment("llama").assert_starts_like_pytorch(AUDIT, layout=Layout(data=2), emulated=True)


@pytest.mark.parametrize(
    ("victim", "call", "words"),
    [
        ("output", 5, ["gave other bits when the step was run again", "own_faulty"]),
        ("weight", 3, ["has other bits in the weights", "and most others"]),
    ],
)
def test_a_flipped_bit_is_caught_and_named_before_it_is_saved(experiment, victim, call, words):
    job = experiment("gpt2")
    job.write_data(
        "table.h5",
        {
            "inputs": job.files["train.h5"]["tokens"] / 50,
            "labels": job.files["train.h5"]["tokens"][:, :1] / 50,
        },
    )
    job.config = {
        "device": "cpu",
        "model": {"model_type": "own_mlp", "hidden": 8, "mistake": victim, "faulty_call": call},
        "data": {"train": "table.h5"},
        "train": {"steps": 9, "batch_size": 6},
        "checkpoint": {"every": 2},
        "optimizer": {"lr": 0.01},
        "faults": {"audit_every": 4},
    }
    line, output, env = job.invocation(layout=Layout(data=3))
    run = job.execute(
        [BIN / "lockstep_extended" if word == BIN / "lockstep" else word for word in line], output, env
    )
    run.failed("device", f"rank 1 on {socket.gethostname()}", *words)
    assert run.status()["error"]["rank"] == 1
    assert run.checkpoints() == [2]
