"""Mistral, Qwen2 and Qwen3 follow transformers, and evaluation's figures follow PyTorch."""

import json
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cases
from harness import FP32_TOLERANCE, ONE_RANK, Layout, needs_emulator
from variants import FAMILIES

SHARDED = [
    ("mistral", Layout(tensor=2, micro_batch=3)),
    ("qwen2", Layout(tensor=2, sequence=True)),
    ("qwen2_windows", Layout(tensor=2, pipeline=2, recompute="selective")),
    ("qwen3", Layout(tensor=4)),  # Two ranks to a key/value head.
    ("qwen3_windows", Layout(data=2, tensor=2, zero=3, sequence=True, recompute="full")),
]


@pytest.mark.parametrize(("name", "layout"), [(name, ONE_RANK) for name in FAMILIES] + SHARDED, ids=str)
def test_every_family_matches_transformers(experiment, name, layout):
    job, expected = experiment(name), cases.expected(name)
    run = job.train(layout=layout)
    job.assert_matches_pytorch(run)
    assert min(expected["eval_accuracy"]) > 0
    assert_allclose(run["eval_accuracy"], expected["eval_accuracy"], rtol=0, atol=1e-8)
    assert_allclose(run["eval_perplexity"], np.exp(expected["eval_loss"]), rtol=FP32_TOLERANCE)


@needs_emulator
@pytest.mark.parametrize(
    ("name", "layout"), [("mistral", ONE_RANK), ("qwen3_windows", Layout(tensor=2))], ids=str
)
def test_windows_and_head_norms_run_on_emulated_gpus(experiment, name, layout):
    experiment(name).assert_starts_like_pytorch(layout=layout, emulated=True)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mistral", {}),
        ("qwen2_windows", {"layout": Layout(tensor=2, micro_batch=2)}),
        pytest.param("qwen3_windows", {"layout": Layout(tensor=2), "emulated": True}, marks=needs_emulator),
    ],
)
def test_eval_gives_pytorchs_figures_for_an_export(experiment, name, options):
    job, expected = experiment(name), cases.expected(name)
    result = job.evaluate(f"model.from={job.train().output / 'model'}", **options)
    assert result == {
        "eval_loss": pytest.approx(expected["eval_loss"][-1], abs=FP32_TOLERANCE),
        "eval_perplexity": pytest.approx(math.exp(expected["eval_loss"][-1]), rel=FP32_TOLERANCE),
        "eval_accuracy": pytest.approx(expected["eval_accuracy"][-1], abs=1e-8),
        "eval_samples": expected["eval_samples"],
    }


@pytest.mark.parametrize(("in_folder", "overrides"), [(None, []), (5, ["model.sliding_window=null"])])
def test_mistral_with_a_null_window_is_llama_and_is_exported_so(experiment, in_folder, overrides):
    job = experiment("llama")
    job.write_model(job.model | {"model_type": "mistral", "architectures": None, "sliding_window": in_folder})
    run = job.train(*overrides)
    job.assert_matches_pytorch(run)
    config = json.loads((run.output / "model/config.json").read_text())
    assert (config["architectures"], config["sliding_window"]) == (["MistralForCausalLM"], None)


def test_a_null_window_is_none_and_an_absent_one_is_4096(experiment):
    job = experiment("mistral")
    tokens = cases.tokens(cases.generator("long"), (1, 4400))
    job.write_samples(tokens, (np.arange(4400) > 4380).astype(np.uint8)[None], file="eval.h5")
    model = job.model | {"max_position_embeddings": 8192, "num_hidden_layers": 1}
    del model["sliding_window"]

    def loss(**window):
        job.write_model(model | window, cases.initial_weights(model))
        return job.evaluate("train.batch_size=1")["eval_loss"]

    absent, null = loss(), loss(sliding_window=None)
    assert absent == loss(sliding_window=4096)
    assert null == pytest.approx(loss(sliding_window=8192), abs=1e-6)
    assert abs(absent - null) > FP32_TOLERANCE
