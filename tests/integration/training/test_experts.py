"""What has gone wrong with experts in other trainers, and the forms in which folders hold them."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

from harness import FP32_TOLERANCE, Layout, assert_close, assert_same_bits, needs_emulator
from modern import assert_follows, assert_same_function, job_for
from modern_cases import MIXTURES

EXPERTS_APART = Layout(data=2, expert=2)
LAYOUTS = [
    Layout(micro_batch=1),
    Layout(data=3),
    Layout(data=4, expert=2, zero=2, micro_batch=1),
    Layout(data=2, expert=2, tensor=2, sequence=True),
]


def edit_weights(job, change):
    file = job.folder / "model/model.safetensors"
    save_file(
        {name: change(name, values) for name, values in load_file(file).items()}, file, {"format": "pt"}
    )


def use_plain_sgd(job):
    """Adam would hide a gradient that is too large by a factor."""
    import torch

    job.config["optimizer"] = {"type": "sgd", "momentum": 0, "weight_decay": 0} | {
        key: job.config["optimizer"][key] for key in ("lr", "clip_norm")
    }
    return lambda named: torch.optim.SGD(named.values())


@pytest.mark.parametrize("trained", ["mlp.gate", "experts"])
def test_the_gradients_of_routers_and_of_experts_are_the_same_on_every_layout(experiment, trained):
    import row_by_row

    job = job_for(experiment, "qwen3_moe", router_aux_loss_coef=3.0)
    job.config["finetune"] = {"trainable": [trained]}
    model = row_by_row.load(job.folder / "model")
    for name, weight in model.named_parameters():
        weight.requires_grad_(f".{trained}." in name)
    curves = row_by_row.train(model, "masked", use_plain_sgd(job), steps=4)
    assert min(curves["grad_norm"]) > 100 * FP32_TOLERANCE
    for layout in LAYOUTS:
        run = job.train("train.steps=4", layout=layout)
        assert_follows(run, curves)
    assert_same_function(row_by_row.load(run.output / "model"), model)


def test_nothing_is_balanced_unless_a_config_asks_for_it(experiment):
    import row_by_row

    job = job_for(experiment, "mixtral", output_router_logits=False)
    curves = row_by_row.train(row_by_row.load(job.folder / "model"), "masked", steps=2)
    assert curves.pop("model/balance_loss") == [0, 0]
    plain = job.train("train.steps=2")
    assert_follows(plain, curves)
    assert not plain["model/balance_loss"]
    assert job.train("train.steps=1", "model.router_aux_loss_coef=0.05")["model/balance_loss"][0] > 0.1

    job.config["model"] = {"model_type": "deepseek_v3"} | MIXTURES["deepseek_v3"] | {"bias_update_rate": None}
    assert not job.train("train.steps=1").weights()["model.layers.1.mlp.gate.e_score_correction_bias"].any()


@pytest.mark.parametrize("emulated", [False, pytest.param(True, marks=needs_emulator)])
def test_all_tokens_may_go_to_one_expert(experiment, emulated):
    """One rank's rows are then all spare, and the emulator's fresh memory is NaNs."""
    import row_by_row

    job = job_for(experiment, "gpt_oss", num_experts_per_tok=1)
    edit_weights(
        job,
        lambda name, values: (
            values + 30 * (np.arange(8) == 6).astype(np.float32) if "router.bias" in name else values
        ),
    )
    curves = row_by_row.train(row_by_row.load(job.folder / "model"), "masked", steps=3)
    run = job.train(
        "train.steps=3", f"faults.detect_anomaly={emulated}", layout=EXPERTS_APART, emulated=emulated
    )
    assert run["model/max_expert_load"] == [8] * 3
    assert run["model/idle_experts"] == [7 / 8] * 3
    assert_follows(run, curves)


def test_recompute_breaks_ties_alike_and_counts_the_load_once(experiment):
    job = job_for(experiment, "deepseek_v3")
    edit_weights(job, lambda name, values: 0 * values if ".gate." in name else values)
    kept = job.train("train.steps=3", layout=EXPERTS_APART)
    again = job.train("train.steps=3", "train.recompute=full", layout=EXPERTS_APART)
    assert_same_bits(again, kept)
    assert again["model/max_expert_load"] == kept["model/max_expert_load"]
    # The first three of twelve take every token, and so only their biases fall.
    assert (again["model/max_expert_load"][0], again["model/idle_experts"][0]) == (4, 0.75)
    first = job.train("train.steps=1", "train.recompute=full").weights()
    assert_allclose(first["model.layers.1.mlp.gate.e_score_correction_bias"], [-0.01] * 3 + [0.01] * 9)


def test_large_biases_keep_their_small_steps_through_bf16_a_checkpoint_and_an_export(experiment):
    from safetensors import safe_open

    name = "model.layers.2.mlp.gate.e_score_correction_bias"
    job = job_for(experiment, "deepseek_v3", bias_update_rate=0.001)
    edit_weights(job, lambda key, values: values + 7 if "correction" in key else values)
    start = load_file(job.folder / "model/model.safetensors")[name]
    job.train("precision=bf16", "train.steps=1", output="run")
    job.train("precision=bf16", "train.steps=3", output="run", layout=EXPERTS_APART)
    job.command("export", "run", "out", "--dtype=bf16").succeeded()
    with safe_open(job.folder / "out/model.safetensors", "np") as file:
        steps = (file.get_tensor(name) - start) / 0.001
    assert_allclose(steps, steps.round(), atol=0.01)
    assert np.abs(steps.round()).max() == 3


def test_a_skipped_step_leaves_the_bias_alone(experiment):
    job = job_for(experiment, "deepseek_v3")
    edit_weights(
        job, lambda name, values: 1e30 * values if name in {"model.norm.weight", "lm_head.weight"} else values
    )
    del job.config["data"]["eval"], job.config["train"]["eval_every"]
    run = job.attempt("train.steps=1").failed("numerical", "no model")
    assert run.skipped_steps() == [1]
    job.command("export", run.output, run.output / "model").succeeded()
    name = "model.layers.1.mlp.gate.e_score_correction_bias"
    assert_array_equal(run.weights()[name], load_file(job.folder / "model/model.safetensors")[name])


@pytest.mark.parametrize("family", ["gpt_oss", "deepseek_v3"])
def test_a_run_resumes_on_other_shares_of_the_experts(experiment, family):
    job = job_for(experiment, family)
    whole = job.train()
    for steps, layout in (
        (4, Layout(data=4, expert=2, zero=3)),
        (8, Layout(tensor=2)),
        (12, Layout(data=4, expert=4)),
    ):
        run = job.train(f"train.steps={steps}", output="moved", layout=layout)
    for key in ("loss", "grad_norm"):
        assert_allclose(run[key], whole[key], rtol=0, atol=FP32_TOLERANCE)


@pytest.mark.parametrize("optimizer", ["muon", "lamb"])
def test_optimizers_that_see_whole_tensors_do_not_depend_on_the_layout(experiment, optimizer):
    job = job_for(experiment, "gpt_oss")
    job.config["optimizer"] = {"type": optimizer, "lr": 0.01, "eps": 1e-4}
    assert_close(
        job.train("train.steps=4", layout=Layout(data=4, expert=2, zero=1)), job.train("train.steps=4")
    )


def test_experts_are_read_fused_as_well_as_apart(experiment):
    apart, fused = (
        job_for(experiment, "mixtral", saving={"save_original_format": is_apart})
        for is_apart in (True, False)
    )
    assert "model.layers.0.mlp.experts.gate_up_proj" in load_file(fused.folder / "model/model.safetensors")
    assert_same_bits(fused.train("train.steps=2"), apart.train("train.steps=2"))


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
def test_quantized_experts_are_exported_as_they_were_trained(experiment, family):
    job = (
        job_for(experiment, family, moe_intermediate_size=32)
        if family == "qwen3_moe"
        else job_for(experiment, family)
    )
    run = job.train("finetune.lora.rank=2", "finetune.quantize=q4_0", "train.steps=6", layout=EXPERTS_APART)
    merged = job.evaluate(f"model.from={run.output / 'model'}")["eval_loss"]
    assert merged == pytest.approx(run["eval_loss"][-1], abs=FP32_TOLERANCE)
    exact = job.train("finetune.lora.rank=2", "train.steps=1")
    assert abs(exact["loss"][0] - run["loss"][0]) > 10 * FP32_TOLERANCE


def in_mxfp4(name, values):
    """Random blocks in the place of the experts' weights, and what transformers makes of them."""
    import torch
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
        return {name: values}, values
    experts, inputs, outputs = values.shape
    blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
    scales = torch.randint(121, 125, blocks.shape[:-1], dtype=torch.uint8)
    wide = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    return {f"{name}_blocks": blocks, f"{name}_scales": scales}, wide.contiguous()


