"""`precision: fp8` rounds the layers' operands, and nothing else that BF16 does not."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cases
from harness import Layout, assert_same_bits, needs_emulator
from interruptions import killed_after, resume

FP8 = ("precision=fp8", "train.steps=3")
# One element in 16 rounds the other way after a change in the last place of BF16.
BETWEEN_ROUNDINGS = {"loss": 2**-7, "grad_norm": 2**-4}


def assert_alike(run, other):
    for key, tolerance in BETWEEN_ROUNDINGS.items():
        assert_allclose(run[key], other[key], rtol=tolerance, err_msg=key)


def with_fp8_layers(model):
    import torch

    def rounded(x, dtype):
        scale = 2 ** torch.log2(x.abs().max() / torch.finfo(dtype).max).ceil()
        return (x / scale).to(dtype).double() * scale

    for layer in model.model.layers.modules():
        if isinstance(layer, torch.nn.Linear):

            def forward(x, layer=layer):
                x, weight = (
                    y + (rounded(y.bfloat16(), torch.float8_e4m3fn) - y).detach() for y in (x, layer.weight)
                )
                result = x @ weight.T
                result.register_hook(lambda gradient: rounded(gradient.bfloat16(), torch.float8_e5m2))
                return result

            layer.forward = forward
    return model


def test_its_gradients_stray_as_far_as_pytorchs_in_fp8_and_in_a_like_direction(experiment):
    """No closer match exists: a few operands that round the other way change all later roundings."""
    import torch

    import row_by_row

    job = experiment("llama")
    job.use_constant_rate(1)
    job.config["optimizer"] = {
        "type": "sgd",
        "lr": cases.OPTIMIZER["lr"] / 3,
        "clip_norm": cases.OPTIMIZER["clip_norm"],
    }

    def after_a_step(model):
        row_by_row.train(model, "masked", lambda named: torch.optim.SGD(named.values()), steps=1)
        return np.concatenate([model.state_dict()[name].numpy().ravel() for name in job.weights])

    exact = after_a_step(row_by_row.load(job.folder / "model"))
    theirs = after_a_step(with_fp8_layers(row_by_row.load(job.folder / "model"))) - exact
    trained = job.train("precision=fp8", "train.steps=1").weights()
    ours = np.concatenate([trained[name].ravel() for name in job.weights]) - exact
    assert np.linalg.norm(ours) == pytest.approx(np.linalg.norm(theirs), rel=0.25)
    assert np.corrcoef(ours, theirs)[0, 1] > 0.5


@pytest.mark.parametrize(
    ("name", "layout", "more"),
    [
        ("llama", Layout(data=2, pipeline=2, zero=3, recompute="selective", offload="all"), []),
        ("gpt2", Layout(tensor=2, sequence=True, recompute="full", micro_batch=4), ["parallel.slices=2"]),
        ("llama_q8_lora", Layout(data=2, zero=1), []),
    ],
    ids=str,
)
def test_a_layout_changes_only_the_rounding(experiment, name, layout, more):
    job = experiment(name)
    assert_alike(job.train(*FP8, *more, layout=layout), job.train(*FP8))


@needs_emulator
def test_it_runs_on_emulated_gpus(experiment):
    for job in map(experiment, ("llama_uneven", "gpt2")):
        assert_alike(job.train(*FP8, emulated=True), job.train(*FP8))


def test_a_run_keeps_it_and_resumes_to_the_same_bits(experiment):
    job = experiment("llama")
    assert_same_bits(resume(job, killed_after(job, 1, *FP8), "train.steps=3"), job.train(*FP8))


def test_the_gates_are_part_of_the_casts_and_the_head_stays_in_bf16(experiment):
    job = experiment("llama")
    ops = job.attempt(*FP8, "--ops", "--ranks=1", verb="plan").succeeded().stdout
    assert "fp8_matmul" in ops
    assert " matmul" in ops
    assert "swiglu" not in ops
    assert json.loads(job.attempt(*FP8, "--json", "--ranks=1", verb="plan").stdout)["precision"] == "fp8"
    job.attempt(*FP8, "device=cuda", "--hardware=a100", "--ranks=1", verb="plan").failed(
        "config", "sm_89", "sm_80"
    )
