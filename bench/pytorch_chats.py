"""The side of transformers and PEFT in chats.py. It trains what a Lockstep config says, and logs as Lockstep.

The tokens and the loss mask are those that `lockstep prepare` wrote, and are in memory before the first step.
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM

from peer import Work, work_of_steps

IGNORED = -100

Row = tuple[Tensor, Tensor]
"""Tokens and labels."""


def read_rows(path: str, count: int) -> list[Row]:
    with h5py.File(path) as file:
        pairs = zip(file["tokens"][:count], file["loss_mask"][:count], strict=True)
        rows = [(torch.tensor(ids.astype("int64")), torch.tensor(mask) == 0) for ids, mask in pairs]
    return [(ids, ids.masked_fill(ignored, IGNORED)) for ids, ignored in rows]


def passes(batch: list[Row], most_tokens: int) -> Iterator[list[Row]]:
    """Each has as many of the next rows as fit once they are padded, and at least one."""
    rows: list[Row] = []
    for row in batch:
        if rows and (len(rows) + 1) * max(len(ids) for ids, _ in (*rows, row)) > most_tokens:
            yield rows
            rows = []
        rows.append(row)
    yield rows


def load_model(config: dict[str, Any]) -> Any:
    """The key `adapter`, which is not Lockstep's, names a PEFT folder to start from."""
    lora = config.get("finetune", {}).get("lora")
    # Frozen weights need no FP32 copy, which autocast would convert in every pass.
    dtype = torch.bfloat16 if lora and config["precision"] == "bf16" else torch.float32
    model = AutoModelForCausalLM.from_pretrained(
        config["model"]["from"], dtype=dtype, attn_implementation="sdpa"
    )
    if "adapter" in config:
        model = PeftModel.from_pretrained(model, config["adapter"], is_trainable=True)
    elif lora:
        adapters = LoraConfig(r=lora["rank"], lora_alpha=2 * lora["rank"], target_modules="all-linear")
        model = get_peft_model(model, adapters)
    return model.to(config["device"]).train()


def compile_blocks(model: Any) -> None:
    """The blocks share one graph, which saves minutes."""
    for block in model.get_decoder().layers:
        block.compile(dynamic=True)


def train(config: dict[str, Any], most_tokens: int, compiled: bool) -> Iterator[dict[str, object]]:
    device, size, steps = config["device"], config["train"]["batch_size"], config["train"]["steps"]
    rows = read_rows(config["data"]["train"], size * steps)
    model = load_model(config)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=config["optimizer"]["lr"], weight_decay=0, fused=True)
    if compiled:
        compile_blocks(model)

    start = time.perf_counter()
    for step in range(steps):
        batch = rows[step * size : (step + 1) * size]
        targets = sum(int((labels[1:] != IGNORED).sum()) for _, labels in batch)
        total, computed = torch.zeros((), device=device), 0
        for chosen in passes(batch, most_tokens):
            # No real token sees padding on the right, and without a mask SDPA takes its fastest kernel.
            ids = pad_sequence([ids for ids, _ in chosen], batch_first=True).to(device)
            labels = pad_sequence([labels for _, labels in chosen], True, IGNORED).to(device)
            with torch.autocast(device, torch.bfloat16, enabled=config["precision"] == "bf16"):
                loss = model(ids, labels=labels, num_items_in_batch=targets, use_cache=False).loss
            loss.backward()
            total += loss.detach()
            computed += ids[:, 1:].numel()
        optimizer.step()
        optimizer.zero_grad()
        mean = total.item()  # which waits for the device
        previous, start = start, time.perf_counter()
        yield {"step": step + 1, "loss": mean, "computed_tokens": computed, "step_s": start - previous}


def timed(config: dict[str, Any], warmup: int, most_tokens: int, compiled: bool) -> Work:
    return work_of_steps(train(config, most_tokens, compiled), warmup)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--pass-tokens", type=int, default=0, help="default: one chat a pass")
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()
    config = json.loads(options.config.read_text())
    Path(config["output"]).mkdir()
    with Path(config["output"], "metrics.jsonl").open("w") as log:
        for line in train(config, options.pass_tokens, options.compile):
            print(json.dumps(line), file=log, flush=True)


if __name__ == "__main__":
    main()
