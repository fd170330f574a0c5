"""What a job does on a GPU before its first step: it connects its ranks and checks its fast routes."""

import json
from pathlib import Path
from typing import Any

import pytest

from generation_cases import MODELS, PROMPTS, weights
from harness import (
    DROPOUT,
    Experiment,
    Layout,
    Run,
    assert_close,
    assert_same_bits,
    assert_within_rounding,
    needs_emulator,
)
from tasks import Task

pytestmark = needs_emulator

TWO_STEPS = ("train.steps=2", "train.micro_batch_size=4")
BF16 = (*TWO_STEPS, "precision=bf16")


def planted(fault: str) -> dict[str, Any]:
    return {"emulated": True, "env": {"LOCKSTEP_EMULATED_FAULT": fault}}


def record(run: Run) -> dict[str, Any]:
    found: dict[str, Any] = json.loads((run.output / "routes.json").read_text())
    return found


def replacements(run: Run) -> list[str]:
    return [note for note in run.logged("note") if "failed its check" in note]


@pytest.fixture
def gpt2(tmp_path: Path) -> Experiment:
    job = Experiment("gpt2", tmp_path)
    job.use_constant_rate(1e-3)
    return job


def test_sound_routes_pass_within_the_planned_memory(gpt2: Experiment) -> None:
    overrides = (*BF16, "cuda.reserve=0B")
    plan = gpt2.attempt(*overrides, "device=cuda", "--json", "--ranks", "1", verb="plan").succeeded()
    memory = {"LOCKSTEP_EMULATED_MEMORY": str(json.loads(plan.stdout)["peak_bytes"])}
    run = gpt2.train(*overrides, emulated=True, env=memory)

    assert replacements(run) == []
    assert record(run)["replaced"] == {}
    assert {"cudnn_attention", "bias_epilogue"} <= set(record(run)["passed"])
    [hardware] = record(run)["hardware"]
    for word in ("Emulated GPU (sm_90)", "Lockstep", "driver", "cuDNN", "cuBLASLt"):
        assert word in hardware


@pytest.mark.parametrize(
    ("fault", "route", "words"),
    [
        ("wrong_bias_epilogue", "bias_epilogue", "where the plain kernel gives"),
        ("wrong_attention", "cudnn_attention", "is 0, where the plain kernel gives"),
        ("unsteady_attention", "cudnn_attention", "other bits"),
    ],
)
def test_a_route_that_fails_is_replaced(gpt2: Experiment, fault: str, route: str, words: str) -> None:
    run = gpt2.train(*BF16, **planted(fault))

    [note] = replacements(run)
    assert words in note
    assert list(record(run)["replaced"]) == [route]
    assert route not in record(run)["passed"]
    assert ("flash_attention" in record(run)["passed"]) == (route == "cudnn_attention")
    assert_within_rounding(run, gpt2.train(*BF16), "bf16")


@pytest.mark.parametrize(("fault", "replaced"), [("", []), ("wrong_attention", ["cudnn_attention"])])
def test_cudnns_own_dropout_masks_are_no_fault_and_hide_none(
    gpt2: Experiment, fault: str, replaced: list[str]
) -> None:
    del gpt2.config["data"]["eval"]  # which would have attention without dropout
    gpt2.config["train"].pop("eval_every")
    run = gpt2.train(*BF16, *DROPOUT["gpt2"], "cuda.cudnn_dropout=true", **planted(fault))
    assert list(record(run)["replaced"]) == replaced
    assert ("cudnn_attention" in record(run)["passed"]) == (not replaced)


@pytest.mark.parametrize(
    ("name", "precision", "dropout"),
    [("llama_uneven", "bf16", DROPOUT["llama"]), ("gpt2_documents", "fp16", ())],
    ids=["packed rows with dropout", "documents"],
)
def test_flash_attention_passes_with_its_masks(
    tmp_path: Path, name: str, precision: str, dropout: tuple[str, ...]
) -> None:
    job = Experiment(name, tmp_path)
    overrides = ("train.steps=1", "train.batch_size=2", f"precision={precision}", *dropout)
    run = job.train(*overrides, emulated=True)
    assert "flash_attention" in record(run)["passed"]
    assert record(run)["replaced"] == {}


def test_the_route_that_replaces_another_is_checked_on_every_rank(gpt2: Experiment) -> None:
    run = gpt2.train(
        *BF16, layout=Layout(data=2), **planted("wrong_attention:rank=0,wrong_tensor_cores:rank=1")
    )
    replaced = record(run)["replaced"]
    assert {route: reason[:6] for route, reason in replaced.items()} == {
        "cudnn_attention": "rank 0",
        "flash_attention": "rank 1",
    }
    assert_within_rounding(run, gpt2.train(*BF16), "bf16")


@pytest.mark.parametrize(("fault", "notes"), [("", 0), ("wrong_tensor_cores", 1)])
def test_generation_checks_the_route_of_its_prompts(gpt2: Experiment, fault: str, notes: int) -> None:
    gpt2.write_model(MODELS["llama"], weights(MODELS["llama"]))
    options = ("--tokenizer", "bytes", "--device", "cuda", "--max-tokens", "1", "--prompt", PROMPTS[4])
    assert (
        len(replacements(gpt2.command("generate", "model", *options, **planted(fault)).succeeded())) == notes
    )


