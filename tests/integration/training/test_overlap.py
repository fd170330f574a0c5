"""Slices of a pass hide a tensor group's collectives, and change nothing but rounding."""

import json

import pytest

from harness import DROPOUT, ROOT, Layout, assert_close, needs_emulator

SLICES = "parallel.slices=4"


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("gpt2", Layout(tensor=2, micro_batch=4)),
        ("llama_uneven", Layout(data=2, tensor=2, sequence=True, zero=3, recompute="full")),
        ("lora_uneven", Layout(tensor=2, sequence=True, pipeline=2, recompute="selective", offload="all")),
    ],
    ids=str,
)
def test_it_follows_pytorch(experiment, name, layout):
    job = experiment(name)
    job.assert_matches_pytorch(job.train(SLICES, layout=layout))

    def collectives(*overrides):
        plan = job.attempt(*layout.overrides, *overrides, f"--ranks={layout.ranks}", verb="plan").stdout
        return int(plan.split("collectives")[1].split()[0])

    assert collectives(SLICES) > 1.3 * collectives()


@pytest.mark.parametrize("sequence", [False, True])
def test_dropout_keeps_its_masks(experiment, sequence):
    job, overrides = experiment("gpt2_uneven"), ("train.steps=3", *DROPOUT["gpt2"])
    layout = Layout(tensor=2, sequence=sequence)
    assert_close(job.train(*overrides, SLICES, layout=layout), job.train(*overrides))


@needs_emulator
def test_it_runs_on_emulated_gpus(experiment):
    layout = Layout(tensor=2, sequence=True)
    experiment("llama_uneven").assert_starts_like_pytorch(SLICES, layout=layout, emulated=True)


def test_the_8b_waits_for_under_a_tenth_of_its_step_at_tensor_8(experiment):
    options = ("--ranks=8", "--no-data", "--json", "parallel.tensor=8")
    plan = experiment("llama").command("plan", ROOT / "examples/llama-8b.yaml", *options).succeeded()
    estimate = json.loads(plan.stdout)["estimate"]
    assert estimate["kernel_s"] > 0.9 * estimate["step_s"]
