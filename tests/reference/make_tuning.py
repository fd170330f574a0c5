"""Trains the cases of tuning_cases.py in float64, and writes results/CASE.json. It needs `pip install trl`.

The preference losses are TRL's own code. Only ORPO's cross-entropy is written out, since TRL's takes in the
prompt and depends on how a batch is split.
"""

import copy
import tempfile
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import torch
import trl
from datasets.iterable_dataset import ExamplesIterable, IterableDataset
from tokenizers import Tokenizer, models
from torch.nn import functional
from transformers import PreTrainedTokenizerFast
from trl.experimental.cpo import CPOTrainer
from trl.experimental.orpo import ORPOTrainer

import cases
import finetuning
from cases import IGNORED, OPTIMIZER, TRAIN
from make_reference import adamw, learning_rate, load, samples, write
from tuning_cases import STUDENT, TEACHER, TUNING, pairs


def model_of(config):
    with tempfile.TemporaryDirectory() as folder:
        cases.write_model(Path(folder), config, cases.initial_weights(config))
        return load(folder, torch.float64)


class TokenizedTrainer(trl.DPOTrainer):
    def _prepare_dataset(self, dataset, *_):
        return dataset


def with_reference(model, options, scratch):
    words = Tokenizer(models.WordLevel({str(token): token for token in range(cases.VOCABULARY)}, "0"))
    kind = {"dpo": "sigmoid", "ipo": "ipo"}[options["type"]]
    trainer = TokenizedTrainer(
        model,
        None if hasattr(model, "peft_config") else copy.deepcopy(model),
        trl.DPOConfig(
            scratch,
            loss_type=[kind],
            beta=options.get("beta", 0.1),
            max_steps=1,
            use_cpu=True,
            bf16=False,
            report_to=[],
        ),
        train_dataset=IterableDataset(
            ExamplesIterable(lambda: [(0, {"prompt_ids": [1], "chosen_ids": [2], "rejected_ids": [3]})], {})
        ),
        processing_class=PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0", eos_token="2"),
    )

    def loss_of(batch):
        rows = [dict(zip(("prompt_ids", "chosen_ids", "rejected_ids"), pair, strict=True)) for pair in batch]
        trainer.model.train()
        metrics = {"loss": trainer.compute_loss(trainer.model, trainer.data_collator(rows))}
        if kind == "sigmoid":
            logged = trainer._metrics["train"]
            metrics["model/margin"] = logged["rewards/margins"][-1]
            metrics["model/ranked_rightly"] = logged["rewards/accuracies"][-1]
        return metrics

    return loss_of


def without_reference(model, options):
    def mean_log_probability(prompt, answer):
        logits = model(torch.tensor([prompt + answer]), use_cache=False).logits[0, len(prompt) - 1 : -1]
        return -functional.cross_entropy(logits, torch.tensor(answer))

    def loss_of(batch):
        chosen, rejected = (
            torch.stack([mean_log_probability(pair[0], pair[side]) for pair in batch]) for side in (1, 2)
        )
        trainer = SimpleNamespace(accelerator=SimpleNamespace(device="cpu"), beta=options.get("beta", 2))
        if options["type"] == "simpo":
            vars(trainer).update(loss_type="simpo", simpo_gamma=0.5, label_smoothing=0, alpha=0)
            losses, *rewards = CPOTrainer.cpo_loss(trainer, chosen, rejected)
        else:
            odds, *rewards = ORPOTrainer.odds_ratio_loss(trainer, chosen, rejected)
            losses = -chosen - odds
        margins = rewards[0] - rewards[1]
        return {
            "loss": losses.mean(),
            "model/margin": margins.mean(),
            "model/ranked_rightly": (margins > 0).double().mean(),
        }

    return loss_of


def distilled(model, options):
    teacher, temperature, weight = model_of(TEACHER).eval(), options["temperature"], options["weight"]

    def loss_of(batch):
        tokens, labels = (torch.stack(part) for part in zip(*batch, strict=True))
        scored = labels[:, 1:] != IGNORED
        ours, theirs = (each(tokens[:, :-1], use_cache=False).logits[scored] for each in (model, teacher))
        softened = [(logits / temperature).log_softmax(-1) for logits in (ours, theirs.detach())]
        divergence = functional.kl_div(*softened, log_target=True, reduction="batchmean")
        entropy = functional.cross_entropy(ours, labels[:, 1:][scored])
        return {"loss": weight * temperature**2 * divergence + (1 - weight) * entropy}

    return loss_of


def train(sections, scratch):
    options, finetune = sections["loss"], sections.get("finetune", {})
    case = cases.Case(STUDENT, finetune=finetune, trains="lora_" if finetune else ".")
    model, weights = finetuning.prepare(model_of(STUDENT), case)
    initial = cases.initial_weights(STUDENT) | finetuning.initial_adapters(weights)
    rows = {split: pairs(split) for split in ("train", "eval")}
    if options["type"] == "distill":
        rows = {split: list(zip(*samples("uneven", split), strict=True)) for split in rows}
        loss_of = distilled(model, options)
    elif options["type"] in ("dpo", "ipo"):
        loss_of = with_reference(model, options, scratch)
    else:
        loss_of = without_reference(model, options)
    for name, weight in weights.items():
        weight.data = torch.tensor(initial[name], dtype=torch.float64)

    optimizer, curves, size = adamw(weights.values()), defaultdict(list), TRAIN["batch_size"]
    for step in range(1, TRAIN["steps"] + 1):
        metrics = loss_of(
            [rows["train"][at % len(rows["train"])] for at in range((step - 1) * size, step * size)]
        )
        optimizer.zero_grad()
        metrics["loss"].backward()
        metrics["grad_norm"] = torch.nn.utils.clip_grad_norm_(weights.values(), OPTIMIZER["clip_norm"])
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(step)
        optimizer.step()
        if step % TRAIN["eval_every"] == 0:
            names = {"loss": "eval_loss", "model/ranked_rightly": "eval_accuracy"}
            metrics |= {names[key]: value for key, value in loss_of(rows["eval"]).items() if key in names}
        for key, value in metrics.items():
            curves[key].append(torch.as_tensor(value).item())
    merged = model.merge_and_unload() if finetune else model
    final = {name: weight.detach().numpy() for name, weight in merged.named_parameters()}
    fingerprints = {name: cases.fingerprint(name, initial[name], final[name]) for name in final}
    return {"trl": trl.__version__, "curves": curves, "weights": fingerprints}


if __name__ == "__main__":
    for name, sections in TUNING.items():
        with tempfile.TemporaryDirectory() as scratch:
            write(name, train(sections, scratch))
