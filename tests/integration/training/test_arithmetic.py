"""Corners in which a trainer's sums go wrong without any error."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cases
from harness import (
    DROPOUT,
    FP32_TOLERANCE,
    ONE_RANK,
    Layout,
    assert_close,
    assert_same_weights,
)


def samples(count):
    return cases.tokens(cases.generator("arithmetic"), (count, cases.LENGTH + 1))


@pytest.mark.parametrize(
    "layout", [Layout(micro_batch=1), Layout(data=2, micro_batch=1), Layout(data=3), Layout(data=4)], ids=str
)
def test_parts_with_1_7_and_0_targets_give_the_whole_batch_gradient(experiment, layout):
    job = experiment("llama")
    mask = np.zeros((3, cases.LENGTH + 1), np.uint8)
    mask[0, 5] = mask[1, 3:10] = 1
    job.write_samples(samples(3), mask)
    job.config["train"] |= {"steps": 3, "batch_size": 3}

    run = job.train(layout=layout)
    assert run.skipped_steps() == []
    assert_close(run, job.train("train.micro_batch_size=3"))


def test_a_batch_with_no_target_leaves_no_trace(experiment):
    job = experiment("gpt2")
    job.use_constant_rate(5e-3)
    job.config["train"]["batch_size"] = 2
    tokens = samples(6)
    mask = np.ones_like(tokens)
    mask[2:4] = 0
    job.write_samples(tokens, mask)
    with_gap = job.train("train.steps=3", layout=Layout(data=2))
    job.write_samples(tokens[[0, 1, 4, 5]])
    without = job.train("train.steps=2", layout=Layout(data=2))

    assert with_gap.skipped_steps() == [2]
    assert with_gap["loss"] == [without["loss"][0], 0, without["loss"][1]]
    assert_same_weights(with_gap.weights(), without.weights())


@pytest.mark.parametrize("name", ["gpt2", "llama_tied"])
def test_the_gradient_norm_counts_replicated_and_tied_weights_once(experiment, name):
    run = experiment(name).train("train.steps=1", "optimizer.clip_norm=0.01", layout=Layout(tensor=2))
    assert run["grad_norm"] == pytest.approx(cases.expected(name)["grad_norm"][:1], abs=FP32_TOLERANCE)


def test_one_sample_on_two_replicas_gets_two_dropout_masks(experiment):
    job = experiment("gpt2")
    job.write_samples(samples(1).repeat(2, axis=0))
    overrides = ("train.steps=1", *DROPOUT["gpt2"])
    once = job.train(*overrides, "train.batch_size=1")
    twice = job.train(*overrides, "train.batch_size=2", layout=Layout(data=2))

    # With one mask for both, the mean over the two would be the loss of one.
    assert abs(twice["loss"][0] - once["loss"][0]) > FP32_TOLERANCE
    assert_close(job.train(*overrides, "train.batch_size=2", layout=Layout(data=2, tensor=2)), twice)


@pytest.mark.parametrize("tensor", [1, 2, 4])
def test_padding_the_vocabulary_does_not_show(experiment, tensor):
    job = experiment("gpt2_untied")
    config = job.model | {"vocab_size": 33}
    job.write_model(
        config, cases.initial_weights(config) | {"lm_head.weight": np.zeros((33, 32), np.float32)}
    )
    job.write_samples(samples(7) % 33)
    job.write_samples(samples(2) % 33, file="eval.h5")
    run = job.train("train.steps=1", layout=Layout(tensor=tensor))

    assert run["loss"] == pytest.approx([math.log(33)], abs=1e-5)
    assert run.weights()["lm_head.weight"].shape == (33, 32)
    assert run.weights()["transformer.wte.weight"].shape == (33, 32)


@pytest.mark.parametrize("layout", [ONE_RANK, Layout(tensor=2)], ids=str)
def test_weight_decay_shrinks_matrices_only(experiment, layout):
    job = experiment("gpt2_untied")
    # No gradient passes a zero head, and the head gets none from a zero input.
    for name in ("lm_head.weight", "transformer.ln_f.weight", "transformer.ln_f.bias"):
        job.weights[name][:] = 0
    job.write_model()
    job.use_constant_rate(0.1)
    run = job.train("train.steps=1", "optimizer.weight_decay=0.1", layout=layout)

    assert run["grad_norm"] == [0]
    for name, final in run.weights().items():
        if final.ndim == 1:
            assert_array_equal(final, job.weights[name], err_msg=name)
        else:
            assert_allclose(final, 0.99 * job.weights[name], rtol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    "layout",
    [ONE_RANK, Layout(data=2, micro_batch=2), Layout(data=3), Layout(data=4), Layout(data=2, tensor=2)],
    ids=str,
)
def test_evaluation_sees_each_of_five_samples_once(experiment, layout):
    result = experiment("llama").evaluate(layout=layout)
    assert result["eval_samples"] == 5
    assert result["eval_loss"] == pytest.approx(
        cases.expected("llama")["initial_eval_loss"], abs=FP32_TOLERANCE
    )


def test_an_epoch_ends_on_a_short_batch(experiment):
    job = experiment("llama")
    job.use_constant_rate(5e-3)
    job.write_samples(samples(9))
    job.write_samples(samples(9)[8:], file="eval.h5")
    job.config["train"] = {"batch_size": 8}
    run = job.train("train.epochs=1", layout=Layout(data=4))
    ninth_sample_after_one_step = job.train("train.steps=1")["eval_loss"]

    assert run.status()["step"] == 2
    assert run["loss"][1:] == pytest.approx(ninth_sample_after_one_step, abs=FP32_TOLERANCE)
