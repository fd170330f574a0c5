"""A model gets the head and the loss that its config and its labels call for."""

import json
import shutil

import h5py
import numpy as np
import pytest

from harness import FP32_TOLERANCE
from task_cases import CLASSIFIER, labels
from tasks import Task


def name_classes(job, names):
    """As `prepare` records them."""
    for file in job.files:
        with h5py.File(job.folder / file, "r+") as opened:
            opened["labels"].attrs.update(lockstep_format=1, classes=names)


def exported(run):
    return json.loads((run.output / "model/config.json").read_text())


@pytest.fixture
def labelled(tmp_path):
    """A masked language model's folder, and texts of three classes."""
    job = Task("bert_classifier", tmp_path)
    base = Task("bert_masked_lm", tmp_path)
    job.write_model(base.model, base.weights)
    job.rewrite_data(lambda file: {})
    job.config["train"]["steps"] = 1
    return job


def test_num_labels_makes_a_classifier_of_a_masked_language_model(labelled):
    run = labelled.train("model.num_labels=3")
    assert exported(run)["architectures"] == ["BertForSequenceClassification"]
    # Weights of deviation 0.02 leave the logits near 0.
    assert run["loss"][0] == pytest.approx(np.log(3), abs=0.1)


def test_named_classes_make_one_too_and_the_run_keeps_it(labelled):
    job = labelled
    name_classes(job, ["neg", "neu", "pos"])
    job.use_constant_rate(1e-3)
    job.train(output="run")
    run = job.train("train.steps=2", output="run")
    assert exported(run)["id2label"] == {"0": "neg", "1": "neu", "2": "pos"}
    (job.folder / "train.h5").unlink()
    assert job.evaluate(output="run")["eval_loss"] == pytest.approx(run["eval_loss"][-1], abs=FP32_TOLERANCE)
    job.attempt("data.train=eval.h5", "model.num_labels=2", "--ranks=1", verb="plan").failed(
        "config", "eval.h5 has 3 classes"
    )


@pytest.mark.parametrize(
    ("names", "overrides", "expected"),
    [
        (["cat", "dog"], [], {"0": "cat", "1": "dog"}),
        (None, [], None),
        (None, ["model.id2label={0: ant, 1: bee}"], {"0": "ant", "1": "bee"}),
    ],
    ids=["named by the data", "only numbered", "named by the config"],
)
def test_a_large_head_gives_way_to_the_data_s_classes(tmp_path, names, overrides, expected):
    job = Task("resnet_basic", tmp_path)
    job.rewrite_data(lambda file: {"labels": file["labels"] % 2})
    if names:
        name_classes(job, names)
    run = job.train("train.steps=1", *overrides)
    assert len(run.weights()["classifier.1.bias"]) == 2
    assert exported(run).get("id2label") == expected


def test_classes_that_a_head_knows_keep_their_outputs(tmp_path):
    job = Task("bert_classifier", tmp_path)
    job.rewrite_data(lambda file: {"labels": (file["labels"] + 1) % 3})
    name_classes(job, ["new", "class 0", "class 1"])
    job.config["schedule"]["decay_steps"] = job.config["train"]["steps"]
    job.train("train.steps=" + str(job.config["train"]["eval_every"]), output="run")
    run = job.train(output="run")
    job.assert_matches_pytorch(run)
    assert exported(run)["id2label"] == {"0": "class 0", "1": "class 1", "2": "new"}


@pytest.fixture
def reranker(tmp_path):
    """One output and no `problem_type`, as sentence-transformers saves it."""
    job = Task("bert_lamb", tmp_path)
    job.write_model(CLASSIFIER | labels(1))
    job.config["train"] = {"steps": 1, "batch_size": len(job.files["eval.h5"]["labels"])}
    job.config["data"]["train"] = "eval.h5"
    return job


def test_one_output_gets_binary_cross_entropy_on_labels_0_and_1_and_else_regresses(reranker):
    job = reranker
    logits, scores = job.predict()["predictions"][:, 0], job.files["eval.h5"]["labels"]
    assert job.evaluate()["eval_loss"] == pytest.approx(np.mean((logits - scores) ** 2), abs=FP32_TOLERANCE)

    job.rewrite_data(lambda file: {"labels": (file["labels"] > 0).astype(np.float32)})
    expected = np.mean(np.logaddexp(0, logits) - logits * (scores > 0))
    run = job.train()
    assert run["loss"][0] == pytest.approx(expected, abs=FP32_TOLERANCE)
    assert exported(run)["problem_type"] == "multi_label_classification"  # transformers' name for that loss


def test_a_run_keeps_the_loss_that_it_began_with(reranker):
    job = reranker
    job.rewrite_data(lambda file: {"labels": (file["labels"] > 0).astype(np.float32)})
    job.use_constant_rate(1e-12)
    job.train("model.task=regression", output="run")
    assert exported(job.train("train.steps=2", output="run"))["problem_type"] == "regression"


def test_one_output_remembers_which_of_two_classes_it_stands_for(reranker):
    job = reranker
    job.rewrite_data(lambda file: {"labels": (file["labels"] > 0).astype(np.int64)})
    name_classes(job, ["no", "yes"])
    run = job.train(output="run")
    assert exported(run)["id2label"] == {"0": "yes"}
    job.rewrite_data(lambda file: {"labels": (file["labels"] <= 0).astype(np.int64)})
    name_classes(job, ["yes", "no"])
    shutil.rmtree(run.output / "checkpoints")
    assert job.evaluate(output="run")["eval_loss"] == pytest.approx(run["eval_loss"][-1], abs=FP32_TOLERANCE)


def test_binary_targets_outside_0_to_1_are_refused(tmp_path):
    job = Task("mlp_multi_label", tmp_path)
    job.rewrite_data(lambda file: {"flags": file["flags"] * 2.0 - 1})
    job.attempt().failed("data", "a target is -1", "/flags")
