"""PyTorch's side of saving, resuming and exporting."""

import time
from pathlib import Path

import torch
from peft import PeftModel
from torch.distributed.checkpoint import async_save

from peer import Config, Work, some_of, sync
from peer_models import model_class
from peer_training import Trainer


def save(config: Config, path: str, in_background: bool) -> Work:
    trainer = Trainer(config)
    *earlier, last = trainer.batches
    for batch in earlier:
        trainer.step(batch)
    start, writing = time.perf_counter(), None
    state = {"model": trainer.model.state_dict()}
    state |= {str(index): optimizer.state_dict() for index, optimizer in enumerate(trainer.optimizers)}
    if in_background:
        writing = async_save(state, checkpoint_id=path, no_dist=True)
    else:
        torch.save(state, path)
        sync(Path(path))
    work = Work(time.perf_counter() - start, [trainer.step(last)])
    if writing:
        writing.result()
    return work


def resume(config: Config, path: str) -> Work:
    model_class(config["model"]["from"])
    start = time.perf_counter()
    trainer, state = Trainer(config), torch.load(path, mmap=True)
    trainer.model.load_state_dict(state["model"])
    for index, optimizer in enumerate(trainer.optimizers):
        optimizer.load_state_dict(state[str(index)])
    loss = trainer.step(trainer.batches[-1])
    return Work(time.perf_counter() - start, [loss])


def export(folder: str, adapter: str | None, output: str, compared: str) -> Work:
    kind = model_class(folder)
    start = time.perf_counter()
    model = kind.from_pretrained(folder, dtype=torch.float32)
    if adapter:
        model = PeftModel.from_pretrained(model, adapter).merge_and_unload()
    model.save_pretrained(output)
    sync(*Path(output).iterdir())
    return Work(time.perf_counter() - start, some_of(model.state_dict()[compared]))
