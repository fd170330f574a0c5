"""Freezing, LoRA and a quantized base follow PyTorch, PEFT and the `gguf` package, whatever the layout."""

import json
import re
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

import cases
from harness import (
    FP32_TOLERANCE,
    ONE_RANK,
    TWO_BY_TWO,
    Layout,
    assert_same_bits,
    assert_same_weights,
    assert_within_rounding,
    needs_emulator,
)
from interruptions import killed_after, resume, with_randomness
from variants import FINETUNING

SHARDED = [
    ("frozen_query", Layout(tensor=2)),
    ("frozen_scattered", Layout(data=2, tensor=2, zero=3, sequence=True, micro_batch=2)),
    ("frozen_first_stage", Layout(data=2, pipeline=2, zero=2)),
    ("frozen_last_stage", Layout(pipeline=2, recompute="full")),
    ("only_biases", Layout(tensor=2, pipeline=2)),
    ("gpt2_lora", TWO_BY_TWO),
    ("gpt2_lora", Layout(pipeline=2, recompute="full")),
    ("llama_lora", TWO_BY_TWO),
    ("llama_lora", Layout(data=2, tensor=2, pipeline=2, zero=3, sequence=True, recompute="full")),
    ("qwen3_lora", Layout(tensor=4, recompute="selective")),
    ("gpt2_q4_lora", Layout(data=2, tensor=2, zero=3, sequence=True)),
    ("llama_q8_lora", Layout(tensor=2, recompute="full")),
    ("llama_q4", Layout(data=3, zero=1)),
]


def exported_adapters(job, run):
    job.command("export", run.output, "adapter", "--adapter", "--allow-exact-base").succeeded()
    tensors = load_file(job.folder / "adapter/adapter_model.safetensors")
    return {name.removeprefix("base_model.model."): values for name, values in tensors.items()}


@pytest.mark.parametrize(("name", "layout"), [(name, ONE_RANK) for name in FINETUNING] + SHARDED, ids=str)
def test_every_kind_of_finetuning_matches_pytorch(experiment, name, layout):
    """The run's model is merged, and what is frozen in it has the reference's very bits."""
    job = experiment(name)
    run = job.train(layout=layout)
    job.assert_matches_pytorch(run)
    if FINETUNING[name].trains == "lora_":
        adapters, expected = exported_adapters(job, run), cases.expected(name)["adapters"]
        assert adapters.keys() == expected.keys()
        for tensor, values in adapters.items():
            actual = cases.fingerprint(tensor, 0, values)
            assert_allclose(actual, expected[tensor], rtol=0, atol=FP32_TOLERANCE, err_msg=tensor)


@needs_emulator
@pytest.mark.parametrize(
    ("name", "layout"), [("frozen_scattered", ONE_RANK), ("llama_q8_lora", Layout(data=2, zero=3))], ids=str
)
def test_finetuning_runs_on_emulated_gpus(experiment, name, layout):
    experiment(name).assert_starts_like_pytorch(layout=layout, emulated=True)


@pytest.mark.parametrize(("name", "precision"), [("frozen_scattered", "bf16"), ("llama_q8_lora", "fp16")])
def test_mixed_precision_rounds_no_frozen_weight_of_the_export(experiment, name, precision):
    job, expected = experiment(name), cases.expected(name)
    run = job.train(f"precision={precision}")
    assert_within_rounding(run, expected, precision)
    final = run.weights()
    assert {tensor: cases.checksum(final[tensor]) for tensor in expected["frozen"]} == expected["frozen"]


def test_eval_gets_the_runs_loss_from_its_checkpoint_and_from_its_merged_model(experiment):
    job = experiment("llama_q8_lora")
    expected = cases.expected(job.name)
    assert job.evaluate()["eval_loss"] == pytest.approx(expected["initial_eval_loss"], abs=FP32_TOLERANCE)
    final = pytest.approx(expected["eval_loss"][-1], abs=FP32_TOLERANCE)
    run = job.train(output="run")
    assert job.evaluate(output="run")["eval_loss"] == final
    shutil.rmtree(run.output / "checkpoints")
    assert job.evaluate(output="run")["eval_loss"] == final


def test_a_pattern_matches_whole_parts_of_a_name(experiment):
    job = experiment("gpt2")
    job.model = job.model | {"n_layer": 12}
    job.weights = cases.initial_weights(job.model)
    job.write_model()
    final = job.train("train.steps=1", "finetune={trainable: [h.1, 'h.[34].ln_?'], freeze: [mlp]}").weights()
    changed = {name for name in final if not np.array_equal(final[name], job.weights[name])}
    assert changed == {name for name in final if re.search(r"h\.1\.(ln|attn)|h\.[34]\.ln", name)}


@pytest.mark.parametrize("name", ["frozen_query", "qwen3_lora"])
def test_a_checkpoint_holds_only_what_is_trained(experiment, name):
    job, expected = experiment(name), cases.expected(name)
    (shard,) = job.train("train.steps=1").checkpoint(1).glob("shard-*")
    stored = {re.search(r"/([\w.]+)", key).group(1) for key in load_file(shard)}
    trained = {tensor for tensor in job.weights if re.search(FINETUNING[name].trains, tensor)}
    assert stored == trained | expected["adapters"].keys()


