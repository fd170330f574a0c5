"""Starts Lockstep or PyTorch on a workload."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from token_file import write_tokens
from watching import LONGEST_POLL_S, Measurement, running, watch
from workloads import Workload

MOST_TOKENS = 1 << 21


@dataclass(frozen=True)
class Race:
    """What all contenders share."""

    workload: Workload
    cores: int
    tokens: Path

    @contextmanager
    def job_folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.tokens.parent) as name:
            yield Path(name)


@contextmanager
def race_on(workload: Workload) -> Iterator[Race]:
    allowed = os.sched_getaffinity(0)
    cores = sorted(allowed)[: workload.cores]
    with tempfile.TemporaryDirectory() as name:
        tokens = Path(name, "tokens.npy")
        count = min(workload.steps * workload.tokens_per_step, MOST_TOKENS) + 1
        write_tokens(tokens, workload.model.vocabulary, count)
        # Every child inherits the choice of cores.
        os.sched_setaffinity(0, cores)
        try:
            yield Race(workload, len(cores), tokens)
        finally:
            os.sched_setaffinity(0, allowed)


def experiment(workload: Workload, data: Path, output: Path) -> dict[str, object]:
    return {
        "output": str(output),
        "device": workload.device,
        "precision": workload.precision,
        "model": workload.model.config(workload.length),
        "data": {"train": str(data), "seq_len": workload.length},
        "train": {
            "steps": workload.steps,
            "batch_size": workload.batch_size,
            "micro_batch_size": workload.micro_batch_size,
        },
        "optimizer": {
            "type": "adamw",
            "lr": workload.lr,
            "betas": workload.betas,
            "weight_decay": workload.weight_decay,
            "clip_norm": workload.clip_norm,
        },
    }


@dataclass(frozen=True)
class Lockstep:
    program: Path
    ranks: int
    threads: int
    zero: int = 0
    overrides: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return "lockstep" + (f"-zero{self.zero}" if self.zero else "") + f"-{self.ranks}x{self.threads}"

    @property
    def name(self) -> str:
        return "Lockstep" + (f", ZeRO {self.zero}" if self.zero else "")

    def measure(self, race: Race) -> Measurement:
        with race.job_folder() as folder:
            data, config = folder / "tokens.h5", folder / "experiment.yaml"
            config.write_text(json.dumps(experiment(race.workload, data, folder / "run")))
            prepare = [str(self.program), "prepare", "npy", str(race.tokens), "--dataset=tokens", "-o"]
            done = subprocess.run([*prepare, str(data)], capture_output=True, text=True, check=False)
            if done.returncode != 0:
                raise SystemExit(done.stderr)

            line = ["sh", "-c", 'echo $$ >> "$0" && exec "$@"', str(folder / "pids")]
            line += [str(self.program), "train", str(config), f"parallel.zero={self.zero}", *self.overrides]
            if self.ranks > 1:
                line = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(self.ranks), *line]
            return watch([line], self.threads, folder, race.workload)


@dataclass(frozen=True)
class PyTorch:
    python: tuple[str, ...]
    mode: str
    ranks: int
    threads: int

    @property
    def key(self) -> str:
        return f"{self.mode}-{self.ranks}x{self.threads}"

    @property
    def name(self) -> str:
        mode = {"compile": "`torch.compile`", "loop": "eager with a loop over experts"}.get(
            self.mode, self.mode
        )
        return f"PyTorch, {mode}" + (" with DDP" if self.ranks > 1 else "")

    def commands(self, race: Race, folder: Path) -> list[list[str]]:
        (folder / "run").mkdir()
        line = [*self.python, str(Path(__file__).with_name("pytorch_rank.py")), self.mode, race.workload.name]
        line += [f"--folder={folder}", f"--tokens={race.tokens}", f"--steps={race.workload.steps}"]
        line.append(f"--precision={race.workload.precision}")
        return [[*line, f"--ranks={self.ranks}", f"--rank={rank}"] for rank in range(self.ranks)]

    def measure(self, race: Race) -> Measurement:
        with race.job_folder() as folder:
            return watch(self.commands(race, folder), self.threads, folder, race.workload)


Contender = Lockstep | PyTorch


def gemm_rate(multiplier: PyTorch, race: Race) -> float:
    """The FLOP/s of the shape that suits the machine best."""
    with race.job_folder() as folder:
        with running(multiplier.commands(race, folder), multiplier.threads, folder) as job:
            job.finish(LONGEST_POLL_S)
        return max(float(line["flops_per_s"]) for line in job.metrics())
