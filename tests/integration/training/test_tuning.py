"""Preference tuning follows TRL, and distillation a float64 formula, whatever the layout."""

import json
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cases
from harness import ONE_RANK, TWO_BY_TWO, Layout, assert_same_bits, assert_within_rounding, needs_emulator
from interruptions import killed_after, resume, with_randomness
from modern import assert_follows
from tuning_cases import TEACHER, TUNING, pair_datasets

SPREAD = [
    ("dpo", Layout(data=2, pipeline=2, zero=3, micro_batch=2, recompute="full")),
    ("dpo_lora", Layout(tensor=2, pipeline=2, sequence=True)),
    ("ipo", Layout(context=2, offload="all")),
    ("orpo", Layout(data=3, zero=2, recompute="selective")),
    ("distill", Layout(data=2, pipeline=2, zero=3, micro_batch=2)),
    ("distill", Layout(tensor=2, sequence=True, recompute="full")),
]


def job_for(experiment, name):
    job = experiment("llama_uneven")
    job.config |= json.loads(json.dumps(TUNING[name]))
    if name == "distill":
        cases.write_model(job.folder / "teacher", TEACHER, cases.initial_weights(TEACHER))
    else:
        for split in ("train", "eval"):
            job.write_data(f"{split}.h5", pair_datasets(split))
    return job


@pytest.mark.parametrize(
    ("name", "layout"), [(name, each) for name in TUNING for each in (ONE_RANK, TWO_BY_TWO)] + SPREAD, ids=str
)
def test_it_follows_the_reference(experiment, name, layout):
    job, expected = job_for(experiment, name), cases.expected(name)
    run = job.train(layout=layout)
    assert_follows(run, expected["curves"])
    job.assert_has_fingerprints(run.weights(), expected["weights"])
    assert "without padding" in run.stdout or layout.micro_batch


@needs_emulator
@pytest.mark.parametrize("name", ["dpo_lora", "distill"])
def test_it_runs_on_emulated_gpus(experiment, name):
    curves = {key: cases.expected(name)["curves"][key] for key in ("loss", "grad_norm")}
    assert_follows(job_for(experiment, name).train("train.steps=3", emulated=True), curves)


@pytest.mark.parametrize("name", ["dpo", "dpo_lora"])
def test_dpo_starts_at_ln_2_in_bf16_with_dropout_and_resumes_to_the_same_bits(experiment, name):
    job = job_for(experiment, name)
    with_randomness(job)
    job.config["precision"] = "bf16"
    run = job.train()
    assert run["loss"][0] == pytest.approx(math.log(2), abs=1e-6)
    assert_same_bits(resume(job, killed_after(job, 5)), run)


def test_distillation_in_bf16(experiment):
    job = job_for(experiment, "distill")
    assert_within_rounding(job.train("precision=bf16"), job.train(), "bf16")


def test_under_lora_the_reference_is_no_second_copy(experiment):
    def weights(*overrides):
        plan = job.attempt("--ranks=1", "--json", *overrides, verb="plan").succeeded()
        return json.loads(plan.stdout)["memory_bytes"]["weights"]

    job = job_for(experiment, "dpo_lora")
    del job.config["loss"]["beta"]
    assert weights() == weights("loss.type=simpo") < weights("loss.reference=model") / 1.5


def test_pairs_and_plain_chats_are_not_taken_for_each_other(experiment):
    job = job_for(experiment, "dpo")
    job.attempt("loss.type=cross_entropy").failed("data", "rejected_tokens", "dpo")
    experiment("llama").attempt("loss.type=dpo").failed("data", "rejected_tokens", "prepare preferences")
    fewer = {name: rows[:3] if "rejected" in name else rows for name, rows in pair_datasets("train").items()}
    job.write_data("train.h5", fewer)
    job.attempt().failed("data", "30 chosen answers, but 3 rejected")


def test_a_teacher_needs_the_same_tokens_but_not_the_same_padding(experiment):
    from tokenizers import Tokenizer, models

    def write_tokenizer(folder, prefix):
        words = {f"{prefix}{token}": token for token in range(cases.VOCABULARY)}
        Tokenizer(models.WordLevel(words, f"{prefix}0")).save(str(job.folder / folder / "tokenizer.json"))

    job, weights = job_for(experiment, "distill"), cases.initial_weights(TEACHER)
    weights["transformer.wte.weight"] = np.pad(
        weights["transformer.wte.weight"], ((0, 5), (0, 0)), constant_values=1
    )
    cases.write_model(job.folder / "teacher", TEACHER | {"vocab_size": cases.VOCABULARY + 5}, weights)
    job.attempt().failed("config", "vocabulary of 72")
    write_tokenizer("model", "a")
    write_tokenizer("teacher", "b")
    job.attempt().failed("config", "another tokenizer")
    write_tokenizer("teacher", "a")
    assert_allclose(
        job.train("train.steps=2")["loss"], cases.expected("distill")["curves"]["loss"][:2], atol=1e-4
    )
