"""Hugging Face folders, in the forms in which they are published, and the ones that Lockstep writes."""

import json

import numpy as np
import pytest
from safetensors.numpy import save, save_file

import cases
from harness import FP32_TOLERANCE, TWO_BY_TWO, Layout
from variants import ALL_CASES, RELATIVES


def assert_loads(job, **options):
    expected = cases.expected(job.name)["initial_eval_loss"]
    assert job.evaluate(**options)["eval_loss"] == pytest.approx(expected, abs=FP32_TOLERANCE)


def in_the_spelling_of_transformers_5(model):
    config = model | {"transformers_version": "5.0.0", "use_cache": True}
    scaling = config.pop("rope_scaling", None) or {"rope_type": "default"}
    config["rope_parameters"] = scaling | {"rope_theta": config.pop("rope_theta")}
    return config


def save_bf16(weights, path):
    """NumPy has no BF16, so this saves the upper halves as integers and renames their type."""
    halves = save({name: (value.view(np.uint32) >> 16).astype(np.uint16) for name, value in weights.items()})
    end = 8 + int.from_bytes(halves[:8], "little")
    header = halves[8:end].replace(b'"U16"', b'"BF16"')
    path.write_bytes(len(header).to_bytes(8, "little") + header + halves[end:])


@pytest.mark.parametrize("mask_buffers", [False, True])
@pytest.mark.parametrize("prefix", ["transformer.", ""])
def test_gpt2_loads_with_or_without_its_prefix_and_mask_buffers(experiment, prefix, mask_buffers):
    job = experiment("gpt2")
    weights = {prefix + name.removeprefix("transformer."): value for name, value in job.weights.items()}
    for layer in range(job.model["n_layer"] if mask_buffers else 0):
        weights[f"{prefix}h.{layer}.attn.bias"] = np.tri(24, dtype=bool if prefix else np.float32)[None, None]
        weights[f"{prefix}h.{layer}.attn.masked_bias"] = np.array(-1e4, np.float32)
    job.write_model(weights=weights)
    assert_loads(job)


@pytest.mark.parametrize(
    ("name", "embedding"),
    [
        ("gpt2", "transformer.wte.weight"),
        ("llama_tied", "model.embed_tokens.weight"),
        ("qwen2", "model.embed_tokens.weight"),
    ],
)
def test_a_tied_model_may_also_store_its_head(experiment, name, embedding):
    job = experiment(name)
    job.write_model(weights=job.weights | {"lm_head.weight": job.weights[embedding].copy()})
    assert_loads(job)


@pytest.mark.parametrize("name", ["llama", "qwen3_windows"])
def test_a_sharded_folder_loads(experiment, name):
    job = experiment(name)
    folder = job.folder / "model"
    (folder / "model.safetensors").unlink()
    files = {
        name: f"model-0000{index % 3 + 1}-of-00003.safetensors" for index, name in enumerate(job.weights)
    }
    for file in set(files.values()):
        save_file({name: value for name, value in job.weights.items() if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    assert_loads(job, layout=Layout(tensor=2))


@pytest.mark.parametrize("name", ["llama", "mistral", "qwen2", "qwen3"])
def test_16_bit_folders_are_widened_exactly(experiment, name):
    job = experiment(name)
    # Both 16-bit types hold small multiples of 1/64 exactly.
    weights = {name: np.round(value * 64) / 64 for name, value in job.weights.items()}
    job.write_model(weights=weights)
    from_fp32 = job.evaluate()["eval_loss"]

    job.write_model(
        job.model | {"dtype": "float16"}, {name: x.astype(np.float16) for name, x in weights.items()}
    )
    assert job.evaluate()["eval_loss"] == from_fp32
    job.write_model(job.model | {"torch_dtype": "bfloat16"})
    save_bf16(weights, job.folder / "model/model.safetensors")
    assert job.evaluate()["eval_loss"] == from_fp32


@pytest.mark.parametrize("name", ["llama", "llama_tied", "qwen3"])
def test_rope_settings_load_in_the_spelling_of_transformers_5(experiment, name):
    job = experiment(name)
    job.write_model(in_the_spelling_of_transformers_5(job.model))
    assert_loads(job)


def test_config_keys_override_the_folder(experiment):
    job = experiment("llama")
    job.write_model(job.model | {"rope_theta": 10000.0})
    job.config["model"]["rope_theta"] = job.model["rope_theta"]
    assert_loads(job)


def test_unknown_rope_scaling_is_refused(experiment):
    job = experiment("llama")
    job.write_model(job.model | {"rope_scaling": {"rope_type": "spiral", "factor": 2.0}})
    job.attempt().failed("config", "spiral")


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("mistral", {"model_type": "jamba"}, ["model_type", "jamba"]),
        ("mistral", {"hidden_act": "gelu"}, ["hidden_act", "gelu"]),
        ("qwen2", {"rope_scaling": {"type": "dynamic", "factor": 4.0}}, ["rope_scaling", "dynamic"]),
        ("qwen2", {"quantization_config": {"quant_method": "awq"}}, ["quantization_config"]),
        ("qwen2", {"layer_types": ["full_attention"]}, ["layer_types", "2 layers"]),
        ("qwen3", {"layer_types": ["sliding_attention"] * 2}, ["layer_types", "use_sliding_window"]),
        ("qwen3_windows", {"layer_types": ["linear_attention"] * 2}, ["layer_types"]),
        ("qwen3", {"num_key_value_heads": 3}, ["num_key_value_heads"]),
    ],
)
def test_an_unsupported_config_value_is_refused_by_name(experiment, name, settings, words):
    job = experiment(name)
    job.write_model(job.model | settings)
    job.attempt().failed("config", *words)


