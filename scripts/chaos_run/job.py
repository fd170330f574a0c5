"""A small training job with everything on that a resume could get wrong, and the files it leaves."""

import contextlib
import json
import os
import random
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

PATIENCE_S = 120
TAIL_BYTES = 4096  # More than two lines of metrics.

Line = dict[str, Any]
Found = TypeVar("Found")


class Failure(Exception):
    pass


@dataclass(frozen=True)
class Layout:
    ranks: int
    zero: int

    def __str__(self) -> str:
        return f"{self.ranks} at ZeRO {self.zero}"


def config(decay_steps: int, tensor: int, bitwise: bool) -> dict[str, object]:
    return {
        "seed": 1,
        "device": "cpu",
        "model": {"model_type": "gpt2", "vocab_size": 259, "n_positions": 32, "n_embd": 32}
        | {"n_layer": 2, "n_head": 4, "embd_pdrop": 0.1, "attn_pdrop": 0.1, "resid_pdrop": 0.1},
        "data": {"train": "train.h5", "eval": "eval.h5", "seq_len": 32, "shuffle": True},
        "train": {"batch_size": 11, "micro_batch_size": 3, "eval_every": 4, "bitwise": bitwise},
        "optimizer": {"lr": 3e-3, "weight_decay": 0.1, "clip_norm": 1.0},
        "schedule": {
            "type": "cosine",
            "warmup_steps": decay_steps // 5,
            "decay_steps": decay_steps,
            "min_lr": 3e-4,
        },
        "parallel": {"tensor": tensor},
        "checkpoint": {"every": 3, "keep": 1},
    }


def write_inputs(program: Path, folder: Path, decay_steps: int, tensor: int, bitwise: bool) -> None:
    (folder / "experiment.yaml").write_text(json.dumps(config(decay_steps, tensor, bitwise)))
    words = ["each", "rank", "takes", "one", "step", "then", "waits", "for", "the", "others"]
    for name, count in (("train", 1000), ("eval", 100)):
        (folder / f"{name}.txt").write_text(" ".join(random.Random(name).choices(words, k=count)))
        command = [str(program), "prepare", "text", f"{name}.txt", "-o", f"{name}.h5", "--tokenizer", "bytes"]
        subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def lines(self) -> list[str]:
        file = self.path / "metrics.jsonl"
        return file.read_text().split("\n")[:-1] if file.exists() else []

    def metrics(self) -> list[Line]:
        return list(map(json.loads, self.lines()))

    def steps(self) -> list[str]:
        """Their lines, unparsed, since they are read after every kill."""
        return [line for line in self.lines() if '"loss"' in line]

    def last_line(self) -> bytes:
        """Cheap enough to poll."""
        with contextlib.suppress(FileNotFoundError), (self.path / "metrics.jsonl").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
            return b"".join(file.read().rsplit(b"\n", 2)[-2:-1])
        return b""

    def newest_checkpoint(self) -> int:
        names = (folder.name for folder in self.path.glob("checkpoints/step-*"))
        return max((int(name.removeprefix("step-")) for name in names), default=0)

    def is_saving(self) -> bool:
        return any(self.path.glob(".saving/step-*"))

    def weights(self) -> bytes:
        return (self.path / "model/model.safetensors").read_bytes()


@dataclass(frozen=True)
class Job:
    mpirun: subprocess.Popen[bytes]
    log: Path

    def pids(self) -> Iterator[int]:
        """The job is a session of its own, so this finds its orphans too, and nothing else."""
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                state, _parent, _group, session = stat.read_text().rpartition(")")[2].split()[:4]
                if int(session) == self.mpirun.pid and state != "Z":
                    yield int(stat.parent.name)

    def pid_of(self, rank: int) -> int | None:
        """None unless the rank is running."""
        with contextlib.suppress(OSError):
            for children in Path(f"/proc/{self.mpirun.pid}/task").glob("*/children"):
                for pid in children.read_text().split():
                    environment = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
                    if f"OMPI_COMM_WORLD_RANK={rank}".encode() in environment:
                        return int(pid)
        return None

    def run_until(self, condition: Callable[[], Found | None]) -> Found:
        deadline = time.monotonic() + PATIENCE_S
        while not (found := condition()):
            # It may have ended since the condition was looked at, and that may be the condition.
            if self.mpirun.poll() is not None and not condition():
                raise self.failure(f"ended by itself, with code {self.mpirun.returncode}")
            if time.monotonic() > deadline:
                raise self.failure("hangs")
            time.sleep(0.004)
        return found

    def wait(self) -> int:
        code = self.mpirun.wait()
        # mpirun does not wait for the ranks that it has killed to die.
        deadline = time.monotonic() + PATIENCE_S
        while any(self.pids()):
            if time.monotonic() > deadline:
                raise self.failure("left a process behind")
            time.sleep(0.01)
        return code

    def failure(self, what: str) -> Failure:
        return Failure(f"the job {what}:\n{self.log.read_text()}")


@contextlib.contextmanager
def start(program: Path, layout: Layout, run: RunFolder, steps: int) -> Iterator[Job]:
    folder = run.path.parent
    environment = os.environ | {
        "OMP_NUM_THREADS": "1",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,vader",
        "OMPI_MCA_oob_tcp_if_include": "lo",
        # mpirun otherwise takes two seconds to end a job that has lost a rank.
        "OMPI_MCA_odls_base_sigkill_timeout": "0",
    }
    command = ["mpirun", "--oversubscribe", "-n", str(layout.ranks), str(program), "train", "experiment.yaml"]
    with (folder / "log").open("w") as log:
        mpirun = subprocess.Popen(
            [*command, f"output={run.path.name}", f"train.steps={steps}", f"parallel.zero={layout.zero}"],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    job = Job(mpirun, folder / "log")
    try:
        yield job
    finally:
        for pid in job.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        mpirun.wait()
