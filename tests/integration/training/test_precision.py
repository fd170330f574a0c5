"""BF16 and FP16 with FP32 master weights, and what happens to values that are not finite."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cases
from harness import (
    ONE_RANK,
    TWO_BY_TWO,
    UNIT_ROUNDOFF,
    Layout,
    assert_same_weights,
    assert_within_rounding,
    needs_emulator,
)
from tasks import Task

INITIAL_LOSS_SCALE = 65536


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("layout", [ONE_RANK, TWO_BY_TWO], ids=str)
@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_mixed_precision_follows_pytorch(experiment, name, layout, precision):
    run = experiment(name).train(f"precision={precision}", layout=layout)
    expected = cases.expected(name)

    assert run.skipped_steps() == []
    assert_within_rounding(run, expected, precision)
    drift = np.abs(np.divide(run["loss"], expected["loss"]) - 1).max()
    assert drift > UNIT_ROUNDOFF[precision] / 100, "this close, the run cannot have been rounded to 16 bits"


def test_master_weights_keep_updates_that_bf16_would_lose(experiment):
    job = experiment("llama")
    job.use_constant_rate(1e-5)
    run = job.train("precision=bf16", "train.steps=1")

    # Adam's first step has the length of the learning rate. Near 1, BF16 values are 4e-3 apart or more.
    change = run.weights()["model.norm.weight"] - job.weights["model.norm.weight"]
    assert np.median(np.abs(change)) == pytest.approx(1e-5, rel=0.05)


@pytest.mark.parametrize("layout", [ONE_RANK, Layout(data=2, tensor=2)], ids=str)
def test_fp16_recovers_from_overflow(experiment, layout):
    job = experiment("llama")
    # Normalising such small embeddings magnifies their gradients to 16, and FP16 ends at 65504.
    job.weights["model.embed_tokens.weight"] *= 0.05
    job.write_model()
    job.write_samples(cases.tokens(cases.generator("overflow"), (2, 4)))
    del job.config["data"]["eval"], job.config["train"]["eval_every"]
    job.config["train"]["batch_size"] = 2
    job.use_constant_rate(1e-4)

    run = job.train("precision=fp16", "faults.max_skipped=12", layout=layout)
    skipped = run.skipped_steps()
    assert skipped[:2] == [1, 2]
    assert skipped[-1] < 9
    assert run["loss_scale"][-1] == INITIAL_LOSS_SCALE / 2 ** len(skipped)

    # Every step has the same batch, so the steps that counted are those of a run that skipped none.
    counted = [line["loss"] for line in run.metrics("loss") if line["step"] not in skipped]
    exact = job.train(f"train.steps={len(counted)}")
    assert_allclose(counted, exact["loss"], rtol=3 * UNIT_ROUNDOFF["fp16"])


@pytest.fixture
def exploding(experiment):
    """Finite weights whose logits are not."""
    job = experiment("llama")
    job.weights["model.norm.weight"] *= 1e30
    job.weights["lm_head.weight"] *= 1e30
    job.write_model()
    del job.config["data"]["eval"], job.config["train"]["eval_every"]
    return job


def test_a_step_that_is_not_finite_is_skipped_and_logged_as_null(exploding):
    run = exploding.attempt("train.steps=2", "faults.max_skipped=5").failed("numerical", "no model")
    exploding.command("export", run.output, run.output / "model").succeeded()
    assert run.skipped_steps() == [1, 2]
    assert run["loss"] == [None, None]
    assert_same_weights(run.weights(), exploding.weights)


@pytest.mark.parametrize("policy", ["faults.on_nonfinite=stop", "faults.max_skipped=3"])
def test_steps_that_are_not_finite_end_the_run_when_asked(exploding, policy):
    run = exploding.attempt(policy, layout=Layout(data=2)).failed("numerical", "step")
    assert run.status()["error"]["category"] == "numerical"


def precision_of(run):
    return run.stdout.split("\n")[0].rsplit(", ", 1)[1]


@needs_emulator
def test_auto_is_bf16_on_gpus_and_a_run_keeps_what_it_began_with(experiment, tmp_path):
    job = experiment("llama")
    job.config["precision"] = "auto"
    on_gpu, on_cpu = job.train("train.steps=1", emulated=True), job.train("train.steps=1")
    assert (precision_of(on_gpu), precision_of(on_cpu)) == ("bf16", "fp32")
    assert "Slow:" not in on_gpu.stdout + on_cpu.stdout
    assert "precision: bf16" in (on_gpu.output / "config.yaml").read_text()

    assert precision_of(job.train("train.steps=2", output=on_gpu.output.name)) == "bf16"
    moved = job.train("train.steps=2", output=on_cpu.output.name, emulated=True)
    assert precision_of(moved) == "fp32"
    assert "Slow:  fp32 uses no tensor cores" in moved.stdout

    of_that_run = (f"output={moved.output.name}", "device=cuda")
    assert precision_of(job.command("plan", "experiment.yaml", *of_that_run, "--ranks", "1")) == "fp32"
    shutil.rmtree(moved.output / "checkpoints")
    evaluation = job.evaluate(output=moved.output.name, emulated=True)
    assert evaluation["eval_loss"] == pytest.approx(moved["eval_loss"][-1], abs=1e-5)

    table = Task("mlp_classifier", tmp_path).train("precision=auto", "train.steps=1", emulated=True)
    assert precision_of(table) == "fp32"
    assert "Slow:" not in table.stdout