@pytest.mark.parametrize(("key", "value"), [("sliding_window", 0), ("partial_rotary_factor", 0.5)])
def test_a_number_out_of_range_is_blamed_on_the_folder(experiment, key, value):
    job = experiment("mistral")
    job.write_model(job.model | {key: value})
    job.attempt().failed("data", key, "model/config.json")


def test_a_missing_key_is_blamed_on_the_folders_config(experiment):
    job = experiment("mistral")
    job.write_model({"model_type": "mlp", "task": "classification", "num_labels": 2})
    planned = job.attempt("--ranks=1", "--no-data", "data.seq_len=null", verb="plan")
    planned.failed("data", "input_shape is required", "model/config.json")


@pytest.mark.parametrize(
    ("name", "family", "word"),
    [
        ("qwen2", "mistral", "_proj.bias"),
        ("qwen3", "mistral", "_norm.weight"),
        ("mistral", "qwen2", "_proj.bias"),
    ],
)
def test_the_weights_of_another_family_are_refused_by_name(experiment, name, family, word):
    job = experiment(name)
    own = ("architectures", "max_window_layers", "use_sliding_window")  # these would be refused first
    job.write_model(job.model | {"model_type": family} | dict.fromkeys(own))
    job.attempt().failed("data", word)


def test_a_tied_model_with_a_head_of_its_own_is_refused(experiment):
    job = experiment("llama")
    job.write_model(job.model | {"tie_word_embeddings": True})
    job.attempt().failed("data", "lm_head.weight", "tie_word_embeddings")


def test_an_unknown_tensor_is_refused_by_name(experiment):
    job = experiment("gpt2")
    job.write_model(weights=job.weights | {"transformer.h.0.attn.gate.weight": np.ones(32, np.float32)})
    job.attempt().failed("data", "h.0.attn.gate.weight")


@pytest.mark.parametrize("tensor", ["model.layers.1.self_attn.k_proj.weight", "lm_head.weight"])
def test_a_missing_tensor_is_refused_by_name(experiment, tensor):
    job = experiment("llama")
    del job.weights[tensor]
    job.write_model()
    job.attempt().failed("data", tensor)


def test_a_transposed_tensor_is_refused_by_name(experiment):
    job = experiment("llama")
    tensor = "model.layers.0.mlp.up_proj.weight"
    job.write_model(weights=job.weights | {tensor: job.weights[tensor].T.copy()})
    job.attempt(layout=Layout(tensor=2)).failed("data", tensor, "48", "32")


def test_a_truncated_file_is_refused_by_name(experiment):
    job = experiment("llama")
    file = job.folder / "model/model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    job.attempt().failed("data", "model.safetensors")


@pytest.mark.parametrize("name", ["gpt2_untied", "llama"])
def test_an_export_loads_again(experiment, name):
    job = experiment(name)
    run = job.train("train.steps=2", "precision=bf16", layout=Layout(tensor=2))
    assert {name: (value.shape, value.dtype) for name, value in run.weights().items()} == {
        name: (value.shape, value.dtype) for name, value in job.weights.items()
    }
    reloaded = job.evaluate(f"model.from={run.output / 'model'}", "precision=bf16", layout=Layout(tensor=2))
    assert reloaded["eval_loss"] == pytest.approx(run["eval_loss"][-1], abs=FP32_TOLERANCE)


@pytest.mark.parametrize("version", [4, 5])
def test_an_export_has_the_rope_keys_of_transformers_4(experiment, version):
    """Version 4 ignores rope_parameters, and would quietly run with its default angles."""
    job = experiment("llama")
    if version == 5:
        job.write_model(in_the_spelling_of_transformers_5(job.model))
    config = json.loads((job.train("train.steps=1").output / "model/config.json").read_text())
    assert config["rope_theta"] == job.model["rope_theta"]
    assert job.model["rope_scaling"].items() <= config["rope_scaling"].items()


@pytest.mark.parametrize("name", ["mistral", "qwen2_windows", "qwen3_windows"])
def test_a_config_that_transformers_saved_loads_and_means_the_same_once_exported(experiment, name):
    import transformers

    job = experiment(name)
    config = transformers.AutoConfig.from_pretrained(job.folder / "model")
    config.save_pretrained(job.folder / "model")
    run = job.assert_starts_like_pytorch()
    exported = transformers.AutoConfig.from_pretrained(run.output / "model").to_dict()
    differences = {key for key, value in config.to_dict().items() if exported[key] != value}
    assert differences <= {"_name_or_path", "dtype", "transformers_version"}


@pytest.mark.parametrize(
    ("name", "fresh"),
    [
        ("gpt2", True),
        ("gpt2_untied", False),
        ("llama", False),
        ("llama_tied", True),
        ("mistral", True),
        ("qwen2_windows", True),
        ("qwen3_windows", True),
        *((name, True) for name in RELATIVES),
    ],
)
def test_transformers_gets_the_same_loss_from_an_export(experiment, name, fresh):
    import torch

    from make_reference import load, mean_loss, samples

    job = experiment(name)
    if fresh:
        job.config["model"] = {key: value for key, value in job.model.items() if value is not None}
    run = job.train(layout=TWO_BY_TWO)
    loss = mean_loss(load(run.output / "model", torch.float64), *samples(ALL_CASES[name].data, "eval"))
    assert run["eval_loss"][-1] == pytest.approx(loss.item(), abs=FP32_TOLERANCE)
