"""Trains the cases of task_cases.py with float64 PyTorch and transformers, and writes results/CASE.json.

With --compare it writes nothing, and prints how far PyTorch itself strays from those results in float32, or
under autocast to bfloat16. A case is fit for the tests only if float32 stays well within their tolerance.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
import transformers
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from transformers.core_model_loading import revert_weight_conversion

import cases
import torch_tasks
from make_reference import print_drift, write
from task_cases import TASK_CASES
from torch_optimizers import Schedule, matches, optimizer_of


def batches(section, count):
    """The samples of each step."""
    size = section["batch_size"]
    total = section["epochs"] * count if "epochs" in section else section["steps"] * size
    return (torch.arange(total) % count).split(size)


def start_training(model, frozen):
    model.train()
    for name, module in model.named_modules():
        if matches(frozen, f"{name}.running_mean"):
            module.eval()


def fingerprints(model, initial):
    final = model.state_dict()
    if isinstance(model, transformers.PreTrainedModel):
        final = revert_weight_conversion(model, final)  # to the names in files
    names = [name for name in initial if final[name].is_floating_point()]
    return {name: cases.fingerprint(name, initial[name], final[name].numpy()) for name in names}


def train(case, dtype):
    narrow = torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16, cache_enabled=False)
    dtype = torch.promote_types(dtype, torch.float32)
    config, initial = case.config(), case.initial_weights()
    with tempfile.TemporaryDirectory() as folder:
        cases.write_model(Path(folder), case.model, initial)
        model = torch_tasks.load(case, Path(folder), dtype)
    training, held_out = (torch_tasks.samples(case, split, dtype) for split in ("train", "eval"))
    steps = batches(config["train"], len(next(iter(training.values()))))

    section, frozen = config["optimizer"], config.get("finetune", {}).get("freeze", [])
    weights = {name: weight for name, weight in model.named_parameters() if not matches(frozen, name)}
    optimizers = [optimizer_of(name, weight, section) for name, weight in weights.items()]
    schedule = Schedule(config["schedule"], section["lr"], len(steps))
    # With a decay of 0, the average is the model.
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(section.get("ema_decay", 0)))

    result = defaultdict(list, eval_samples=len(next(iter(held_out.values()))))
    result["initial_eval_loss"] = torch_tasks.evaluate(case, model, held_out)["eval_loss"]
    for step, indices in enumerate(steps, 1):
        start_training(model, frozen)
        model.zero_grad()
        with narrow:
            loss = torch_tasks.loss(case, model, torch_tasks.rows(training, indices))
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(weights.values(), section["clip_norm"])
        rate = schedule.rate(step)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * rate / section["lr"]
            optimizer.step()
        average.update_parameters(model)

        metrics = {"loss": loss.item(), "grad_norm": norm.item(), "lr": rate}
        if step % config["train"]["eval_every"] == 0 or step == len(steps):
            with narrow:
                metrics |= torch_tasks.evaluate(case, average.module, held_out)
            schedule.observe(metrics["eval_loss"])
        for key, value in metrics.items():
            result[key].append(value)

    assert max(result["grad_norm"]) > 1.2 * section["clip_norm"], "the case never really clips"
    if case.predicts:
        result["predictions"] = torch_tasks.outputs(case, average.module, held_out).round(decimals=6).tolist()
    if "ema_decay" in section:
        result["raw_weights"] = fingerprints(model, initial)
    return result | {"weights": fingerprints(average.module, initial)}


def print_worst_gap(name, result):
    """What the tests hold to their tolerance, besides the weights."""
    keys = result.keys() & {"loss", "grad_norm", "eval_loss", "eval_accuracy", "predictions"}
    gap, key = max((np.abs(np.subtract(result[key], cases.expected(name)[key])).max(), key) for key in keys)
    print(f"{'':30} at worst {gap:.1e} (absolute), in {key}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(TASK_CASES), metavar="CASE", help="by default, all")
    parser.add_argument("--compare", nargs="+", choices=["float32", "bfloat16"], default=[])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    for name in arguments.names:
        for precision in arguments.compare:
            result = train(TASK_CASES[name], getattr(torch, precision))
            print_drift(name, precision, result)
            print_worst_gap(name, result)
        if not arguments.compare:
            write(name, train(TASK_CASES[name], torch.float64))


if __name__ == "__main__":
    main()