def test_a_run_resumes_to_the_same_bits_though_its_base_has_moved(experiment):
    job = with_randomness(experiment("gpt2_q4_lora"))
    whole = job.train("precision=bf16")
    run = killed_after(job, 5, "precision=bf16")
    (job.folder / "model").rename(job.folder / "moved")
    assert_same_bits(resume(job, run, "precision=bf16", "model.from=moved"), whole)


def test_a_run_resumes_on_another_layout(experiment):
    job = experiment("llama_q8_lora")
    run = killed_after(job, 5, layout=Layout(data=2, zero=3))
    job.assert_matches_pytorch(resume(job, run, layout=Layout(tensor=2)))


def test_a_fresh_frozen_base_is_drawn_again_on_resuming(experiment):
    job = experiment("gpt2_lora")
    job.config["model"] = job.model
    assert_same_weights(resume(job, killed_after(job, 3)).weights(), job.train().weights())


@pytest.mark.parametrize(
    ("tensor", "elements"),
    [("model.layers.1.mlp.up_proj.weight", np.s_[:]), ("model.embed_tokens.weight", np.s_[40, 7])],
    ids=["a tensor", "an element"],
)
def test_a_changed_base_is_refused(experiment, tensor, elements):
    job = experiment("llama_lora")
    run = job.train("train.steps=2", output="run")
    job.weights[tensor][elements] += 0.5
    job.write_model()
    job.attempt(output="run").failed("data", "frozen weights")
    job.attempt(output="run", verb="eval").failed("data", "frozen weights")
    job.command("export", run.output, "merged").failed("data", "frozen weights")


def test_a_changed_finetune_section_is_refused(experiment):
    job = experiment("llama_lora")
    job.train("train.steps=2", output="run")
    for change in (
        "lora.rank=2",
        "lora.alpha=3",
        "lora.targets=[q_proj]",
        "trainable=[norm]",
        "quantize=q8_0",
    ):
        job.attempt(f"finetune.{change}", output="run").failed("config", f"finetune.{change.split('=')[0]}")
    del job.config["finetune"]
    job.attempt(output="run").failed("config", "finetune.lora.rank")


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ("{freeze: [mlp, q_prj]}", ["finetune.freeze", "'q_prj' matches no tensor"]),
        ("{freeze: [proj]}", ["finetune.freeze", "'proj' matches no tensor"]),
        ("{trainable: [layers.2]}", ["finetune.trainable", "'layers.2' matches no tensor"]),
        ("{lora: {rank: 2, targets: [q_proj, lm_head]}}", ["finetune.lora.targets", "'lm_head' matches no"]),
        ("{freeze: ['*']}", ["finetune.freeze", "nothing to train"]),
        ("{trainable: [q_proj], freeze: [self_attn]}", ["nothing to train"]),
        ("{quantize: q8_0}", ["finetune.quantize", "frozen linear layers"]),
        ("{quantize: q8_0, freeze: [down_proj, embed_tokens]}", ["finetune.quantize", "multiple of 32"]),
        ("{quantize: nf4, freeze: [mlp]}", ["finetune.quantize", "q8_0", "q4_0"]),
        ("{lora: {alpha: 8}}", ["finetune.lora.rank"]),
        ("{lora: {rank: 0}}", ["finetune.lora.rank"]),
    ],
)
def test_a_section_that_makes_no_sense_is_refused(experiment, section, words):
    experiment("llama").attempt(f"finetune={section}").failed("config", *words)


def test_tensor_ranks_do_not_split_a_quantized_block(experiment):
    run = experiment("gpt2_lora").attempt("finetune.quantize=q8_0", layout=Layout(tensor=2))
    run.failed("config", "parallel.tensor is 2", "transformer.h.0.attn.c_proj.weight")


@pytest.mark.parametrize(("quantize", "bytes_each"), [("none", 2), ("q8_0", 34 / 32), ("q4_0", 18 / 32)])
def test_the_plan_counts_no_gradient_or_moments_for_frozen_weights(experiment, quantize, bytes_each):
    job = experiment("llama")
    width, layers, rank = 1024, 4, 8
    job.config["model"] = {"model_type": "llama", "vocab_size": 1000, "num_hidden_layers": layers}
    job.config["model"] |= {"hidden_size": width, "intermediate_size": width}
    job.config["finetune"] = {"lora": {"rank": rank}, "quantize": quantize}
    memory = json.loads(
        job.attempt("precision=bf16", "--ranks", "1", "--json", verb="plan").succeeded().stdout
    )["memory_bytes"]
    base, adapters, tables = 7 * layers * width**2, 7 * layers * 2 * rank * width, 2 * 1000 * width
    expected = {
        "weights": bytes_each * base + 2 * (adapters + tables),
        "gradients": 4 * adapters,
        "optimizer": 12 * adapters,
    }
    assert {key: memory[key] for key in expected} == pytest.approx(expected, rel=0.01)
