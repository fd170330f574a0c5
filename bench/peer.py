"""A peer's process in features.py: `peer.py MODULE.FUNCTION ARGUMENTS.json RESULT.json`.

The function times itself, so a peer is never charged for starting Python or for its imports.
"""

import importlib
import json
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

Config = dict[str, Any]

COMPARED_STEPS = 3
"""Later losses drift apart by rounding."""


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


def main() -> None:
    target, arguments, result = sys.argv[1:]
    module, function = target.split(".")
    work = getattr(importlib.import_module(module), function)(**json.loads(Path(arguments).read_text()))
    Path(result).write_text(json.dumps(asdict(work)))


if __name__ == "__main__":
    main()
