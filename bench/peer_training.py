"""PyTorch's training loop on what a Lockstep config says, with all the data on the device beforehand."""

import time
from itertools import cycle, islice
from typing import Any

import torch

from peer import Config, Work, work_of_steps
from peer_models import Batch, Network, autocast, read_batches
from peer_optimizers import optimizers


class Trainer:
    def __init__(self, config: Config, stock_muon: bool = False, **settings: Any) -> None:
        self.config, self.network = config, Network(config, **settings)
        self.model = self.network.module
        self.optimizers = optimizers(self.model, config["optimizer"], stock_muon)
        self.batches = read_batches(config["data"]["train"], config["train"]["batch_size"], config["device"])
        folder = config.get("loss", {}).get("teacher")
        self.teacher = Network(config | {"model": {"from": folder}}, frozen=True) if folder else None

    def step(self, batch: Batch) -> float:
        with autocast(self.config):
            if self.teacher:
                loss = self.network.distilled(self.teacher, batch, self.config["loss"]["weight"])
            else:
                loss = self.network.loss(batch)
        loss.backward()
        if limit := self.config["optimizer"].get("clip_norm"):
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), limit, foreach=True)
        for optimizer in self.optimizers:
            optimizer.step()
        self.model.zero_grad()
        return float(loss.item())  # which waits for the device


def train(config: Config, warmup: int, compiled: bool, **settings: Any) -> Work:
    trainer, lines = Trainer(config, **settings), []
    if compiled:
        for network in filter(None, (trainer.network, trainer.teacher)):
            network.module.compile(dynamic=isinstance(trainer.batches[0].get("tokens"), list))
    for batch in islice(cycle(trainer.batches), config["train"]["steps"]):
        start = time.perf_counter()
        lines.append({"loss": trainer.step(batch), "step_s": time.perf_counter() - start})
    return work_of_steps(lines, warmup)
