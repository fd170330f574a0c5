"""Llama's relatives follow transformers, and evaluation's figures follow PyTorch."""

import json
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cases
from harness import FP32_TOLERANCE, ONE_RANK, Layout, needs_emulator
from modern import CASE_FOR_DATA, assert_follows, assert_same_greedy_tokens
from variants import FAMILIES, RELATIVES

SHARDED = [
    ("mistral", Layout(tensor=2, micro_batch=3)),
    ("qwen2", Layout(tensor=2, sequence=True)),
    ("qwen2_windows", Layout(tensor=2, pipeline=2, recompute="selective")),
    ("qwen3", Layout(tensor=4)),  # Two ranks to a key/value head.
    ("qwen3_windows", Layout(data=2, tensor=2, zero=3, sequence=True, recompute="full")),
    ("smollm3", Layout(tensor=2, pipeline=2)),
    ("olmo2", Layout(tensor=4, sequence=True)),
    ("olmo3", Layout(data=2, tensor=2, zero=3, recompute="full")),
    ("phi3", Layout(tensor=4, micro_batch=3)),
    ("gemma3", Layout(tensor=2, pipeline=2, sequence=True, recompute="selective")),
]


@pytest.mark.parametrize(("name", "layout"), [(name, ONE_RANK) for name in FAMILIES] + SHARDED, ids=str)
def test_every_family_matches_transformers(experiment, name, layout):
    job, expected = experiment(name), cases.expected(name)
    run = job.train(layout=layout)
    job.assert_matches_pytorch(run)
    assert min(expected["eval_accuracy"]) > 0
    assert_allclose(run["eval_accuracy"], expected["eval_accuracy"], rtol=0, atol=1e-8)
    assert_allclose(run["eval_perplexity"], np.exp(expected["eval_loss"]), rtol=FP32_TOLERANCE)


@needs_emulator
@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("mistral", ONE_RANK),
        ("qwen3_windows", Layout(tensor=2)),
        ("olmo2", Layout(tensor=2)),
        ("phi3", ONE_RANK),
        ("gemma3", ONE_RANK),
    ],
    ids=str,
)
def test_windows_and_head_norms_run_on_emulated_gpus(experiment, name, layout):
    experiment(name).assert_starts_like_pytorch(layout=layout, emulated=True)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mistral", {}),
        ("qwen2_windows", {"layout": Layout(tensor=2, micro_batch=2)}),
        pytest.param("qwen3_windows", {"layout": Layout(tensor=2), "emulated": True}, marks=needs_emulator),
    ],
)
def test_eval_gives_pytorchs_figures_for_an_export(experiment, name, options):
    job, expected = experiment(name), cases.expected(name)
    result = job.evaluate(f"model.from={job.train().output / 'model'}", **options)
    assert result == {
        "eval_loss": pytest.approx(expected["eval_loss"][-1], abs=FP32_TOLERANCE),
        "eval_perplexity": pytest.approx(math.exp(expected["eval_loss"][-1]), rel=FP32_TOLERANCE),
        "eval_accuracy": pytest.approx(expected["eval_accuracy"][-1], abs=1e-8),
        "eval_samples": expected["eval_samples"],
    }


@pytest.mark.parametrize(("in_folder", "overrides"), [(None, []), (5, ["model.sliding_window=null"])])
def test_mistral_with_a_null_window_is_llama_and_is_exported_so(experiment, in_folder, overrides):
    job = experiment("llama")
    job.write_model(job.model | {"model_type": "mistral", "architectures": None, "sliding_window": in_folder})
    run = job.train(*overrides)
    job.assert_matches_pytorch(run)
    config = json.loads((run.output / "model/config.json").read_text())
    assert (config["architectures"], config["sliding_window"]) == (["MistralForCausalLM"], None)


def test_a_null_window_is_none_and_an_absent_one_is_4096(experiment):
    job = experiment("mistral")
    tokens = cases.tokens(cases.generator("long"), (1, 4400))
    job.write_samples(tokens, (np.arange(4400) > 4380).astype(np.uint8)[None], file="eval.h5")
    model = job.model | {"max_position_embeddings": 8192, "num_hidden_layers": 1}
    del model["sliding_window"]

    def loss(**window):
        job.write_model(model | window, cases.initial_weights(model))
        return job.evaluate("train.batch_size=1")["eval_loss"]

    absent, null = loss(), loss(sliding_window=None)
    assert absent == loss(sliding_window=4096)
    assert null == pytest.approx(loss(sliding_window=8192), abs=1e-6)
    assert abs(absent - null) > FP32_TOLERANCE


