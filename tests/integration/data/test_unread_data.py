"""Labels, masks, pairs and weights in a file are read, or refused, or set aside by the config."""

import numpy as np
import pytest

from task_data import MASK
from tasks import Task

MASKING = (f"data.mask_token={MASK}", "data.special_tokens=[]")
NO_TARGETS = ("data.targets=null", *MASKING)


def plan(job, *overrides):
    """It checks the files as training does, and starts sooner."""
    return job.attempt(*overrides, "--ranks=1", verb="plan")


def for_each_row(name):
    return lambda file: {name: np.arange(len(next(iter(file.values())))) % 2}


def renamed(old, new):
    return lambda file: {old: None, new: file[old]}


@pytest.mark.parametrize(
    ("case", "change", "overrides", "dataset", "advice"),
    [
        ("bert_embedding", for_each_row("labels"), (), "labels", "count as a match"),
        ("bert_masked_lm", for_each_row("labels"), NO_TARGETS, "labels", "model.num_labels"),
        ("bert_masked_lm", lambda file: {}, NO_TARGETS, "labels", "data.targets: labels"),
        ("bert_classifier", lambda file: {"pair_tokens": file["tokens"]}, (), "pair_tokens", "--second"),
        ("bert_classifier", renamed("token_type_ids", "segment_ids"), (), "segment_ids", "data.token_types"),
        ("gpt2_lamb", lambda file: {}, ("data.mask=null",), "loss_mask", "data.mask: loss_mask"),
        ("gpt2_lamb", lambda file: {"labels": file["tokens"]}, (), "labels", "data.targets: labels"),
        ("mlp_classifier", for_each_row("sample_weight"), (), "sample_weight", "weigh the same"),
    ],
)
def test_a_dataset_with_a_meaning_is_left_only_if_the_config_says_so(
    tmp_path, case, change, overrides, dataset, advice
):
    job = Task(case, tmp_path)
    job.rewrite_data(change)
    plan(job, *overrides).failed("data", f"train.h5 has the dataset /{dataset}", advice)
    plan(job, *overrides, f"data.ignore={dataset}").succeeded()


def test_a_masked_language_model_that_is_asked_for_leaves_the_texts_labels(tmp_path):
    job = Task("bert_masked_lm", tmp_path)
    job.rewrite_data(for_each_row("labels"))
    assert "BertForMaskedLM" in plan(job, *NO_TARGETS, "model.task=masked_lm").succeeded().stdout


def test_a_decoder_s_padded_rows_need_a_mask(tmp_path):
    job = Task("gpt2_lamb", tmp_path)
    job.rewrite_data(
        lambda file: {"tokens": np.pad(file["tokens"][:, :-4], [(0, 0), (0, 4)]), "loss_mask": None}
    )
    plan(job, "data.mask=null").failed("data", "padded with token 0", "data.mask")
    plan(job, "data.mask=none").succeeded()


@pytest.mark.parametrize(
    ("case", "overrides", "words"),
    [
        ("bert_embedding", "data.targets=scores", "every pair as a match"),
        ("mlp_autoencoder", "data.targets=labels", "targets are its inputs"),
        ("mlp_autoencoder", "data.label_offset=1", "classify"),
        ("mlp_classifier", "data.targets=none", "needs a target"),
        ("mlp_classifier", "model.num_labels=1 loss.type=cross_entropy", "one output"),
    ],
)
def test_a_key_that_the_loss_would_not_heed_is_refused(tmp_path, case, overrides, words):
    plan(Task(case, tmp_path), *overrides.split()).failed("config", words)


def test_every_file_of_a_glob_is_checked(tmp_path):
    job = Task("mlp_classifier", tmp_path)
    datasets = job.files["train.h5"]
    job.write_data("train2.h5", datasets | for_each_row("sample_weight")(datasets))
    plan(job, "data.train=train*.h5").failed("data", "train2.h5 has the dataset /sample_weight")