def in_fp8(name, values):
    import torch

    if not name.endswith("_proj.weight"):
        return {name: values}, values
    scales = 0.01 + 0.01 * torch.rand([(size + 127) // 128 for size in values.shape])
    each = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[: values.shape[0], : values.shape[1]]
    numbers = (values / each).to(torch.float8_e4m3fn)
    return {name: numbers, f"{name}_scale_inv": scales}, numbers.float() * each


@pytest.mark.parametrize(
    ("family", "keys", "method", "quantize"),
    [
        ("gpt_oss", {"intermediate_size": 64}, "mxfp4", in_mxfp4),
        ("deepseek_v3", {"intermediate_size": 150}, "fp8", in_fp8),
    ],
    ids=["mxfp4", "fp8"],
)
def test_published_quantized_folders_are_widened(experiment, family, keys, method, quantize):
    import safetensors.torch
    import torch

    torch.manual_seed(1)
    job = job_for(experiment, family, **keys)
    plain, packed = job.folder / "model", shutil.copytree(job.folder / "model", job.folder / "packed")
    pairs = {
        name: quantize(name, values)
        for name, values in safetensors.torch.load_file(plain / "model.safetensors").items()
    }
    stored = {name: values for parts, _ in pairs.values() for name, values in parts.items()}
    safetensors.torch.save_file(stored, packed / "model.safetensors")
    safetensors.torch.save_file(
        {name: wide.clone() for name, (_, wide) in pairs.items()}, plain / "model.safetensors"
    )
    config = json.loads((plain / "config.json").read_text())
    (packed / "config.json").write_text(
        json.dumps(config | {"quantization_config": {"quant_method": method}})
    )
    run = job.train("model.from=packed", "train.steps=2", layout=Layout(tensor=2))
    assert_same_bits(run, job.train("train.steps=2", layout=Layout(tensor=2)))
    assert "quantization_config" not in (run.output / "model/config.json").read_text()


@pytest.mark.parametrize("targets", ["gate_proj, up_proj", "w1, w3"])
def test_other_names_of_layers_adapt_the_experts(experiment, targets):
    job = job_for(experiment, "mixtral")
    run = job.train(f"finetune.lora={{rank: 2, targets: [{targets}]}}", "train.steps=2")
    start = load_file(job.folder / "model/model.safetensors")
    changed = {name.split(".")[-2] for name, values in run.weights().items() if (values != start[name]).any()}
    assert changed == {"w1", "w3"}


@pytest.mark.parametrize(
    ("family", "layout", "words"),
    [
        ("mixtral", Layout(data=3, expert=3), ["parallel.expert times parallel.tensor is 3", "4 experts"]),
        ("mixtral", Layout(expert=2), ["parallel.expert", "1 data-parallel replica"]),
        ("mamba2", EXPERTS_APART, ["parallel.expert", "no experts"]),
    ],
    ids=["uneven", "too_few_ranks", "dense"],
)
def test_a_group_that_cannot_share_the_experts_is_refused(experiment, family, layout, words):
    job_for(experiment, family).attempt(layout=layout).failed("config", *words)
