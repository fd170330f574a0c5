"""Judges the contests of features.py, and prints them."""

import math
from dataclasses import asdict, dataclass

from results import mib, table
from trials import Contest, Side

TOLERANCE = {"fp32": 5e-4, "bf16": 5e-2}


def difference(ours: list[float], theirs: list[float]) -> float:
    """The largest, as a share of the largest value."""
    if not ours or len(ours) != len(theirs) or not all(map(math.isfinite, ours + theirs)):
        return math.inf
    gap = max(abs(one - other) for one, other in zip(ours, theirs, strict=True))
    return gap and gap / max(map(abs, ours + theirs))


def memory(side: Side) -> str:
    used = side.footprint
    on_device = "" if used.device_bytes is None else f" + {mib(used.device_bytes)} on the GPU"
    return mib(used.peak_bytes) + on_device


def fastest(sides: list[Side]) -> Side:
    return min(sides, key=lambda side: side.work.seconds)


@dataclass(frozen=True)
class Result:
    name: str
    sizes: dict[str, int]
    rounds: list[Contest]
    precision: str

    @property
    def ours(self) -> Side:
        return fastest([contest.ours for contest in self.rounds])

    @property
    def peers(self) -> list[Side]:
        return [side for contest in self.rounds for side in contest.peers]

    @property
    def ratio(self) -> float:
        return fastest(self.peers).work.seconds / self.ours.work.seconds

    @property
    def difference(self) -> float:
        return max(
            difference(contest.ours.work.values, side.work.values)
            for contest in self.rounds
            for side in contest.peers
        )

    @property
    def agrees(self) -> bool:
        return self.difference <= (0 if self.rounds[0].exact else TOLERANCE[self.precision])

    def row(self) -> list[str]:
        ours, peer = self.ours, fastest(self.peers)
        is_command = ours.work.seconds == ours.footprint.wall_s
        # The fastest setting's process may have spent its time and memory on compiling.
        quickest = min(side.footprint.wall_s for side in self.peers)
        leanest = min(self.peers, key=lambda side: side.footprint.peak_bytes)
        whole = f"{quickest / ours.footprint.wall_s:.2f}" if is_command else ""
        cells = [
            self.name,
            f"{self.ratio:.2f}",
            whole,
            f"{ours.work.seconds:.3f}",
            f"{peer.work.seconds:.3f}",
        ]
        cells += [
            memory(ours),
            memory(leanest),
            f"{self.difference:.0e}" + ("" if self.agrees else " DIFFERS"),
        ]
        return [*cells, peer.name]

    def as_json(self) -> dict[str, object]:
        def described(side: Side) -> dict[str, object]:
            used = {key: value for key, value in asdict(side.footprint).items() if key != "printed"}
            return {"name": side.name, **asdict(side.work), **used}

        return {
            "ratio": self.ratio,
            "agrees": self.agrees,
            "sizes": self.sizes,
            "lockstep": [described(contest.ours) for contest in self.rounds],
            "peers": [described(side) for side in self.peers],
        }


def ranking(results: list[Result]) -> str:
    head = ["Feature", "Ratio", "With imports", "Lockstep, s", "Peer, s"]
    head += ["Lockstep, MiB", "Peer, MiB", "Difference", "Peer"]
    return table(head, [result.row() for result in sorted(results, key=lambda result: result.ratio)])
