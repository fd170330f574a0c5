"""Short training runs on the manual's text, and ways to compare two of them."""

import hashlib
import json
import random
import shutil
import struct
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from host import ROOT, Shell, StageFailed

FAMILIES = ("gpt2", "llama")
OTHER_FAMILIES = ("bert", "convnet", "qwen3_5_moe_text")

# Relative. FP32 differs by the order of additions alone. The 16-bit figures are 3 and 12 units of roundoff,
# about three times what PyTorch's own runs stray (tests/reference/make_reference.py --compare).
TOLERANCES = {
    "fp32": {"loss": 1e-4, "grad_norm": 1e-4},
    "fp8": {"loss": 2**-6, "grad_norm": 2**-3},
    "bf16": {"loss": 3 * 2**-8, "grad_norm": 12 * 2**-8},
}

# NCCL refuses two ranks on one GPU unless it takes them for separate hosts, which then talk over sockets.
SHARED_GPU = ["NCCL_NET=Socket", "NCCL_IB_DISABLE=1", "NCCL_NVLS_ENABLE=0"]


@dataclass(frozen=True)
class Job:
    config: Path
    output: Path
    printed: str
    steps: list[dict[str, Any]]


@dataclass(frozen=True)
class Result:
    label: str
    curves: dict[str, list[float]]
    weights_digest: str


def config(family: str, tiny: bool) -> dict[str, object]:
    """GPT-2 has dropout, so it runs our attention. Llama and BERT have none, so in BF16 they run cuDNN's."""
    width, layers, length, steps = (32, 1, 8, 4) if tiny else (256, 2, 128, 8)
    models: dict[str, dict[str, object]] = {
        "gpt2": {"n_embd": width, "n_layer": layers, "n_head": 4, "n_positions": length}
        | dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), 0.1),
        "llama": {
            "hidden_size": width,
            "intermediate_size": 2 * width,
            "num_hidden_layers": layers,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
        },
        "bert": {
            "hidden_size": width,
            "intermediate_size": 2 * width,
            "num_hidden_layers": layers,
            "num_attention_heads": 4,
            "attention_probs_dropout_prob": 0,
        },
        # Every expert is chosen, since rounding would send a token to others.
        "qwen3_5_moe_text": {
            "hidden_size": width,
            "num_hidden_layers": 2,
            "layer_types": ["linear_attention", "full_attention"],
        }
        | {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": width // 2, "rms_norm_eps": 1e-3}
        | dict.fromkeys(
            ("linear_num_key_heads", "linear_num_value_heads", "num_experts", "num_experts_per_tok"), 2
        )
        | dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), width // 2)
        | dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size"), width),
        "convnet": {"channels": [8] if tiny else [32, 64], "num_labels": 10},
    }
    text: dict[str, object] = {"train": "text.h5", "seq_len": length}
    data: dict[str, dict[str, object]] = {
        "bert": text | {"mask_token": 258, "special_tokens": [], "mask_probability": 0.5},
        "convnet": {"train": "images.h5", "crop": 4 if tiny else 28},
    }
    return {
        "precision": "fp32",
        "model": {"model_type": family}
        | models[family]
        | ({} if family == "convnet" else {"vocab_size": 259}),
        "data": data.get(family, text),
        "train": {
            "steps": steps,
            "batch_size": 3 if tiny else 7,
            "micro_batch_size": 2,
            "allow_accumulation": True,
        },
        "optimizer": {"type": "adamw", "lr": 3e-4, "eps": 1e-5, "weight_decay": 0.1, "clip_norm": 1.0},
        # The rate changes every step, which a graph that froze it would miss.
        "schedule": {"type": "cosine", "warmup_steps": 2, "min_lr": 3e-5},
        "parallel": {"bucket_size": "16KiB" if tiny else "1MiB"},
    }


def prepare_text(shell: Shell) -> None:
    if not (shell.host.scratch / "text.h5").exists():
        pages = sorted(map(str, ROOT.glob("docs/**/*.md")))
        shell.run([shell.host.lockstep, "prepare", "text", *pages, "-o", "text.h5", "--tokenizer", "bytes"])


def prepare_images(shell: Shell) -> None:
    """Noise, with labels that count up."""
    if (shell.host.scratch / "images.h5").exists():
        return
    count, side = 60, 32
    pixels = random.Random(1).randbytes(count * side * side * 3)
    (shell.host.scratch / "images.idx").write_bytes(struct.pack(">5I", 0x804, count, side, side, 3) + pixels)
    (shell.host.scratch / "labels.idx").write_bytes(struct.pack(">2I", 0x801, count) + bytes(range(10)) * 6)
    shell.run([shell.host.lockstep, "prepare", "idx", "images.idx", "labels.idx", "-o", "images.h5"])


def on_ranks(command: list[str], ranks: int, gpus: int) -> list[str]:
    if ranks == 1:
        return command
    mpirun = ["mpirun", "--oversubscribe", "--bind-to", "none"]
    if gpus >= ranks:
        return [*mpirun, "-n", str(ranks), *command]
    for rank in range(ranks):
        mpirun += ["-n", "1", "env", f"NCCL_HOSTID=gpu-check-{rank}", *SHARED_GPU, *command, ":"]
    return mpirun[:-1]


def launch(shell: Shell, family: str, *overrides: str, device: str = "cuda", ranks: int = 1) -> Job:
    (prepare_images if family == "convnet" else prepare_text)(shell)
    folder = Path(tempfile.mkdtemp(dir=shell.host.scratch))
    file, output = folder / "experiment.yaml", folder / "run"
    file.write_text(json.dumps(config(family, tiny=shell.host.emulated)))
    command = [shell.host.lockstep, "train", str(file), f"output={output}", f"device={device}", *overrides]
    printed = shell.run(on_ranks(command, ranks, shell.host.gpus))
    shutil.rmtree(output / "checkpoints")  # those of the timed models take gigabytes

    metrics = (output / "metrics.jsonl").read_text()
    shell.note(metrics)
    steps = [json.loads(line) for line in metrics.splitlines()]
    if not steps or any(step.get("skipped") for step in steps):
        raise StageFailed(f"{' '.join([family, *overrides])} skipped steps on {device}")
    return Job(file, output, printed, steps)


def train(shell: Shell, family: str, *overrides: str, device: str = "cuda", ranks: int = 1) -> Result:
    job = launch(shell, family, *overrides, device=device, ranks=ranks)
    curves = {key: [step[key] for step in job.steps] for key in ("loss", "grad_norm")}
    digest = hashlib.sha256((job.output / "model/model.safetensors").read_bytes()).hexdigest()
    return Result(" ".join([family, *overrides]), curves, digest)


def expect_same_bits(result: Result, other: Result) -> None:
    if result.curves != other.curves:
        raise StageFailed(f"{result.label}: the losses or gradient norms differ")
    if result.weights_digest != other.weights_digest:
        raise StageFailed(f"{result.label}: the final weights differ")


def expect_close(result: Result, expected: Result, precision: str) -> float:
    """Returns the largest relative difference."""
    largest = 0.0
    for key, tolerance in TOLERANCES[precision].items():
        for step, (value, wanted) in enumerate(zip(result.curves[key], expected.curves[key], strict=True), 1):
            difference = abs(value / wanted - 1)
            if difference > tolerance:
                raise StageFailed(f"{result.label}: {key} at step {step} is {value}, expected {wanted}")
            largest = max(largest, difference)
    return largest
