"""Reads the files of a run folder, while jobs append to them and cut them back."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def flattened(mapping: Json, separator: str) -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if isinstance(value, dict):
            yield from ((f"{key}{separator}{inner}", leaf) for inner, leaf in flattened(value, separator))
        else:
            yield str(key), value


@dataclass(frozen=True)
class Line:
    """Of metrics.jsonl: a step's, or an evaluation's."""

    step: int
    time: float
    values: dict[str, float]

    @property
    def is_evaluation(self) -> bool:
        return "eval_loss" in self.values


@dataclass(frozen=True)
class Status:
    state: str = "running"
    detail: str = ""  # the reason for a stop, or an error's message
    may_go_on: bool = True  # without a person's help, as under `launch` or `sbatch`


def read_status(run: Path) -> Status:
    status = json.loads((run / "status.json").read_bytes())
    if error := status.get("error"):
        return Status(status["state"], error["message"], error["recoverable"])
    state, reason = status["state"], status.get("reason", "")
    return Status(state, reason, state != "finished" and reason != "stop_file")


def read_config(run: Path) -> Json:
    """Empty until the first job has written it."""
    import yaml  # both clients depend on it

    file = run / "config.yaml"
    return dict(yaml.safe_load(file.read_bytes())) if file.exists() else {}


class MetricsReader:
    """Gives each whole line once, but begins again at the top whenever a job has cut the file back."""

    BATCH_BYTES = 1 << 20
    OVERLAP_BYTES = 4096  # enough to hold a step's time, which no job writes twice

    def __init__(self, run: Path) -> None:
        self.file = run / "metrics.jsonl"
        self.damaged: set[int] = set()  # the offsets of such lines
        self.rewind()

    def rewind(self) -> None:
        self.offset, self.overlap = 0, b""
        self.step, self.time = 0, 0.0
        self.is_at_end = True

    def read(self) -> list[Line]:
        if not self.file.exists():
            return []
        # A network file system shows another host's writes only to those who open the file anew.
        with self.file.open("rb") as file:
            file.seek(self.offset - len(self.overlap))
            data = file.read(len(self.overlap) + self.BATCH_BYTES)
            self.is_at_end = len(data) < len(self.overlap) + self.BATCH_BYTES
            if not self.is_at_end:
                data += file.readline()
                self.is_at_end = not data.endswith(b"\n")
        if not data.startswith(self.overlap):
            self.rewind()
            return self.read()
        whole = data[: data.rfind(b"\n") + 1]
        lines = []
        for text in whole[len(self.overlap) :].splitlines(keepends=True):
            if line := self.parse(text):
                lines.append(line)
                self.step, self.time = line.step, line.time
            else:
                self.damaged.add(self.offset)
            self.offset += len(text)
        self.overlap = whole[-self.OVERLAP_BYTES :]
        return lines

    def parse(self, text: bytes) -> Line | None:
        try:
            line = json.loads(text)
            step = int(line["step"])
            time = float(line.get("time", self.time))  # an evaluation has none of its own
        except (ValueError, TypeError, KeyError):
            return None
        values = {
            key: math.nan if value is None else float(value)
            for key, value in flattened(line, "/")
            if key not in ("step", "time") and isinstance(value, int | float | None)
        }
        return Line(step, time, values)
