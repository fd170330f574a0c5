"""Every model, loss, optimizer and schedule follows float64 PyTorch and transformers, whatever the layout."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

from harness import ONE_RANK, UNIT_ROUNDOFF, Layout, assert_same_bits, assert_within_rounding, needs_emulator
from interruptions import killed_after, resume
from task_cases import TASK_CASES
from tasks import THREE_RANKS, Task

SPREAD = [
    ("mlp_classifier", Layout(tensor=3)),
    ("mlp_classifier", Layout(data=3, micro_batch=2)),
    ("mlp_regressor", Layout(data=3, zero=1)),
    ("mlp_autoencoder", Layout(data=3, zero=2)),
    ("mlp_autoencoder", Layout(tensor=2, pipeline=2, recompute="full")),
    ("mlp_smoothed", Layout(data=3, micro_batch=1)),
    ("mlp_groups", Layout(data=2, tensor=2, zero=3)),
    ("convnet", THREE_RANKS),
    ("convnet_group_norm", Layout(data=3, zero=2, micro_batch=2)),
    ("convnet_muon", Layout(data=3, zero=1)),
    ("convnet_one_epoch", THREE_RANKS),  # The last step leaves a rank with no sample.
    ("resnet_basic", Layout(data=3, recompute="full")),
    ("resnet_bottleneck", Layout(data=3, zero=3)),
    ("bert_masked_lm", Layout(data=3, zero=1, micro_batch=2)),
    ("bert_classifier", Layout(data=3, zero=3, recompute="selective")),
    ("bert_classifier", Layout(tensor=3, sequence=True)),
    ("bert_embedding", Layout(data=3, zero=2, recompute="full")),
    ("bert_symmetric", THREE_RANKS),  # So does this one's.
    ("bert_negatives", THREE_RANKS),
    ("bert_max_pooling", Layout(tensor=2, sequence=True)),
    ("bert_lamb", Layout(data=2, tensor=2, zero=1)),
    ("bert_muon", Layout(tensor=2, pipeline=2)),
    ("vit", Layout(tensor=2, pipeline=2, sequence=True, micro_batch=3)),
    ("roberta_masked_lm", Layout(tensor=2, pipeline=2, sequence=True)),
    ("xlm_roberta_classifier", Layout(data=2, tensor=2, zero=3)),
    ("gpt2_lamb", Layout(data=2, tensor=2, zero=3)),
    ("gpt2_muon", Layout(data=2, tensor=2, zero=2)),
    ("llama_muon", Layout(data=3, zero=3)),
    ("llama_smoothed", Layout(tensor=2, micro_batch=3)),
]


@pytest.mark.parametrize(("name", "layout"), [(name, ONE_RANK) for name in TASK_CASES] + SPREAD, ids=str)
def test_every_case_matches_pytorch(tmp_path, name, layout):
    job = Task(name, tmp_path)
    run = job.train(layout=layout)
    job.assert_matches_pytorch(run)

    reads_tokens = "tokens" in job.files["train.h5"]
    assert (bool(run["tokens_per_s"]), bool(run["samples_per_s"])) == (reads_tokens, not reads_tokens)
    assert bool(run["eval_perplexity"]) == job.case.task.endswith("_lm")
    if "raw_weights" in job.expected:
        job.command("export", run.output, "raw", "--no-ema").succeeded()
        job.assert_has_fingerprints(
            load_file(tmp_path / "raw/model.safetensors"), job.expected["raw_weights"]
        )


@needs_emulator
@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("mlp_groups", ONE_RANK),
        ("convnet_ema", Layout(data=2, zero=1)),
        ("resnet_basic", ONE_RANK),
        ("bert_lamb", ONE_RANK),
        ("bert_symmetric", Layout(data=2)),
        ("xlm_roberta_classifier", ONE_RANK),
    ],
    ids=str,
)
def test_each_family_runs_on_emulated_gpus(tmp_path, name, layout):
    Task(name, tmp_path).assert_starts_like_pytorch(layout=layout, emulated=True)


@pytest.mark.parametrize(
    "name", ["mlp_ema", "convnet_group_norm", "resnet_basic", "bert_masked_lm", "llama_muon"]
)
def test_bf16_stays_near_fp32(tmp_path, name):
    """Few steps, since rounding flips some of a ResNet's ReLUs, after which PyTorch's runs part too."""
    job = Task(name, tmp_path)
    run, exact = job.train("train.steps=2", "precision=bf16"), job.train("train.steps=2")
    assert_within_rounding(run, exact, "bf16")
    drift = max(np.abs(np.divide(run[key], exact[key]) - 1).max() for key in ("loss", "grad_norm"))
    assert drift > UNIT_ROUNDOFF["bf16"] / 100, "this close, the run cannot have been rounded to 16 bits"


def test_robertas_padding_token_takes_no_position_within_a_text(tmp_path):
    import torch

    import torch_tasks

    job = Task("xlm_roberta_classifier", tmp_path)
    job.rewrite_data(
        lambda datasets: {"tokens": np.where(datasets["tokens"] % 5 == 1, 1, datasets["tokens"])}
    )
    model = torch_tasks.load(job.case, tmp_path / "model", torch.float64)
    rows = torch_tasks.samples(job.case, "eval", torch.float64)
    name = next(name for name in rows if name in {"input_ids", "tokens"})
    rows[name] = torch.where(rows[name] % 5 == 1, 1, rows[name])
    expected = torch_tasks.evaluate(job.case, model, rows)["eval_loss"]
    assert abs(expected - job.expected["initial_eval_loss"]) > 1e-3
    assert job.evaluate()["eval_loss"] == pytest.approx(expected, abs=1e-5)


def test_statistics_momenta_and_the_average_resume_to_the_same_bits(tmp_path):
    job = Task("convnet_ema", tmp_path)
    overrides = ("data.shuffle=true", "data.flip=true", "data.pad=1", "model.dropout=0.2")
    assert_same_bits(resume(job, killed_after(job, 5, *overrides), *overrides), job.train(*overrides))


def test_statistics_momenta_and_the_average_carry_on_on_other_layouts(tmp_path):
    job = Task("convnet_ema", tmp_path)
    killed_after(job, 3)
    run = killed_after(job, 8, layout=Layout(data=3, zero=3))
    job.assert_matches_pytorch(resume(job, run))


def test_a_plateau_is_remembered_across_resumes(tmp_path):
    """After step 6 patience is running out, and after 15 the rate is cooling down. The evaluation that ends
    a run of 13 steps is at no multiple of eval_every, and must not count."""
    job = Task("mlp_plateau", tmp_path)
    killed_after(job, 6)
    job.train("train.steps=13", output="run")
    run = resume(job, killed_after(job, 15))
    assert_allclose(run["lr"], job.expected["lr"], rtol=1e-6)
    job.assert_has_fingerprints(run.weights(), job.expected["weights"])
