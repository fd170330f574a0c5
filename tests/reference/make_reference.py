"""Trains the cases of cases.py and variants.py with float64 PyTorch, and writes results/CASE.json.

It needs torch, transformers, peft and gguf.

With --compare it writes nothing, and prints how far PyTorch itself strays from those results in a narrower
type. The integration tests' tolerances rest on these figures.

The loss is computed here, because transformers' own casts the logits to float32. Its Llama still computes
RMSNorm and the rope angles in float32, which leaves errors near 1e-7.
"""

import argparse
import json
import math
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

import cases
import finetuning
from cases import DOCUMENT_END, IGNORED, LENGTH, OPTIMIZER, SCHEDULE, TRAIN
from variants import ALL_CASES

FP16_LOSS_SCALE = 1024


def samples(kind, split):
    """Tokens and labels, a row a sample, with the labels aligned to the tokens as in transformers."""
    tokens, labels = [], []
    for datasets in cases.data_files(kind, split).values():
        inputs = datasets["tokens"].astype(np.int64)
        targets = (
            datasets["labels"] if kind == "targets" else np.where(datasets["loss_mask"], inputs, IGNORED)
        )
        for rows, array in ((tokens, inputs), (labels, targets)):
            rows.append(
                torch.tensor(array).unfold(0, LENGTH + 1, LENGTH) if array.ndim == 1 else torch.tensor(array)
            )
    return torch.cat(tokens), torch.cat(labels)


def load(folder, dtype):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, attn_implementation="sdpa", output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def logits_by_document(model, row):
    """The model sees each document alone. An end token is the last of its document."""
    starts = (row[:-1] == DOCUMENT_END).nonzero().flatten() + 1
    return torch.cat([model(part[None], use_cache=False).logits[0] for part in row.tensor_split(starts)])


def predict(model, tokens, isolated=False):
    if isolated:
        return torch.stack([logits_by_document(model, row) for row in tokens[:, :-1]])
    return model(tokens[:, :-1], use_cache=False).logits


def accuracy(model, tokens, labels):
    targets = labels[:, 1:]
    return (predict(model, tokens).argmax(-1) == targets)[targets != IGNORED].double().mean()


def mean_loss(model, tokens, labels, isolated=False):
    logits = predict(model, tokens, isolated).double()
    return torch.nn.functional.cross_entropy(
        logits.flatten(0, 1), labels[:, 1:].flatten(), ignore_index=IGNORED
    )


def learning_rate(step):
    peak, floor, warmup = OPTIMIZER["lr"], SCHEDULE["min_lr"], SCHEDULE["warmup_steps"]
    if step <= warmup:
        return peak * step / warmup
    progress = (step - warmup) / (SCHEDULE["decay_steps"] - warmup)
    return floor + (peak - floor) * (1 + math.cos(math.pi * progress)) / 2


def adamw(weights):
    groups = [
        {
            "params": [weight for weight in weights if weight.ndim >= 2],
            "weight_decay": OPTIMIZER["weight_decay"],
        },
        {"params": [weight for weight in weights if weight.ndim < 2], "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, betas=tuple(OPTIMIZER["betas"]), eps=OPTIMIZER["eps"])


def train(case, dtype):
    """The model computes in `dtype`, on a copy of master weights that are float32 at the least."""
    initial = cases.initial_weights(case.model)
    with tempfile.TemporaryDirectory() as folder:
        cases.write_model(Path(folder), case.model, initial)
        model = load(folder, dtype)
    model, working = finetuning.prepare(model, case)
    start = initial | finetuning.initial_adapters(working)
    master = {
        name: torch.tensor(start[name], dtype=torch.promote_types(dtype, torch.float32)) for name in working
    }
    for name, weight in master.items():
        working[name].data.copy_(weight)
    optimizer = adamw(master.values())
    scale = FP16_LOSS_SCALE if dtype == torch.float16 else 1
    tokens, labels = samples(case.data, "train")
    held_out = samples(case.data, "eval")
    isolated = case.data == "documents"

    result = {"loss": [], "grad_norm": [], "lr": [], "eval_loss": [], "eval_samples": len(held_out[0])}
    result["initial_eval_loss"] = mean_loss(model, *held_out, isolated).item()
    for step in range(1, TRAIN["steps"] + 1):
        batch = torch.arange((step - 1) * TRAIN["batch_size"], step * TRAIN["batch_size"]) % len(tokens)
        model.zero_grad()
        loss = mean_loss(model, tokens[batch], labels[batch], isolated)
        (loss * scale).backward()
        for name, weight in master.items():
            weight.grad = working[name].grad.to(weight.dtype) / scale
        norm = torch.nn.utils.clip_grad_norm_(master.values(), OPTIMIZER["clip_norm"])
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(step)
        optimizer.step()
        for name, weight in master.items():
            working[name].data.copy_(weight)

        result["loss"].append(loss.item())
        result["grad_norm"].append(norm.item())
        result["lr"].append(learning_rate(step))
        if step % TRAIN["eval_every"] == 0:
            result["eval_loss"].append(mean_loss(model, *held_out, isolated).item())
            if case.data == "seen":
                result.setdefault("eval_accuracy", []).append(accuracy(model, *held_out).item())

    final = {name: weight.numpy() for name, weight in master.items()}
    if case.finetune:
        return result | finetuning.outcome(model, case, initial, final)
    assert max(result["grad_norm"]) > 1.2 * OPTIMIZER["clip_norm"], "the case never really clips"
    return result | {"weights": {name: cases.fingerprint(name, initial[name], final[name]) for name in final}}


def as_lines(value, indent=""):
    if not isinstance(value, dict) or not value:
        return json.dumps(value)
    lines = ",\n".join(f'{indent}  "{key}": {as_lines(item, indent + "  ")}' for key, item in value.items())
    return f"{{\n{lines}\n{indent}}}"


def write(name, result):
    """A line a key or tensor, with nine decimals, so that a change makes a short diff."""
    result = json.loads(json.dumps(result), parse_float=lambda text: round(float(text), 9))
    result = {"made_with": f"torch {torch.__version__}, transformers {transformers.__version__}"} | result
    (cases.RESULTS / f"{name}.json").write_text(as_lines(result) + "\n")


def print_drift(name, precision, result):
    exact = cases.expected(name)
    loss, norm = (np.abs(np.divide(result[key], exact[key]) - 1).max() for key in ("loss", "grad_norm"))
    weights = max(
        np.abs(np.subtract(value, exact["weights"][key])).max() for key, value in result["weights"].items()
    )
    print(f"{name:20} {precision:9} loss {loss:.1e}, grad_norm {norm:.1e} (relative); weights {weights:.1e}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(ALL_CASES), metavar="CASE", help="by default, all")
    parser.add_argument("--compare", nargs="+", choices=["float32", "bfloat16", "float16"], default=[])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    for name in arguments.names:
        case = ALL_CASES[name]
        for precision in arguments.compare:
            print_drift(name, precision, train(case, getattr(torch, precision)))
        if not arguments.compare:
            write(name, train(case, torch.float64))


if __name__ == "__main__":
    main()
