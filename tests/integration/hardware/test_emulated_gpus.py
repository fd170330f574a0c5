"""Whole runs through the real CUDA back end, on emulated GPUs."""

import json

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
    assert_same_bits,
    assert_within_rounding,
    needs_emulator,
)

pytestmark = needs_emulator

# Enough to capture a graph, replay it, and reuse both input buffers.
STEPS = 4
SHORT = f"train.steps={STEPS}"


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_fp32_equals_the_cpu_and_pytorch(experiment, name):
    job = experiment(name)
    gpu, cpu = job.train(SHORT, layout=TWO_BY_TWO, emulated=True), job.train(SHORT)

    assert_close(gpu, cpu)
    for key in ("loss", "grad_norm"):
        assert_allclose(gpu[key], cases.expected(name)[key][:STEPS], rtol=0, atol=FP32_TOLERANCE, err_msg=key)
    expected = cpu.weights()
    for tensor, values in gpu.weights().items():
        assert_allclose(values, expected[tensor], rtol=0, atol=FP32_TOLERANCE, err_msg=tensor)


@pytest.mark.parametrize(("name", "precision"), [("gpt2", "bf16"), ("llama", "bf16"), ("llama_tied", "fp16")])
def test_mixed_precision_follows_the_cpu(experiment, name, precision):
    job, overrides = experiment(name), (SHORT, f"precision={precision}")
    gpu = job.train(*overrides, layout=TWO_BY_TWO, emulated=True)
    assert_within_rounding(gpu, job.train(*overrides, layout=TWO_BY_TWO), precision)


def test_fresh_weights_and_dropout_masks_are_the_cpus(experiment):
    job = experiment("gpt2")
    job.config["model"] = job.model | {"initializer_range": 0.2}
    overrides = (SHORT, "data.shuffle=true", *DROPOUT["gpt2"])
    assert_close(job.train(*overrides, layout=TWO_BY_TWO, emulated=True), job.train(*overrides))


@pytest.mark.parametrize("layout", [ONE_RANK, TWO_BY_TWO], ids=str)
def test_graph_replay_gives_the_bits_of_plain_replay(experiment, layout):
    job, overrides = experiment("gpt2"), (SHORT, "precision=bf16", *DROPOUT["gpt2"])
    assert_same_bits(
        job.train(*overrides, "cuda.graphs=true", layout=layout, emulated=True),
        job.train(*overrides, "cuda.graphs=false", layout=layout, emulated=True),
    )


def test_dropped_event_waits_are_noticed(experiment):
    """If they were not, the tests above would say nothing about the order of work on different streams."""
    job, overrides = experiment("gpt2"), (SHORT, "cuda.graphs=false")
    options = {"layout": Layout(data=2, micro_batch=2), "emulated": True}
    sound = job.train(*overrides, **options)
    broken = job.attempt(*overrides, **options, env={"LOCKSTEP_EMULATED_FAULT": "drop_waits"})

    if broken.code == 0:
        assert broken["grad_norm"] != pytest.approx(sound["grad_norm"], abs=FP32_TOLERANCE)
    else:
        assert "error[" in broken.stderr
        assert "LOCKSTEP_EMULATED_FAULT" not in broken.stderr, "the fault was refused, not planted"


def cuda_calls(job, steps, *overrides):
    """What the emulator counted in a run on one rank."""
    job.train(f"train.steps={steps}", *overrides, emulated=True, env={"LOCKSTEP_EMULATED_STATS": "counts"})
    return json.loads((job.folder / "counts.0.json").read_text())


@pytest.mark.parametrize("graphs", ["true", "false"])
def test_more_steps_add_no_allocation_and_no_stall(experiment, graphs):
    job, overrides = experiment("llama"), ("train.eval_every=100", f"cuda.graphs={graphs}")
    short, long = cuda_calls(job, STEPS, *overrides), cuda_calls(job, 2 * STEPS, *overrides)

    assert long["kernels_run"] > short["kernels_run"]
    assert (long["graph_launches"] > short["graph_launches"]) == (graphs == "true")
    for count in ("device_allocations", "pinned_allocations", "synchronizations", "pageable_copies"):
        assert long[count] == short[count], count


def test_an_old_gpu_is_refused(experiment):
    experiment("gpt2").attempt(emulated=True, env={"LOCKSTEP_EMULATED_SM": "75"}).failed("device", "80")


@pytest.mark.parametrize("layout", [ONE_RANK, Layout(data=2)], ids=str)
def test_a_gpu_that_is_too_small_is_a_memory_error(experiment, layout):
    run = experiment("gpt2").attempt(layout=layout, emulated=True, env={"LOCKSTEP_EMULATED_MEMORY": "65536"})
    assert run.failed("memory").status()["error"]["category"] == "memory"


def test_two_ranks_on_one_gpu_are_refused(experiment):
    run = experiment("gpt2").attempt(
        layout=Layout(data=2), emulated=True, env={"LOCKSTEP_EMULATED_GPUS": "1"}
    )
    run.failed("device", "GPU")
