"""TRL's DPOTrainer on what a Lockstep config says, with the tokens that `lockstep prepare` wrote."""

# TRL is not among the tests' requirements, and its classes have no types here.
# mypy: disable-error-code="import-not-found, misc"

import tempfile
import time
from typing import Any

import h5py
import pyarrow
from datasets import Dataset
from transformers import AutoTokenizer, TrainerCallback
from trl import DPOConfig, DPOTrainer

from peer import Config, Work, work_of_steps
from pytorch_chats import compile_blocks, load_model


def read_pairs(path: str) -> list[dict[str, list[int]]]:
    with h5py.File(path) as file:
        rows = zip(file["tokens"][:], file["rejected_tokens"][:], file["loss_mask"][:], strict=True)
    pairs = []
    for chosen, rejected, mask in rows:
        start = mask.argmax()
        parts = {"prompt_ids": chosen[:start], "chosen_ids": chosen[start:], "rejected_ids": rejected[start:]}
        pairs.append({name: ids.tolist() for name, ids in parts.items()})
    return pairs


class TokenizedTrainer(DPOTrainer):
    reference_s = 0.0

    def _prepare_dataset(self, dataset: Any, *_: object) -> Any:
        return dataset

    def _precompute_ref_logps(self, *arguments: Any) -> Any:
        start = time.perf_counter()
        dataset = super()._precompute_ref_logps(*arguments)
        self.reference_s = time.perf_counter() - start
        return dataset


class StepLog(TrainerCallback):
    def __init__(self) -> None:
        self.lines: list[Config] = []
        self.start = time.perf_counter()

    def on_log(self, *_: object, logs: Config, **__: object) -> None:
        if "loss" in logs:  # for which the trainer has waited for the device
            previous, self.start = self.start, time.perf_counter()
            self.lines.append({"loss": logs["loss"], "step_s": self.start - previous})


def dpo(
    config: Config,
    warmup: int,
    compiled: bool,
    padded: bool,
    precomputed: bool = False,
    checkpointing: bool = False,
) -> Work:
    pairs, size = read_pairs(config["data"]["train"]), config["train"]["batch_size"]
    model, log = load_model(config), StepLog()
    reference = None if "finetune" in config or precomputed else load_model(config)
    if compiled:
        for each in filter(None, (model, reference)):
            compile_blocks(each)
    with tempfile.TemporaryDirectory() as scratch:
        settings = DPOConfig(
            scratch,
            max_steps=config["train"]["steps"],
            per_device_train_batch_size=size if padded else 1,
            gradient_accumulation_steps=1 if padded else size,
            train_sampling_strategy="sequential",
            max_length=None,
            pad_to_multiple_of=None,
            precompute_ref_log_probs=precomputed,
            gradient_checkpointing=checkpointing,
            optim="adamw_torch_fused",
            learning_rate=config["optimizer"]["lr"],
            lr_scheduler_type="constant",
            max_grad_norm=0,
            use_cpu=config["device"] == "cpu",
            bf16=config["precision"] == "bf16",
            logging_steps=1,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        trainer = TokenizedTrainer(
            model,
            reference,
            settings,
            # With a fingerprint given, datasets does not pickle the table to hash it.
            train_dataset=Dataset(pyarrow.Table.from_pylist(pairs), fingerprint="pairs"),
            processing_class=AutoTokenizer.from_pretrained(config["model"]["from"]),
            callbacks=[log],
        )
        trainer.train()

    # The timed steps pay for their tokens' share of a precomputed reference.
    tokens = [len(pair["prompt_ids"]) + sum(map(len, pair.values())) for pair in pairs]
    work = work_of_steps(log.lines, warmup)
    return Work(work.seconds + trainer.reference_s * sum(tokens[warmup * size :]) / sum(tokens), work.values)
