"""Short training runs on the checkout's own text, and ways to compare two of them."""

import hashlib
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from host import ROOT, Shell, StageFailed

FAMILIES = ("gpt2", "llama")

# Relative. FP32 differs by the order of additions alone. The 16-bit figures are 3 and 12 units of roundoff,
# about three times what PyTorch's own runs stray (tests/reference/make_reference.py --compare).
TOLERANCES = {
    "fp32": {"loss": 1e-4, "grad_norm": 1e-4},
    "bf16": {"loss": 3 * 2**-8, "grad_norm": 12 * 2**-8},
}

# NCCL refuses two ranks on one GPU unless it takes them for separate hosts, which then talk over sockets.
SHARED_GPU = ["NCCL_NET=Socket", "NCCL_IB_DISABLE=1", "NCCL_NVLS_ENABLE=0"]


@dataclass(frozen=True)
class Result:
    label: str
    curves: dict[str, list[float]]
    weights_digest: str


def config(family: str, tiny: bool) -> dict[str, object]:
    """GPT-2 has dropout, so it runs our attention. Llama has none, so in BF16 it runs cuDNN's."""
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
    }
    return {
        "model": {"model_type": family, "vocab_size": 259} | models[family],
        "data": {"train": "text.h5", "seq_len": length},
        "train": {"steps": steps, "batch_size": 3 if tiny else 7, "micro_batch_size": 2},
        "optimizer": {"type": "adamw", "lr": 3e-4, "eps": 1e-5, "weight_decay": 0.1, "clip_norm": 1.0},
        # The rate changes every step, which a graph that froze it would miss.
        "schedule": {"type": "cosine", "warmup_steps": 2, "min_lr": 3e-5},
        "parallel": {"bucket_size": "16KiB" if tiny else "1MiB"},
    }


def prepare_text(shell: Shell) -> None:
    if not (shell.host.scratch / "text.h5").exists():
        headers = sorted(map(str, ROOT.glob("core/*.h")))
        shell.run([shell.host.lockstep, "prepare", "text", *headers, "-o", "text.h5", "--tokenizer", "bytes"])


def on_ranks(command: list[str], ranks: int, gpus: int) -> list[str]:
    if ranks == 1:
        return command
    mpirun = ["mpirun", "--oversubscribe", "--bind-to", "none"]
    if gpus >= ranks:
        return [*mpirun, "-n", str(ranks), *command]
    for rank in range(ranks):
        mpirun += ["-n", "1", "env", f"NCCL_HOSTID=gpu-check-{rank}", *SHARED_GPU, *command, ":"]
    return mpirun[:-1]


def train(shell: Shell, family: str, *overrides: str, device: str = "cuda", ranks: int = 1) -> Result:
    prepare_text(shell)
    folder = Path(tempfile.mkdtemp(dir=shell.host.scratch))
    file, output = folder / "experiment.yaml", folder / "run"
    file.write_text(json.dumps(config(family, tiny=shell.host.emulated)))
    command = [shell.host.lockstep, "train", str(file), f"output={output}", f"device={device}", *overrides]
    shell.run(on_ranks(command, ranks, shell.host.gpus))

    label = " ".join([family, *overrides])
    metrics = (output / "metrics.jsonl").read_text()
    shell.note(metrics)
    steps = [json.loads(line) for line in metrics.splitlines()]
    if not steps or any(step.get("skipped") for step in steps):
        raise StageFailed(f"{label} skipped steps on {device}")
    curves = {key: [step[key] for step in steps] for key in ("loss", "grad_norm")}
    return Result(
        label, curves, hashlib.sha256((output / "model/model.safetensors").read_bytes()).hexdigest()
    )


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
