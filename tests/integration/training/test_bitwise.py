"""`train.bitwise` gives the same bits at any number of replicas and any ZeRO stage."""

import pytest

from harness import ONE_RANK, Layout, assert_same_bits, needs_emulator
from interruptions import killed_after, resume, with_randomness
from modern import job_for
from tasks import Task

BITWISE = ("train.bitwise=true", "train.micro_batch_size=2", "parallel.bucket_size=4KiB")
SHORT = (*BITWISE, "train.steps=4")


def assert_same_on(job, layouts, *overrides, **options):
    first = job.train(*overrides, layout=layouts[0], **options)
    for layout in layouts[1:]:
        assert_same_bits(job.train(*overrides, layout=layout, **options), first)
    return first


def test_it_follows_pytorch_on_one_to_four_ranks_and_every_zero_stage(experiment):
    job = experiment("llama")
    layouts = [ONE_RANK, *(Layout(data=data, zero=zero) for data, zero in [(2, 0), (3, 1), (4, 2), (3, 3)])]
    job.assert_matches_pytorch(assert_same_on(job, layouts, *BITWISE))


@pytest.mark.parametrize(
    ("name", "precision", "layouts"),
    [
        ("gpt2", "bf16", [ONE_RANK, Layout(data=2, zero=3), Layout(data=4), Layout(data=3, zero=2)]),
        ("llama_uneven", "fp32", [ONE_RANK, Layout(data=2, zero=2), Layout(data=3)]),
        ("llama_uneven", "bf16", [ONE_RANK, Layout(data=4, zero=1), Layout(data=2, zero=3)]),
        ("llama_lora", "fp16", [ONE_RANK, Layout(data=3, zero=3, offload="all")]),
        ("gpt2", "fp32", [Layout(tensor=2, sequence=True), Layout(data=2, tensor=2, sequence=True, zero=1)]),
        ("gpt2", "bf16", [Layout(pipeline=2), Layout(data=2, pipeline=2, zero=1)]),
    ],
    ids=lambda value: value if isinstance(value, str) else value[-1],
)
def test_with_dropout_and_shuffling(experiment, name, precision, layouts):
    assert_same_on(with_randomness(experiment(name)), layouts, *SHORT, f"precision={precision}")


@pytest.mark.parametrize(("family", "precision"), [("qwen3_moe", "bf16"), ("deepseek_v3", "fp32")])
def test_with_experts(experiment, family, precision):
    layouts = [ONE_RANK, Layout(data=3, zero=1), Layout(data=2, zero=3)]
    assert_same_on(job_for(experiment, family, "uneven"), layouts, *SHORT, f"precision={precision}")


def test_with_muon_and_averaged_weights(tmp_path):
    job = Task("llama_muon", tmp_path)
    assert_same_on(job, [ONE_RANK, Layout(data=3, zero=2)], *SHORT, "optimizer.ema_decay=0.9")


@needs_emulator
def test_on_emulated_gpus(experiment):
    layouts = [ONE_RANK, Layout(data=3, zero=2)]
    assert_same_on(
        experiment("llama_uneven"),
        layouts,
        *BITWISE,
        "train.steps=2",
        "data.eval=null",
        "precision=bf16",
        emulated=True,
    )


def test_a_run_that_loses_ranks_ends_with_the_same_bits(experiment):
    job = with_randomness(experiment("gpt2"))
    run = killed_after(job, 5, *BITWISE, layout=Layout(data=3, zero=2))
    job.attempt(*BITWISE, "train.micro_batch_size=3", output="run").failed(
        "config", "micro_batch_size", "was 2"
    )
    assert_same_bits(
        resume(job, run, *BITWISE, layout=Layout(data=2)), job.train(*BITWISE, env={"OMP_NUM_THREADS": "2"})
    )


def test_what_cannot_keep_the_promise_is_refused(experiment, tmp_path):
    job = experiment("llama")
    job.attempt("train.bitwise=true").failed("config", "train.micro_batch_size")
    job.attempt(*BITWISE, layout=Layout(context=2)).failed("config", "train.bitwise", "parallel.context")
    job.attempt(*BITWISE, "optimizer.type=lamb").failed("config", "train.bitwise", "optimizer")
    Task("resnet_basic", tmp_path).attempt(*BITWISE).failed("config", "train.bitwise", "couples")
