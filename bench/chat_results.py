"""Turns the steps that chats.py has logged into Markdown and JSON."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from results import NOT_MEASURED, table, verdict

Step = dict[str, Any]
"""A line of metrics.jsonl."""

GOAL_RATIO = 2
GOAL_REAL_SHARE = 0.9
LOSS_TOLERANCES = {"fp32": 1e-3, "bf16": 3e-2}
NAMES = {
    "lockstep": "Lockstep",
    "single": "transformers, one chat a pass",
    "padded": "transformers, dynamic padding",
    "compiled": "transformers, dynamic padding, `torch.compile`",
}


@dataclass
class Case:
    """All contenders on one kind of fine-tuning, in one precision."""

    name: str
    tokens: list[int]
    """The real ones of each step."""
    warmup_steps: int
    steps: dict[str, list[Step]] = field(default_factory=dict)
    """Each contender's, of all rounds. A time limit may have cut them short."""

    @property
    def precision(self) -> str:
        return self.name.split("-")[1]

    def timed(self, key: str) -> list[Step]:
        return [step for step in self.steps.get(key, []) if step["step"] > self.warmup_steps]

    def real_tokens(self, steps: Sequence[Step]) -> int:
        return sum(self.tokens[step["step"] - 1] for step in steps)

    def speed(self, steps: Sequence[Step]) -> float | None:
        return self.real_tokens(steps) / sum(step["step_s"] for step in steps) if steps else None

    def ratio_to(self, key: str) -> float | None:
        """Lockstep's speed over that contender's, on the steps that both finished."""
        ours, theirs = self.timed("lockstep"), self.timed(key)
        shared = {step["step"] for step in ours} & {step["step"] for step in theirs}
        our_speed, their_speed = (
            self.speed([step for step in steps if step["step"] in shared]) for steps in (ours, theirs)
        )
        return our_speed / their_speed if our_speed and their_speed and key != "lockstep" else None

    @property
    def ratio(self) -> float | None:
        """To the best of the others."""
        return min(filter(None, map(self.ratio_to, self.steps)), default=None)

    def check_first_losses(self) -> None:
        """They are of the same weights, so they differ only if the batches or the masks do."""
        losses = {key: steps[0]["loss"] for key, steps in self.steps.items() if steps}
        if losses and max(losses.values()) > min(losses.values()) * (1 + LOSS_TOLERANCES[self.precision]):
            raise SystemExit(f"{self.name}: the contenders' first losses differ: {losses}")

    def row(self, key: str) -> list[str]:
        timed, ratio = self.timed(key), self.ratio_to(key)
        computed = sum(step.get("computed_tokens", 0) for step in timed)
        return [
            f"`{self.name}`",
            NAMES[key],
            str(len(timed)),
            f"{self.speed(timed):,.0f}" if timed else "out of time",
            f"{ratio:.2f}" if ratio else NOT_MEASURED,
            f"{self.real_tokens(timed) / computed:.0%}" if computed else NOT_MEASURED,
            f"{self.steps[key][0]['loss']:.4f}" if self.steps[key] else NOT_MEASURED,
        ]

    def as_json(self) -> dict[str, object]:
        contenders = {
            key: {"tokens_per_s": self.speed(self.timed(key)), "ratio": self.ratio_to(key), "steps": steps}
            for key, steps in self.steps.items()
        }
        return {"tokens": self.tokens, "ratio": self.ratio, "contenders": contenders}


def comparison(cases: Sequence[Case]) -> str:
    header = ["Case", "Contender", "Timed steps", "Real tokens/s", "Lockstep's ratio", "Real", "First loss"]
    goal = f"{GOAL_RATIO} times the best of transformers"
    verdicts = [
        verdict(case.ratio >= GOAL_RATIO, f"{goal} in `{case.name}`", f"Lockstep has {case.ratio:.2f}")
        for case in cases
        if case.ratio
    ]
    rows = [case.row(key) for case in cases for key in case.steps]
    return "\n\n".join(filter(None, (table(header, rows), "\n".join(verdicts))))


def survey(steps: Sequence[Step], groups: int = 5) -> str:
    """How much of an epoch's work is padding, and how a step's time follows its own tokens."""

    def row(name: str, chosen: Sequence[Step]) -> list[str]:
        tokens, computed, seconds = (
            statistics.mean(step[key] for step in chosen) for key in ("tokens", "computed_tokens", "step_s")
        )
        figures = f"{tokens:,.0f} {tokens / computed:.1%} {seconds * 1e3:,.1f} {seconds / tokens * 1e6:,.1f}"
        return [name, *figures.split()]

    ordered = sorted(steps, key=lambda step: step["tokens"])
    size = -(-len(ordered) // groups)
    parts = [ordered[start : start + size] for start in range(0, len(ordered), size)]
    rows = [row(f"{part[0]['tokens']:,} to {part[-1]['tokens']:,} tokens", part) for part in parts]
    slowest = max(steps, key=lambda step: step["step_s"])
    rows.append(row("The slowest", [slowest]))
    if following := steps[slowest["step"] : slowest["step"] + 1]:
        rows.append(row("The one after it", following))
    rows.append(row(f"All {len(steps)}", steps))

    share = sum(step["tokens"] for step in steps) / sum(step["computed_tokens"] for step in steps)
    goal = f"{GOAL_REAL_SHARE:.0%} of the computed tokens are real"
    header = ["Steps", "Mean real tokens", "Of the computed", "Mean ms", "µs a real token"]
    return f"{table(header, rows)}\n\n{verdict(share >= GOAL_REAL_SHARE, goal, f'{share:.1%} are')}"
