"""`lockstep predict`, `lockstep embed`, and the folders that the models beyond language models leave."""

import json
import math
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cases import LENGTH
from harness import FP32_TOLERANCE, ONE_RANK, Layout
from preparing import read
from task_cases import MASKED_LM, TASK_CASES
from task_data import CLASSES, WORDS
from tasks import THREE_RANKS, Task


def assert_near(actual, expected):
    assert actual.dtype == np.float32
    assert actual.shape == np.shape(expected)
    assert_allclose(actual, expected, rtol=0, atol=FP32_TOLERANCE)


def exported(run, file="config.json"):
    return json.loads((run.output / "model" / file).read_text())


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("mlp_regressor", ONE_RANK),
        ("mlp_autoencoder", ONE_RANK),
        ("mlp_ema", ONE_RANK),
        ("convnet", THREE_RANKS),
        ("resnet_basic", ONE_RANK),
        ("bert_classifier", Layout(tensor=2, pipeline=2)),
        ("bert_embedding", THREE_RANKS),
    ],
    ids=str,
)
def test_predictions_need_no_targets_and_are_pytorch_s(tmp_path, name, layout):
    job = Task(name, tmp_path)
    job.train(output="run")
    wanted = ("inputs", "tokens", "attention_mask", "token_type_ids")
    job.write_data("eval.h5", {key: array for key, array in job.files["eval.h5"].items() if key in wanted})
    written = job.predict(output="run", layout=layout)

    assert_near(written.pop("predictions"), job.expected["predictions"])
    if job.case.task == "classification":
        classes = np.argmax(job.expected["predictions"], 1).astype(np.int32)
        assert_array_equal(written.pop("classes"), classes, strict=True)
    assert written == {}


def test_without_a_run_predictions_are_those_of_the_folder(tmp_path):
    job = Task("mlp_classifier", tmp_path)
    logits, labels = job.predict()["predictions"], job.files["eval.h5"]["labels"]
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(labels)), labels]
    assert losses.mean() == pytest.approx(job.expected["initial_eval_loss"], abs=FP32_TOLERANCE)


def test_an_embedding_run_leaves_a_sentence_transformer_that_embeds_text(tmp_path):
    job = Task("bert_embedding", tmp_path)
    job.write_tokenizer()
    limit = {"max_seq_length": LENGTH, "do_lower_case": False}
    (tmp_path / "model/sentence_bert_config.json").write_text(json.dumps(limit))
    run = job.train()
    assert exported(run)["architectures"] == ["BertModel"]
    modules = [module["type"].rpartition(".")[2] for module in exported(run, "modules.json")]
    assert modules == ["Transformer", "Pooling", "Normalize"]
    pooling = exported(run, "1_Pooling/config.json")
    assert pooling["word_embedding_dimension"] == job.model["hidden_size"]
    assert [key for key in pooling if "mode" in key and pooling[key]] == ["pooling_mode_mean_tokens"]

    texts = job.files["eval.h5"]
    rows = [
        row[1 : length - 1]
        for row, length in zip(texts["tokens"], texts["attention_mask"].sum(1), strict=True)
    ]
    rows[0] = np.tile(rows[0], 2)  # It had the longest length, to which it should be cut again.
    (tmp_path / "texts.txt").write_text(
        "".join(" ".join(WORDS[token] for token in row) + "\n" for row in rows)
    )
    python = {"LOCKSTEP_PYTHON": sys.executable}
    job.command("embed", run.output / "model", "texts.txt", "-o", "out.h5", env=python).succeeded()
    assert_near(read(tmp_path / "out.h5", "embeddings"), job.expected["predictions"])
    assert exported(run, "sentence_bert_config.json") == limit


@pytest.mark.parametrize("name", ["mlp_regressor", "convnet_group_norm", "resnet_bottleneck", "bert_lamb"])
def test_an_export_keeps_its_config_and_knows_its_task(tmp_path, name):
    job = Task(name, tmp_path)
    run = job.train()
    assert job.model.items() <= exported(run).items()
    assert job.weights.keys() == run.weights().keys()
    if job.model["model_type"] == "mlp":
        assert exported(run)["input_shape"] == [job.files["train.h5"]["inputs"].shape[1]]
    job.config["model"] = {"from": str(run.output / "model")}
    assert job.evaluate()["eval_loss"] == pytest.approx(job.expected["eval_loss"][-1], abs=FP32_TOLERANCE)


def train_with_fresh_head(job, head, *overrides):
    """Asserts a notice of the head, and that the folder's other tensors were loaded."""
    job.use_constant_rate(1e-12)
    run = job.train("train.steps=1", *overrides)
    assert any(head in note for note in run.logged("note")), run.stderr
    final = run.weights()
    for name in final.keys() & job.weights.keys():
        if name.endswith(("weight", "bias")) and not name.startswith(head):
            assert_allclose(final[name], job.weights[name], rtol=0, atol=1e-9, err_msg=name)
    return run


def test_a_head_that_the_folder_lacks_starts_fresh(tmp_path):
    job = Task("bert_classifier", tmp_path)
    classifier = job.weights.keys()
    job.weights = TASK_CASES["bert_masked_lm"].initial_weights()
    job.write_model(MASKED_LM)
    run = train_with_fresh_head(job, "classifier", "model.task=classification", "model.num_labels=3")

    assert run.weights().keys() == classifier
    assert exported(run)["architectures"] == ["BertForSequenceClassification"]
    # Weights of deviation 0.02 leave the logits near 0.
    assert run["loss"][0] == pytest.approx(math.log(3), abs=0.05)


def test_a_head_of_another_shape_starts_fresh(tmp_path):
    job = Task("resnet_basic", tmp_path)
    run = train_with_fresh_head(job, "classifier", f"model.num_labels={CLASSES + 2}")
    assert run.weights()["classifier.1.weight"].shape == (CLASSES + 2, job.model["hidden_sizes"][-1])
    config = exported(run)
    assert config.get("num_labels") == CLASSES + 2 and "id2label" not in config


@pytest.mark.parametrize(
    "name",
    [
        "resnet_bottleneck",
        "bert_masked_lm",
        "bert_classifier",
        "bert_embedding",
        "roberta_masked_lm",
        "xlm_roberta_classifier",
    ],
)
def test_transformers_gets_the_same_loss_from_the_export_of_a_fresh_model(tmp_path, name):
    import torch

    from torch_tasks import evaluate, load, samples

    job = Task(name, tmp_path)
    job.config["model"] = {key: value for key, value in job.model.items() if key != "architectures"}
    run = job.train(f"model.task={job.case.task}")
    model = load(job.case, run.output / "model", torch.float64)
    theirs = evaluate(job.case, model, samples(job.case, "eval", torch.float64))
    assert exported(run)["architectures"] == job.model["architectures"]
    assert run["eval_loss"][-1] == pytest.approx(theirs["eval_loss"], abs=FP32_TOLERANCE)


def test_a_roberta_sentence_transformer_stops_short_of_the_unused_positions(tmp_path):
    job = Task("xlm_roberta_embedding", tmp_path)
    limit = exported(job.train("train.steps=1"), "sentence_bert_config.json")
    assert limit == {"max_seq_length": job.model["max_position_embeddings"] - 2}
