"""A peer's process in features.py: `peer.py MODULE.FUNCTION ARGUMENTS.json RESULT.json`.

The function times itself, so a peer is never charged for starting Python or for its imports.
"""

import importlib
import json
import os
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

Config = dict[str, Any]

COMPARED_STEPS = 3
"""Later losses drift apart by rounding."""
COMPARED_VALUES = 101


@dataclass(frozen=True)
class Work:
    seconds: float
    values: list[float]
    """Some of the results, on which both sides must agree."""


def work_of_steps(lines: Iterable[dict[str, Any]], warmup: int) -> Work:
    steps = [line for line in lines if "loss" in line]
    if any(step.get("skipped") for step in steps):
        raise SystemExit("a step was skipped, so the speed means nothing")
    losses = [step["loss"] for step in steps[:COMPARED_STEPS]]
    return Work(sum(step["step_s"] for step in steps[warmup:]), losses)


def some_of(array: Any) -> list[float]:
    """Evenly spaced elements of an array or a tensor."""
    flat = array.reshape(-1)
    return [float(value) for value in flat[:: -(-len(flat) // COMPARED_VALUES)]]


def opening_of(replies: list[list[int]], precision: str) -> list[float]:
    """Their lengths and first tokens. In BF16, rounding decides between tokens that are almost as likely."""
    first = [reply[0] for reply in replies if reply and precision == "fp32"]
    return [*map(len, replies), *first]


def digest(arrays: Iterable[Any]) -> list[float]:
    """The number of their elements, and the sum."""
    counts, sums = zip(*((array.size, array.sum(dtype="float64")) for array in arrays), strict=True)
    return [sum(counts), float(sum(sums))]


def sync(*files: Path) -> None:
    """Lockstep's outputs are on the disk when it ends."""
    for file in files:
        with file.open("rb") as opened:
            os.fsync(opened.fileno())


def main() -> None:
    target, arguments, result = sys.argv[1:]
    module, function = target.split(".")
    work = getattr(importlib.import_module(module), function)(**json.loads(Path(arguments).read_text()))
    Path(result).write_text(json.dumps(asdict(work)))


if __name__ == "__main__":
    main()
