"""State in the host's memory changes no bit, and state in BF16 keeps what is smaller than its spacing."""

import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

import cases
from harness import FP32_TOLERANCE, ONE_RANK, Layout, assert_same_bits, needs_emulator
from interruptions import killed_after, resume
from tasks import Task


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("llama", Layout(offload="optimizer")),
        ("gpt2", Layout(offload="all", micro_batch=2, recompute="full")),
        ("llama_uneven", Layout(data=2, zero=3, offload="all", micro_batch=2)),
        ("gpt2_deep", Layout(data=2, pipeline=2, zero=1, offload="all", micro_batch=1)),
    ],
    ids=str,
)
def test_it_follows_pytorch_with_the_bits_of_a_run_without_it(experiment, name, layout):
    job = experiment(name)
    run = job.train(layout=layout)
    job.assert_matches_pytorch(run)
    assert_same_bits(run, job.train(layout=replace(layout, offload="none")))


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("convnet_ema", ["precision=bf16"]),
        ("bert_muon", ["faults.detect_anomaly=true"]),
        ("bert_lamb", ["profile.steps=2"]),
    ],
)
def test_statistics_averages_and_other_optimizers_resume_from_the_host(tmp_path, name, overrides):
    job, options = Task(name, tmp_path), {"layout": Layout(offload="all")}
    resumed = resume(job, killed_after(job, 5, *overrides, **options), *overrides, **options)
    assert_same_bits(resumed, job.train(*overrides))


def test_frozen_and_quantized_weights_stream_too(experiment):
    job, overrides = experiment("llama"), ("finetune={lora: {rank: 2}, quantize: q8_0}", "train.steps=3")
    assert_same_bits(job.train(*overrides, layout=Layout(offload="all")), job.train(*overrides))


@needs_emulator
@pytest.mark.parametrize(
    "layout",
    [Layout(offload="all", micro_batch=3), Layout(data=2, zero=3, offload="all", micro_batch=2)],
    ids=str,
)
def test_any_order_of_the_streams_gives_the_same_bits(experiment, layout):
    job = experiment("llama")
    del job.config["data"]["eval"], job.config["train"]["eval_every"]
    one, other = (
        job.train("train.steps=3", layout=layout, emulated=True, env={"LOCKSTEP_EMULATED_SEED": seed})
        for seed in "12"
    )
    assert_same_bits(one, other)
    assert_allclose(one["grad_norm"], cases.expected("llama")["grad_norm"][:3], rtol=0, atol=FP32_TOLERANCE)


def test_plan_moves_the_bytes_to_the_host(experiment):
    job = experiment("llama")
    job.invocation()  # writes experiment.yaml

    def plan(offload):
        options = ["device=cuda", f"parallel.offload={offload}", "--ranks=1", "--json"]
        return json.loads(job.command("plan", "experiment.yaml", "output=run", *options).succeeded().stdout)

    kept = plan("none")["memory_bytes"]
    for offload, parts in (("optimizer", ["optimizer"]), ("all", ["optimizer", "weights", "gradients"])):
        planned = plan(offload)
        assert planned["offloaded_bytes"] == sum(kept[part] for part in parts)
        assert not any(planned["memory_bytes"][part] for part in parts)
        assert planned["sent_bytes"]["host"] > planned["offloaded_bytes"]


def second_moments(run, step):
    stored = load_file(run.checkpoint(step) / "shard-00000.safetensors")
    return np.concatenate(
        [values.ravel() for name, values in sorted(stored.items()) if name.startswith("second_moment/")]
    )


def test_bf16_moments_take_steps_below_their_spacing(experiment):
    """With no learning, each step has the same gradient g, and so v = (1 - beta^steps) g². Rounded to the
    nearest, v would stop at about half of that, where a step adds less than half of BF16's spacing."""
    job, beta, steps = experiment("llama"), 0.999, 600
    job.write_samples(cases.tokens(np.random.RandomState(0), (1, 8)))
    job.config["train"] = {"batch_size": 1}
    job.config["data"].pop("eval", None)
    job.config["optimizer"] = {"lr": 1e-30, "betas": [0.9, beta]}
    job.config.pop("schedule")
    squares = second_moments(job.train("train.steps=1"), 1) / (1 - beta)
    moments = second_moments(job.train(f"train.steps={steps}", "optimizer.state_precision=bf16"), steps)
    assert not (moments.view(np.uint32) & 0xFFFF).any()
    assert np.mean(moments[squares > 1e-20] / squares[squares > 1e-20]) == pytest.approx(
        1 - beta**steps, rel=0.005
    )


@pytest.mark.parametrize("layout", [ONE_RANK, Layout(data=2, tensor=2, zero=1, offload="optimizer")], ids=str)
def test_bf16_moments_stay_near_fp32_and_resume_to_the_same_bits(experiment, layout):
    job, narrow = experiment("gpt2"), "optimizer.state_precision=bf16"
    run = job.train(narrow, layout=layout)
    assert_allclose(run["loss"], cases.expected("gpt2")["loss"], rtol=2**-8)
    assert_same_bits(resume(job, killed_after(job, 5, narrow, layout=layout), narrow, layout=layout), run)
