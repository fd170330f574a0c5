"""What `track` keeps in the run folder: which of the tracker's runs is this one, and what went into it."""

import json
import math
import uuid
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from run_files import Json, Line

# A resumed run on another layout repeats its steps only to rounding, which in 16 bits is this coarse.
RESUMED_LOSS_TOLERANCE = 0.01


def are_close(one: float, other: float, tolerance: float) -> bool:
    return math.isclose(one, other, rel_tol=tolerance) or (math.isnan(one) and math.isnan(other))


class SentRecord:
    """A tracker cannot take a step back, so the steps that a job repeats are compared with their first time.

    NAME.json has the settings. NAME.steps has the step, loss and learning rate of each step, as doubles.
    """

    def __init__(self, folder: Path, name: str, project: str | None, default_project: str) -> None:
        self.folder = folder
        self.settings_file, self.steps_file = folder / f"{name}.json", folder / f"{name}.steps"
        self.settings: Json = {}
        if self.settings_file.exists():
            self.settings = json.loads(self.settings_file.read_bytes())
        if not self.settings or project not in (None, self.project):
            self.start_anew(project or default_project)
        else:
            self.load_steps()

    @property
    def id(self) -> str:
        return str(self.settings["id"])

    @property
    def project(self) -> str:
        return str(self.settings["project"])

    def update(self, **settings: Any) -> None:
        self.settings |= settings
        draft = self.settings_file.with_suffix(".draft")
        draft.write_text(json.dumps(self.settings, indent=2) + "\n")
        draft.replace(self.settings_file)

    def start_anew(self, project: str) -> None:
        self.settings = {}
        self.settings_file.unlink(missing_ok=True)
        self.steps_file.write_bytes(b"")
        self.update(version=1, id=uuid.uuid4().hex[:16], project=project)
        self.load_steps()

    def load_steps(self) -> None:
        numbers = array("d")
        with self.steps_file.open("a+b") as file:
            size = file.truncate(file.tell() - file.tell() % (3 * numbers.itemsize))  # a kill may tear one
            file.seek(0)
            numbers.frombytes(file.read(size))
        self.steps = {
            int(numbers[at]): (numbers[at + 1], numbers[at + 2]) for at in range(0, len(numbers), 3)
        }
        self.last_step = max(self.steps, default=0)
        self.tolerance = 0.0

    def first_contradiction(self, lines: Sequence[Line]) -> int | None:
        """The step at which these lines, which follow those given before, tell of another training."""
        for line in lines:
            if "resumed" in line.values:
                self.tolerance = RESUMED_LOSS_TOLERANCE
            elif line.step == next(iter(self.steps), None) and not line.is_evaluation:
                self.tolerance = 0.0
            if "loss" in line.values and line.step in self.steps:
                loss, lr = self.steps[line.step]
                if not are_close(loss, line.values["loss"], self.tolerance) or lr != line.values["lr"]:
                    return line.step
        return None

    def add(self, lines: Sequence[Line]) -> None:
        """Call it before they are sent."""
        numbers = array("d")
        for line in lines:
            if "loss" in line.values and line.step > self.last_step:
                self.last_step = line.step
                self.steps[line.step] = line.values["loss"], line.values["lr"]
                numbers.extend([line.step, *self.steps[line.step]])
        if numbers:
            with self.steps_file.open("ab") as file:
                numbers.tofile(file)
