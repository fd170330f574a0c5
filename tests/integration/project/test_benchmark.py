"""The benchmark is fair only if both frameworks train the same models."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from harness import BIN, FP32_TOLERANCE, ROOT

sys.path.append(str(ROOT / "bench"))

import contenders  # noqa: E402
from token_file import write_tokens  # noqa: E402
from workloads import WORKLOADS  # noqa: E402

GPT2_PARTS = {
    "attention_norm": ["ln_1"],
    "qkv": ["attn.c_attn"],
    "projection": ["attn.c_proj"],
    "mlp_norm": ["ln_2"],
    "up": ["mlp.c_fc"],
    "down": ["mlp.c_proj"],
}
LLAMA_PARTS = {
    "attention_norm": ["input_layernorm"],
    "qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "projection": ["self_attn.o_proj"],
    "mlp_norm": ["post_attention_layernorm"],
    "up": ["mlp.gate_proj", "mlp.up_proj"],
    "down": ["mlp.down_proj"],
}
GPT2_ENDS = {
    "tokens": "transformer.wte.weight",
    "positions": "transformer.wpe.weight",
    "head.norm.weight": "transformer.ln_f.weight",
    "head.norm.bias": "transformer.ln_f.bias",
}
LLAMA_ENDS = {
    "tokens": "model.embed_tokens.weight",
    "head.norm.weight": "model.norm.weight",
    "head.weight": "lm_head.weight",
}


def benchmark_weight(name, weights, is_gpt2):
    """The benchmark's parameter of that name, from tensors as transformers names them."""
    if not name.startswith("blocks."):
        return weights[(GPT2_ENDS if is_gpt2 else LLAMA_ENDS)[name]]
    _, layer, part, kind = name.split(".")
    if is_gpt2:
        return weights[f"transformer.h.{layer}.{GPT2_PARTS[part][0]}.{kind}"].T
    return np.concatenate([weights[f"model.layers.{layer}.{one}.{kind}"] for one in LLAMA_PARTS[part]])


@pytest.mark.parametrize("name", WORKLOADS)
def test_both_models_have_as_many_parameters(tmp_path, name):
    import torch

    from pytorch_models import Decoder, padded
    from transformers_model import TransformersDecoder

    workload, config = WORKLOADS[name], tmp_path / "experiment.yaml"
    config.write_text(json.dumps(contenders.experiment(workload, tmp_path / "none.h5", tmp_path / "run")))
    plan = [BIN / "lockstep", "plan", config, "--ranks=1", "--no-data", "--json"]
    planned = json.loads(subprocess.run(plan, stdout=subprocess.PIPE, check=False).stdout)
    model = workload.model
    with torch.device("meta"):
        decoder = (
            Decoder(model, workload.length)
            if model.is_handwritten
            else TransformersDecoder(model, workload.length, loops_over_experts=False)
        )
    padding = (
        model.is_handwritten
        * (padded(model.vocabulary) - model.vocabulary)
        * model.width
        * (1 if model.tied else 2)
    )
    assert sum(weight.numel() for weight in decoder.parameters()) - padding == planned["parameters"]


@pytest.mark.parametrize("name", ["gpt2-124m", "llama", "qwen2.5-0.5b"])
def test_both_models_have_the_same_loss_and_gradient_norm(experiment, name):
    import torch

    from pytorch_models import Decoder

    length, model = 16, WORKLOADS[name].model
    is_gpt2 = model.family == "gpt2"
    model = replace(model, layers=2, width=32, heads=4, kv_heads=4 if is_gpt2 else 2, mlp_width=48)
    model = replace(model, vocabulary=64)
    random = np.random.default_rng(1)
    samples = random.integers(model.vocabulary, size=(4, length + 1))

    job = experiment("gpt2")
    job.write_data("samples.h5", {"tokens": samples})
    job.config = {
        "device": "cpu",
        "model": model.config(length),
        "data": {"train": "samples.h5"},
        "train": {"steps": 1, "batch_size": len(samples)},
    }
    # Large weights, so that attention is far from uniform, no gain is 1 and no bias is 0.
    weights = {
        key: (value + random.normal(0, 0.2, value.shape)).astype(np.float32)
        for key, value in job.train().weights().items()
    }
    job.write_model(model.config(length), weights)
    job.config["model"] = {"from": "model"}
    run = job.train()

    decoder = Decoder(model, length)
    for key, parameter in decoder.named_parameters():
        parameter.detach().copy_(torch.tensor(benchmark_weight(key, weights, is_gpt2)))
    loss = decoder(torch.tensor(samples))
    loss.backward()
    norm = torch.cat([parameter.grad.flatten() for parameter in decoder.parameters()]).norm()
    assert run["loss"] == [pytest.approx(loss.item(), abs=FP32_TOLERANCE)]
    assert run["grad_norm"] == [pytest.approx(norm.item(), abs=FP32_TOLERANCE)]