def test_a_fault_on_one_rank_replaces_the_route_on_both(gpt2: Experiment) -> None:
    layout = Layout(data=2)
    one = gpt2.train(*BF16, layout=layout, **planted("wrong_attention:rank=1"))

    [note] = replacements(one)
    assert "rank 1" in note
    assert_same_bits(one, gpt2.train(*BF16, layout=layout, **planted("wrong_attention")))
    assert one["grad_norm"] != gpt2.train(*BF16, layout=layout, emulated=True)["grad_norm"]


def test_the_choice_holds_until_the_gpu_changes(gpt2: Experiment) -> None:
    whole = gpt2.train(*BF16, "train.steps=3", **planted("wrong_attention"))
    gpt2.train(*BF16, output="run", **planted("wrong_attention"))

    resumed = gpt2.train(*BF16, "train.steps=3", output="run", emulated=True)
    assert "routes.json" in replacements(resumed)[0]
    assert resumed["grad_norm"] == whole["grad_norm"]
    assert replacements(gpt2.attempt(*BF16, verb="eval", output="run", emulated=True).succeeded()) != []

    other = gpt2.train(
        *BF16, "train.steps=4", output="run", emulated=True, env={"LOCKSTEP_EMULATED_SM": "80"}
    )
    assert replacements(other) == []
    assert "cudnn_attention" in record(other)["passed"]


def test_a_resumed_run_checks_again_only_for_new_shapes_or_a_lost_record(gpt2: Experiment) -> None:
    def resume(steps: int, *overrides: str) -> Run:
        return gpt2.train(
            *BF16, f"train.steps={steps}", *overrides, output="run", **planted("wrong_attention")
        )

    gpt2.train(*BF16, output="run", emulated=True)
    assert replacements(resume(3)) == []
    assert len(replacements(resume(4, "train.micro_batch_size=8"))) == 1

    (gpt2.folder / "run/routes.json").write_text('{"version": 1, "hardware": 7')
    assert list(record(resume(5))["replaced"]) == ["cudnn_attention"]
    (gpt2.folder / "run/routes.json").unlink()
    assert list(record(resume(6))["replaced"]) == ["cudnn_attention"]


@pytest.mark.parametrize(
    ("fault", "words"), [("wrong_convolution", "nan"), ("failing_convolution", "planted")]
)
def test_direct_kernels_replace_cudnns_convolution(tmp_path: Path, fault: str, words: str) -> None:
    run = Task("convnet", tmp_path).assert_starts_like_pytorch(**planted(fault))
    assert words in record(run)["replaced"]["cudnn_convolution"]


def test_a_route_that_breaks_the_gpu_is_left_out_of_the_next_start(tmp_path: Path) -> None:
    job = Task("convnet", tmp_path)
    options = {"output": "run", "layout": Layout(data=2), **planted("crashing_convolution:rank=1")}
    run = job.attempt("train.steps=3", **options).failed("device", "rank 1", "cuDNN's convolution", "illegal")
    assert run.status()["error"]["recoverable"]
    assert len(replacements(job.assert_starts_like_pytorch(**options))) == 1


def test_a_cpu_run_has_no_routes(gpt2: Experiment) -> None:
    assert not (gpt2.train(*TWO_STEPS).output / "routes.json").exists()


@pytest.mark.parametrize(("layout", "links"), [(Layout(data=2), 1), (Layout(pipeline=2), 2)], ids=str)
def test_the_micro_batch_is_chosen_for_the_memory_that_nccl_leaves(
    gpt2: Experiment, layout: Layout, links: int
) -> None:
    """Stages have a link for their transfers, and one for their sums."""
    overrides, nccl = ("train.steps=1", "precision=fp32", "train.batch_size=32", "cuda.reserve=0B"), 2**24
    one_row = (*overrides, *layout.overrides, "train.micro_batch_size=1", "device=cuda")
    plan = gpt2.attempt(*one_row, "--json", "--ranks", "2", verb="plan").succeeded()
    memory = {"LOCKSTEP_EMULATED_MEMORY": str(json.loads(plan.stdout)["peak_bytes"] + links * nccl)}
    roomy = gpt2.train(*overrides, layout=layout, emulated=True, env=memory)
    memory["LOCKSTEP_EMULATED_NCCL_MEMORY"] = str(nccl)
    tight = gpt2.train(*overrides, layout=layout, emulated=True, env=memory)

    assert tight.status()["micro_batch_size"] < roomy.status()["micro_batch_size"]
    assert_close(tight, roomy)


def test_nccls_lack_of_memory_is_a_memory_error(gpt2: Experiment) -> None:
    greedy = {"LOCKSTEP_EMULATED_NCCL_MEMORY": str(2**40)}
    run = gpt2.attempt(*TWO_STEPS, layout=Layout(data=2), emulated=True, env=greedy)
    assert run.failed("memory", "NCCL has no room").status()["error"]["category"] == "memory"
