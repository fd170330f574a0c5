"""Ranks that share each sample's tokens train what one rank does."""

import pytest
from numpy.testing import assert_allclose

import cases
from harness import FP32_TOLERANCE, Layout, assert_close, needs_emulator
from modern import assert_follows, job_for
from tasks import Task

TWO = Layout(context=2)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("gpt2", TWO),
        ("llama", Layout(context=4, zero=3, micro_batch=2)),  # Two ranks to a key/value head.
        ("llama_uneven", Layout(data=2, context=2, zero=2, recompute="full")),
        ("llama_documents", Layout(context=2, tensor=2, sequence=True, zero=1)),
        ("mistral", Layout(context=2, pipeline=2, micro_batch=2, recompute="selective")),
    ],
    ids=str,
)
def test_it_follows_pytorch(experiment, name, layout):
    job = experiment(name)
    job.assert_matches_pytorch(job.train(layout=layout))


@pytest.mark.parametrize(
    ("family", "layout"),
    [
        ("gpt_oss", Layout(data=2, context=2, expert=2)),
        ("deepseek_v3", Layout(context=2, tensor=2)),
        ("qwen3_5_moe_text", Layout(context=4, zero=1)),
        ("mamba2", Layout(context=4, recompute="full")),
    ],
    ids=str,
)
def test_experts_and_recurrent_layers_see_whole_documents(experiment, family, layout):
    import row_by_row

    job = job_for(experiment, family, "documents")
    curves = row_by_row.train(row_by_row.load(job.folder / "model"), "documents", steps=4)
    assert_follows(job.train("train.steps=4", layout=layout), curves)


def test_an_encoder_shares_its_tokens(tmp_path):
    job = Task("roberta_masked_lm", tmp_path)
    job.assert_matches_pytorch(job.train(layout=Layout(context=3)))


def test_dropout_and_adapters_are_those_of_one_rank(experiment):
    job = experiment("gpt2")
    overrides = [f"model.{place}_pdrop=0.2" for place in ("embd", "attn", "resid")]
    overrides += ["finetune.lora={rank: 2, dropout: 0.1}", "train.steps=4"]
    assert_close(job.train(*overrides, layout=TWO), job.train(*overrides))


@needs_emulator
def test_it_runs_on_emulated_gpus(experiment):
    run = experiment("llama").train("train.steps=3", layout=Layout(context=2, zero=1), emulated=True)
    for key in ("loss", "grad_norm"):
        assert_allclose(run[key], cases.expected("llama")[key][:3], rtol=0, atol=FP32_TOLERANCE)


def test_what_cannot_be_shared_is_refused(experiment, tmp_path):
    job = experiment("llama")
    job.attempt(layout=Layout(context=3)).failed("config", "parallel.context is 3", "4 attention heads")
    job.attempt("parallel.context=2").failed("config", "parallel.context", "the number of ranks")
    Task("bert_classifier", tmp_path).attempt(layout=TWO).failed("config", "only a language model's tokens")