def test_a_token_costs_six_flops_a_weight_and_half_of_attention():
    block = 384 * (384 + 128 + 128) + 384 * 384 + 3 * 384 * 1024
    attention_forward = 2 * (2 * 512 * 384) // 2
    expected = 6 * (6 * block + 8192 * 384) + 6 * 3 * attention_forward
    assert WORKLOADS["llama"].model.flops_per_token(512) == expected


def test_the_tokens_cover_the_vocabulary(tmp_path):
    write_tokens(tmp_path / "tokens.npy", 70_000, 100)
    assert sorted(np.load(tmp_path / "tokens.npy")) == list(range(70_000))


def test_lockstep_is_measured_without_torch(tmp_path):
    command = [sys.executable, ROOT / "bench/compare.py", "shakespeare", "--only=lockstep-2x1", "--steps=3"]
    command += ["--rounds=1", f"--program={BIN / 'lockstep'}", f"--json={tmp_path / 'report.json'}"]
    printed = subprocess.check_output(command, text=True)
    (result,) = json.loads((tmp_path / "report.json").read_text())["shakespeare"]["contenders"].values()
    (measured,) = result["rounds"]
    assert result["tokens_per_s"] == 12 * 64 / sorted(measured["step_s"])[1]
    assert f"| Lockstep | 2 × 1 | {result['tokens_per_s']:,.0f} |" in printed
    # Each rank holds over 800,000 weights, with their gradients and two moments.
    assert 2 * 16 * 800_000 < measured["training_peak_bytes"] <= measured["run_peak_bytes"]


def test_the_chats_have_the_lengths_that_were_asked_for_and_speed_counts_real_tokens(tmp_path):
    sides = ["lockstep", "single", "padded"]
    command = [sys.executable, ROOT / "bench/chats.py", "lora-fp32", "--model=tiny", "--batch-size=5"]
    command += ["--chats=15", "--median=30", "--longest=700", "--steps=2", f"--only={','.join(sides)}"]
    command += [f"--program={BIN / 'lockstep'}", f"--keep={tmp_path}", f"--json={tmp_path / 'report.json'}"]
    subprocess.run(command, check=True)

    # The tiny model has a token for each word, and three more for each message.
    chats = [json.loads(line)["messages"] for line in (tmp_path / "chats.jsonl").read_text().splitlines()]
    lengths = [sum(len(message["content"].split()) + 3 for message in chat) for chat in chats]
    assert (len(lengths), np.median(lengths), max(lengths)) == (15, 30, 700)
    results = json.loads((tmp_path / "report.json").read_text())["lora-fp32"]["contenders"]
    assert list(results) == sides
    # Only the longest row's last token is beyond the sequence length.
    assert sum(step["tokens"] for step in results["lockstep"]["steps"]) == sum(lengths) - 1
    for result in results.values():
        seconds = sum(step["step_s"] for step in result["steps"][1:])
        assert result["tokens_per_s"] == pytest.approx(sum(length - 1 for length in lengths[5:]) / seconds)


def test_features_agree_with_their_peers_and_are_ranked_worst_first(tmp_path):
    command = [sys.executable, ROOT / "bench/features.py", "parallel-zero3", "prepare-i?x", "--size=tiny"]
    command += ["--seed=3", f"--program={BIN / 'lockstep'}", f"--json={tmp_path / 'report.json'}"]
    printed = subprocess.check_output(command, text=True)
    results = json.loads((tmp_path / "report.json").read_text())["features"]
    for result in results.values():
        (ours,), (theirs,) = result["lockstep"], result["peers"]
        assert result["ratio"] == theirs["seconds"] / ours["seconds"]
        assert ours["values"] == pytest.approx(theirs["values"], abs=FP32_TOLERANCE)
    ranked = [line.split()[1] for line in printed.splitlines() if line.startswith("| p")]
    assert ranked == sorted(["parallel-zero3", "prepare-idx"], key=lambda name: results[name]["ratio"])