@pytest.mark.parametrize("name", RELATIVES)
@pytest.mark.parametrize("layout", [ONE_RANK, Layout(data=2, tensor=2, sequence=True)], ids=str)
def test_adapters_on_packed_rows_match_peft(experiment, name, layout):
    job = experiment(f"{name}_lora_uneven")
    run = job.train(layout=layout)
    assert "without padding" in run.stdout
    job.assert_matches_pytorch(run)


def save_with_transformers(job):
    from transformers import AutoModelForCausalLM

    AutoModelForCausalLM.from_pretrained(job.folder / "model").save_pretrained(job.folder / "saved")
    return "model.from=saved"


def assert_transformers_agrees(job, run):
    import torch
    from transformers import AutoModelForCausalLM

    model, report = AutoModelForCausalLM.from_pretrained(run.output / "model", output_loading_info=True)
    assert not any(report.values()), report
    data = job.files["eval.h5"]
    tokens = torch.tensor(data["tokens"].astype(np.int64))
    loss = model(tokens, labels=tokens.where(torch.tensor(data["loss_mask"] > 0), cases.IGNORED)).loss
    assert loss.item() == pytest.approx(run["eval_loss"][-1], abs=FP32_TOLERANCE)


@pytest.mark.parametrize("name", [*RELATIVES, "qwen3_yarn"])
def test_a_folder_that_transformers_saved_trains_and_exports_as_the_same_model(experiment, name):
    job = experiment(name)
    run = job.train(save_with_transformers(job))
    job.assert_matches_pytorch(run)
    assert_transformers_agrees(job, run)


@pytest.mark.parametrize("name", ["olmo3", "gemma3"])
@pytest.mark.parametrize("scaling", ["{rope_type: default}", "{rope_type: yarn, factor: 16}"])
def test_another_scaling_replaces_that_of_a_layer_type_in_the_export_too(experiment, name, scaling):
    job = experiment(name)
    assert_transformers_agrees(job, job.train(save_with_transformers(job), f"model.rope_scaling={scaling}"))


def test_two_rotated_shares_are_refused(experiment):
    job = experiment("phi3")
    run = job.attempt(save_with_transformers(job), "model.partial_rotary_factor=1")
    run.failed("config", "partial_rotary_factor", "also given as 1")


def test_an_adapter_is_refused_if_longrope_was_scaled_for_another_length(experiment):
    job = experiment("phi3_lora_uneven")
    run = job.train("model.max_position_embeddings=2048", "train.steps=1")
    job.command("export", run.output, "out", "--adapter").failed("config", "max_position_embeddings was 2048")


def test_phi_may_name_its_copy_of_transformers_code_and_no_other(experiment):
    job = experiment("phi3")
    code = {
        "AutoConfig": "configuration_phi3.Phi3Config",
        "AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM",
    }
    job.write_model(job.model | {"auto_map": code})
    assert "auto_map" not in (job.train("train.steps=1").output / "model/config.json").read_text()
    job.write_model(job.model | {"auto_map": {"AutoModelForCausalLM": "own.Model"}})
    job.attempt(output="other").failed("config", "auto_map")


@pytest.mark.parametrize(("data", "short"), [("uneven", 40), ("documents", 6), ("masked", 17)])
def test_each_sequence_takes_longropes_factors_for_its_own_length(experiment, data, short):
    import row_by_row

    job = experiment(CASE_FOR_DATA[data])
    config = RELATIVES["phi3"] | {"original_max_position_embeddings": short}
    job.write_model(config, cases.initial_weights(config))
    curves = row_by_row.train(row_by_row.load(job.folder / "model"), data, steps=4)
    for layout in (ONE_RANK, Layout(tensor=2, micro_batch=2, recompute="full")):
        assert_follows(job.train("train.steps=4", layout=layout), curves)


def test_a_text_takes_the_long_factors_once_it_has_grown_long(experiment):
    job = experiment("phi3")
    config = job.model | {"original_max_position_embeddings": 8, "vocab_size": 128, "eos_token_id": None}
    job.write_model(config, cases.initial_weights(config))
    assert_same_greedy_tokens(job)


def test_olmo2_gives_transformers_greedy_tokens(experiment):
    job = experiment("olmo2")
    config = job.model | {"vocab_size": 128, "eos_token_id": None}
    job.write_model(config, cases.initial_weights(config))
    assert_same_greedy_tokens(job)
