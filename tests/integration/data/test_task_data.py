"""What becomes of images, labels and texts on their way to a model."""

import numpy as np
import pytest

import cases
from harness import FP32_TOLERANCE, assert_close, assert_same_weights
from task_data import CLASSES, MASK, ROWS, SPECIAL_TOKENS
from tasks import THREE_RANKS, Task


def first_loss(job, *overrides):
    return job.train("train.steps=1", *overrides)["loss"][0]


def about(value):
    return pytest.approx(value, abs=FP32_TOLERANCE)


def test_crops_flips_and_dropout_are_the_same_on_any_layout(tmp_path):
    job = Task("convnet", tmp_path)
    settings = ("data.pad=2", "data.flip=true", "model.dropout=0.2")
    for setting in settings:
        assert first_loss(job, setting) != about(job.expected["loss"][0]), setting
    assert_close(job.train(*settings, layout=THREE_RANKS), job.train(*settings))


def test_evaluation_takes_the_centre_and_neither_flips_nor_drops(tmp_path):
    job = Task("convnet", tmp_path)
    frame = [(0, 0), (2, 2), (1, 1), (0, 0)]
    job.rewrite_data(lambda file: {"inputs": np.pad(file["inputs"], frame, constant_values=255)})
    result = job.evaluate("data.crop=[10, 9]", "data.pad=1", "data.flip=true", "model.dropout=0.5")
    assert result["eval_loss"] == about(job.expected["initial_eval_loss"])


def test_a_flip_swaps_left_and_right(tmp_path):
    job = Task("convnet", tmp_path)
    job.rewrite_data(lambda file: {"inputs": np.maximum(file["inputs"], file["inputs"][:, :, ::-1])})
    assert first_loss(job, "data.flip=true") == first_loss(job)


@pytest.fixture
def unmasked(tmp_path):
    """A masked language model whose data has no labels, so that Lockstep does the masking."""
    job = Task("bert_masked_lm", tmp_path)
    job.rewrite_data(
        lambda file: {"tokens": np.where(file["labels"] < 0, file["tokens"], file["labels"]), "labels": None}
    )
    job.config["data"] |= {
        "targets": None,
        "mask_token": MASK,
        "special_tokens": list(range(len(SPECIAL_TOKENS))),
    }
    return job


def test_masking_and_dropout_are_the_same_on_any_layout(unmasked):
    job = unmasked
    dropout = ("model.hidden_dropout_prob=0.1", "model.attention_probs_dropout_prob=0.2")
    run = job.train(*dropout)
    assert_close(job.train(*dropout, layout=THREE_RANKS), run)

    plain = first_loss(job)
    assert plain != about(run["loss"][0])
    assert plain != about(first_loss(job, "data.mask_probability=0.5"))


def test_each_epoch_masks_other_tokens_and_each_evaluation_the_same(unmasked):
    job = unmasked
    job.config["train"] = {"steps": 2, "batch_size": ROWS["train"], "eval_every": 1}
    job.use_constant_rate(1e-12)
    run = job.train()
    assert run["loss"][0] != about(run["loss"][1])
    assert run["eval_loss"][0] == about(run["eval_loss"][1])


def test_a_skipped_step_leaves_statistics_and_the_average_alone(tmp_path):
    job, batch = Task("convnet_ema", tmp_path), cases.TRAIN["batch_size"]
    job.use_constant_rate(0.02)
    sound = job.files["train.h5"]
    job.write_data("train.h5", {name: np.delete(sound[name], np.s_[batch : 2 * batch], 0) for name in sound})
    without = job.train("train.steps=2")
    sound["inputs"][batch] = 3e38  # The first convolution overflows.
    job.write_data("train.h5", sound)
    run = job.train("train.steps=3")

    assert run.skipped_steps() == [2]
    assert_same_weights(run.weights(), without.weights())


def as_matlab_writes(file):
    """Its H x W x C x N has the axes reversed in the file, and its classes are doubles that count from 1."""
    return {"inputs": file["inputs"].transpose(0, 3, 2, 1), "labels": file["labels"][None] + 1.0}


def test_matlab_images_and_labels_train_the_same_model(tmp_path):
    job = Task("convnet", tmp_path)
    job.rewrite_data(as_matlab_writes)
    job.assert_matches_pytorch(job.train("data.axes=ncwh", "data.label_offset=1"))


def test_labels_that_count_from_1_are_refused_with_the_row_and_the_option(tmp_path):
    job = Task("convnet", tmp_path)
    job.rewrite_data(lambda file: {"labels": np.where(np.arange(len(file["labels"])) == 4, CLASSES, 1)})
    job.attempt().failed("data", f"label {CLASSES}", "/labels", " 4", "data.label_offset")


def test_differing_sample_counts_are_refused(tmp_path):
    job = Task("convnet", tmp_path)
    job.write_data("train.h5", job.files["train.h5"] | {"labels": np.zeros((1, 29))})
    job.attempt().failed("data", "train.h5", "29", "30")


@pytest.mark.parametrize(
    "store",
    [np.float32, lambda labels: np.float64(labels[:, None]), lambda labels: np.eye(CLASSES)[labels]],
    ids=["floats", "a column", "one-hot"],
)
def test_every_form_of_labels_gives_the_same_loss(tmp_path, store):
    job = Task("mlp_classifier", tmp_path)
    job.rewrite_data(lambda file: {"labels": store(file["labels"])})
    assert job.evaluate()["eval_loss"] == about(job.expected["initial_eval_loss"])


def test_multi_hot_labels_are_not_reduced_to_one_class(tmp_path):
    Task("mlp_ema", tmp_path).attempt("data.targets=flags").failed("data", "/flags", "multi_label")
