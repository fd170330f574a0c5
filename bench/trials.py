"""One feature's turn in features.py: its sizes, its scratch folder, and the ways to run either side."""

import argparse
import json
import os
import random
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from footprint import Footprint, footprint
from peer import Config, Work, work_of_steps

SIZES = ("tiny", "small", "large")
SPREAD = 0.3
"""A seed moves each size by up to this share."""
GPU_SCALE = 8
"""A GPU gets so many times the samples in a batch, and the steps."""


@dataclass(frozen=True)
class Side:
    name: str
    work: Work
    footprint: Footprint


@dataclass(frozen=True)
class Contest:
    ours: Side
    peers: list[Side]
    exact: bool = False
    """Whether rounding cannot change the values."""


class Trial:
    def __init__(self, name: str, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.chance = random.Random(f"{name} {options.seed}")
        self.on_gpu = options.device == "cuda"
        self.warmup = 3 if self.on_gpu or options.compile else 1
        self.sizes: dict[str, int] = {}

    def size(self, name: str, tiny: int, small: int, large: int, unit: int = 1) -> int:
        """Seed 0 gives the size as it is written. Any other draws a multiple of `unit` near it."""
        value = (tiny, small, large)[SIZES.index(self.options.size)]
        if self.options.seed:
            share = random.Random(f"{name} {self.options.seed}").uniform(1 - SPREAD, 1 + SPREAD)
            value = max(1, round(value * share / unit)) * unit
        self.sizes[name] = value
        return value

    def samples(self, name: str, tiny: int, small: int, large: int, unit: int = 1) -> int:
        scale = GPU_SCALE if self.on_gpu else 1
        return self.size(name, tiny, small * scale, large * scale, unit)

    def steps(self, timed: int = 3) -> int:
        """With those of the warm-up."""
        usual = 2 if self.options.size == "tiny" else timed * (GPU_SCALE if self.on_gpu else 1)
        self.sizes["timed steps"] = self.options.steps or usual
        return self.warmup + self.sizes["timed steps"]

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def lockstep(self, *arguments: object, ranks: int = 1, program: Path | None = None) -> Footprint:
        line, threads = [str(program or self.options.program), *map(str, arguments)], None
        line = ["env", f"XDG_CACHE_HOME={self.scratch / 'cache'}", *line]
        if ranks > 1:
            line = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(ranks), *line]
            threads = max(1, len(os.sched_getaffinity(0)) // ranks)
        return footprint(line, threads, self.folder(), self.on_gpu)

    def prepare(self, kind: str, *arguments: object) -> Path:
        output = self.folder() / "data.h5"
        self.lockstep("prepare", kind, *arguments, "-o", output)
        return output

    def meet_tokenizer(self, model: Path) -> None:
        """As the `prepare` before a model's training has, or any earlier use of it."""
        (text := self.folder() / "text.txt").write_text("the")
        self.prepare("text", text, "--tokenizer", model)

    def config(self, model: Path | Config, data: Config, **sections: object) -> Config:
        return {
            "device": self.options.device,
            "precision": self.options.precision,
            "model": {"from": str(model)} if isinstance(model, Path) else model,
            "data": data,
            **sections,
        }

    def written(self, config: Config) -> Path:
        """The file of a config whose run is the folder `run` beside it."""
        file = self.folder() / "experiment.yaml"
        file.write_text(json.dumps(config | {"output": str(file.with_name("run"))}, default=str))
        return file

    def untrained(self, config: Config, program: Path | None = None) -> Path:
        """A run that still has its initial weights, from which a peer can start too."""
        file = self.written(config | {"train": {"steps": 1, "batch_size": 2}, "optimizer": {"lr": 0}})
        self.lockstep("train", file, program=program)
        return file.with_name("run")

    def train(
        self, config: Config, ranks: int = 1, name: str = "Lockstep", program: Path | None = None
    ) -> Side:
        file = self.written(config)
        used = self.lockstep("train", file, *self.options.set, ranks=ranks, program=program)
        return Side(name, work_of_steps(metrics(file.with_name("run")), self.warmup), used)

    def peer(self, name: str, target: str, **arguments: object) -> Side:
        folder = self.folder()
        given, result = folder / "arguments.json", folder / "result.json"
        given.write_text(json.dumps(arguments, default=str))
        line = [sys.executable, str(Path(__file__).with_name("peer.py")), target, str(given), str(result)]
        used = footprint(line, None, folder, self.on_gpu)
        return Side(name, Work(**json.loads(result.read_text())), used)

    def peers(self, target: str, settings: Mapping[str, Config], **arguments: object) -> list[Side]:
        """Tries each of the named settings, and with --compile the fastest of them compiled."""
        tried = list(settings)[: self.options.settings]
        sides = [self.peer(name, target, compiled=False, **settings[name], **arguments) for name in tried]
        if self.options.compile:
            best = min(sides, key=lambda side: side.work.seconds).name
            sides.append(self.peer(f"{best}, compiled", target, compiled=True, **settings[best], **arguments))
        return sides


Feature = Callable[[Trial], Contest]


class Unavailable(Exception):
    """The feature needs something that this machine or this command line does not have."""


def command_side(used: Footprint, values: list[float], name: str = "Lockstep") -> Side:
    return Side(name, Work(used.wall_s, values), used)


def metrics(run: Path) -> list[Config]:
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
