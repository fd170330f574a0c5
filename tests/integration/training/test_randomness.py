"""Initial weights, sample order and dropout depend on the seed and not on the layout."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cases
from harness import (
    DROPOUT,
    FP32_TOLERANCE,
    ONE_RANK,
    TWO_BY_TWO,
    Layout,
    assert_close,
    assert_same_weights,
)
from interruptions import QUICK_END

# Too small a rate to move a weight, so that a loss depends on the samples and masks alone.
FROZEN = 1e-20


def fresh_weights(job, *overrides, layout=ONE_RANK):
    """The only step has no target and is skipped, so its checkpoint has the initial model."""
    job.config["model"] = {key: value for key, value in job.model.items() if value is not None}
    tokens = job.files["train.h5"]["tokens"]
    mask = np.ones_like(tokens)
    mask[: cases.TRAIN["batch_size"]] = 0
    job.write_samples(tokens, mask)
    run = job.attempt("train.steps=1", *overrides, layout=layout, env=QUICK_END).failed("data", "no step had")
    job.command("export", run.output, run.output / "model").succeeded()
    return run.weights()


@pytest.mark.parametrize(("name", "deviation"), [("gpt2", 0.02), ("gpt2_untied", 0.05), ("llama_tied", 0.02)])
def test_fresh_weights_have_transformers_statistics(experiment, name, deviation):
    job = experiment(name)
    overrides = [] if deviation == 0.02 else [f"model.initializer_range={deviation}"]
    weights = fresh_weights(job, *overrides)
    assert {key: value.shape for key, value in weights.items()} == {
        key: value.shape for key, value in job.weights.items()
    }

    standardised = []
    for key, values in weights.items():
        if values.ndim == 1:
            assert set(values) == {0 if key.endswith(".bias") else 1}, key
            continue
        # GPT-2 shrinks the projections that add to the residual stream, of which a layer has two.
        shrink = math.sqrt(2 * job.model["n_layer"]) if "c_proj" in key else 1
        draws = values.ravel().astype(np.float64) * shrink / deviation
        assert draws.mean() == pytest.approx(0, abs=5 / math.sqrt(draws.size)), key
        assert draws.std() == pytest.approx(1, abs=5 / math.sqrt(2 * draws.size)), key
        standardised.append(draws)

    pooled = np.concatenate(standardised)
    assert np.mean(pooled**4) == pytest.approx(3, abs=5 * math.sqrt(96 / pooled.size)), "not a normal's tails"
    assert len(np.unique(pooled)) > 0.98 * pooled.size, "tensors or rows repeat each other's draws"


@pytest.mark.parametrize("name", ["gpt2", "llama_tied"])
def test_fresh_weights_are_the_same_on_any_layout(experiment, name):
    job = experiment(name)
    assert_same_weights(fresh_weights(job, layout=TWO_BY_TWO), fresh_weights(job))


def test_the_seed_changes_every_fresh_matrix(experiment):
    job = experiment("llama")
    one, other = fresh_weights(job, "seed=1"), fresh_weights(job, "seed=2")
    assert [key for key in one if one[key].ndim == 2 and np.array_equal(one[key], other[key])] == []


def test_shuffling_draws_each_sample_once_an_epoch(experiment):
    job = experiment("llama")
    job.use_constant_rate(FROZEN)
    job.write_samples(job.files["train.h5"]["tokens"])
    job.config["train"] = {"epochs": 2, "batch_size": 1}
    in_order = job.train()["loss"][:30]
    shuffled = job.train("data.shuffle=true", "seed=1")["loss"]
    reseeded = job.train("data.shuffle=true", "seed=2")["loss"]

    # A sample is known by its loss.
    orders = [in_order, shuffled[:30], shuffled[30:], reseeded[:30]]
    for order in orders:
        assert_allclose(sorted(order), sorted(in_order), rtol=1e-6)
    assert len({tuple(np.argsort(order)) for order in orders}) == len(orders)


@pytest.mark.parametrize("name", ["llama", "stream"])
def test_shuffling_is_the_same_on_any_layout(experiment, name):
    job = experiment(name)
    one_rank = job.train("data.shuffle=true")
    for layout in (Layout(data=3), TWO_BY_TWO):
        assert_close(job.train("data.shuffle=true", layout=layout), one_rank)


@pytest.mark.parametrize("name", DROPOUT)
def test_dropout_is_the_same_on_any_layout(experiment, name):
    job = experiment(name)
    one_rank = job.train(*DROPOUT[name])
    for layout in (Layout(data=3), TWO_BY_TWO):
        assert_close(job.train(*DROPOUT[name], layout=layout), one_rank)


@pytest.mark.parametrize(("name", "setting"), [(name, key) for name in DROPOUT for key in DROPOUT[name]])
def test_each_dropout_draws_anew_every_step_and_rests_in_evaluation(experiment, name, setting):
    job = experiment(name)
    job.use_constant_rate(FROZEN)
    job.write_samples(job.files["train.h5"]["tokens"][: cases.TRAIN["batch_size"]])
    run = job.train(setting, "train.steps=3")

    assert len(set(run["loss"])) == 3
    assert run["eval_loss"] == pytest.approx([cases.expected(name)["initial_eval_loss"]], abs=FP32_TOLERANCE)
