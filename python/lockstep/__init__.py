"""Starts Lockstep's runs and reads their folders. The program does all of the work and the checking."""

import json
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lockstep._program import EMPTY_CONFIG, PROGRAM, environment

__all__ = ["Error", "Job", "Run", "start", "train"]

_STOPPED = 75


class Error(Exception):
    """A job ended before its run had finished. The program has said why on standard error."""

    def __init__(self, exit_code: int) -> None:
        super().__init__(exit_code)
        self.exit_code = exit_code

    def __str__(self) -> str:
        return f"lockstep exited with code {self.exit_code}"


class Run:
    """A run folder, whether its job is running or not."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"

    @property
    def model(self) -> Path:
        """The Hugging Face folder that the run writes at its end."""
        return self.path / "model"

    def metrics(self, key: str = "step") -> list[dict[str, Any]]:
        """The lines of metrics.jsonl that have `key`, such as "loss" or "eval_loss". By default, all."""
        *whole_lines, _unfinished = (self.path / "metrics.jsonl").read_bytes().split(b"\n")
        return [line for line in map(json.loads, whole_lines) if key in line]

    def status(self) -> dict[str, Any]:
        """The content of status.json."""
        return dict(json.loads((self.path / "status.json").read_bytes()))


class Job(Run):
    """A run that `start` has started. Leaving a `with` block stops it."""

    def __init__(self, path: str | os.PathLike[str], process: "subprocess.Popen[bytes]") -> None:
        super().__init__(path)
        self.process = process

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()

    def metrics(self, key: str = "step") -> list[dict[str, Any]]:
        """As for a run, and empty before the first step."""
        return super().metrics(key) if (self.path / "metrics.jsonl").exists() else []

    def is_running(self) -> bool:
        return self.process.poll() is None

    def wait(self, timeout: float | None = None) -> None:
        """Waits until the run has finished. If the job fails or is stopped, it raises Error."""
        if code := self.process.wait(timeout):
            raise Error(code)

    def stop(self) -> None:
        """Has the job save a checkpoint and end, and waits for that. The same config then carries on."""
        self.process.terminate()
        if (code := self.process.wait()) not in (
            0,
            _STOPPED,
            -signal.SIGTERM,
        ):  # the last, if it had not begun
            raise Error(code)


def start(config: Mapping[str, Any], ranks: int = 1, *, mpirun: Sequence[str] = ()) -> Job:
    """Starts or resumes a run with `lockstep launch`, and returns at once. `mpirun` has options for that."""
    output = config["output"]
    settings = [
        f"{key}={json.dumps(value, default=os.fspath, ensure_ascii=False)}" for key, value in config.items()
    ]
    command = [PROGRAM, "launch", "-n", str(ranks), EMPTY_CONFIG, *settings, "--", *mpirun]
    return Job(output, subprocess.Popen(command, env=environment(), stdin=subprocess.DEVNULL))


def train(config: Mapping[str, Any], ranks: int = 1, *, mpirun: Sequence[str] = ()) -> Run:
    """The same as `start`, but waits until the run has finished."""
    with start(config, ranks, mpirun=mpirun) as job:
        job.wait()
    return Run(job.path)
