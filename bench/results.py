"""Turns measurements into Markdown tables, verdicts on the goals, and JSON."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field

from contenders import Contender, Lockstep, PyTorch
from watching import Measurement
from workloads import Workload

NOT_MEASURED = "–"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def verdict(met: bool, goal: str, found: str) -> str:
    return f"- {'Met' if met else 'Missed'}: {goal}. {found}."


def mib(size: float) -> str:
    return f"{size / 2**20:,.0f}"


def span(values: Sequence[float], form: str) -> str:
    low, high = format(min(values), form), format(max(values), form)
    return low if low == high else f"{low} to {high}"


@dataclass
class Result:
    """One contender's rounds."""

    workload: Workload
    contender: Contender
    rounds: list[Measurement] = field(default_factory=list)

    def speed_of(self, rounds: Sequence[Measurement]) -> float:
        return self.workload.tokens_per_step / statistics.median(s for one in rounds for s in one.step_s)

    @property
    def speed(self) -> float:
        return self.speed_of(self.rounds)

    @property
    def training_peak(self) -> int:
        """Of the last round, since the first may have had to compile."""
        return self.rounds[-1].training_peak_bytes

    @property
    def run_peak(self) -> int:
        return self.rounds[-1].run_peak_bytes


def fastest(results: Sequence[Result]) -> Result:
    return max(results, key=lambda result: result.speed)


def leanest(results: Sequence[Result]) -> Result:
    return min(results, key=lambda result: result.run_peak)


@dataclass
class Comparison:
    """All contenders on one workload."""

    workload: Workload
    results: list[Result]
    gemm_rate: float | None = None

    @property
    def ours(self) -> list[Result]:
        return [result for result in self.results if isinstance(result.contender, Lockstep)]

    @property
    def theirs(self) -> list[Result]:
        return [result for result in self.results if isinstance(result.contender, PyTorch)]

    @property
    def flops_per_token(self) -> int:
        return self.workload.model.flops_per_token(self.workload.length)

    def ratio(self, result: Result) -> float | None:
        return result.speed / fastest(self.theirs).speed if self.theirs else None

    def gemm_share(self, result: Result) -> float | None:
        return result.speed * self.flops_per_token / self.gemm_rate if self.gemm_rate else None

    def row(self, result: Result) -> dict[str, str]:
        ratio, share = self.ratio(result), self.gemm_share(result)
        cells = {
            "Contender": result.contender.name,
            "Ranks × threads": f"{result.contender.ranks} × {result.contender.threads}",
            "Median tokens/s": f"{result.speed:,.0f}",
            "By round": span([result.speed_of([one]) for one in result.rounds], ",.0f"),
            "Ratio": f"{ratio:.2f}" if ratio else NOT_MEASURED,
            "Of the GEMM rate": f"{share:.0%}" if share else NOT_MEASURED,
            "Peak MiB, training": mib(result.training_peak),
            "Peak MiB, whole run": mib(result.run_peak),
            "First step, s": span([one.first_step_s for one in result.rounds], ".2f"),
        }
        if self.workload.device == "cuda":
            cells["Device MiB"] = mib(max(one.device_bytes or 0 for one in result.rounds))
        return cells

    def verdicts(self) -> Iterator[str]:
        """For the goals that the contenders which ran can decide."""
        if not self.ours:
            return
        goals, best = self.workload.goals, fastest(self.ours)
        if goals.ratio and (ratio := self.ratio(best)):
            found = f"{best.contender.key} has {ratio:.3f} times {fastest(self.theirs).contender.key}'s speed"
            yield verdict(ratio >= goals.ratio, f"{goals.ratio} times PyTorch's best", found)
        if goals.published:
            trainer, speed = goals.published
            goal = f"above {trainer}'s published {speed:,} tokens/s on an H100"
            yield verdict(best.speed > speed, goal, f"Lockstep has {best.speed:,.0f}")
        if goals.gemm_share and (share := self.gemm_share(best)):
            found = f"{best.contender.key} has {share:.1%}"
            yield verdict(share >= goals.gemm_share, f"{goals.gemm_share:.0%} of the GEMM rate", found)
        if goals.less_memory and self.theirs:
            for choose in (fastest, leanest):
                ours, theirs = choose(self.ours), choose(self.theirs)
                yield verdict(
                    # All that PyTorch adds after training is the libraries' pages that it touches at exit.
                    ours.run_peak < theirs.training_peak,
                    f"less peak memory than PyTorch, between the {choose.__name__} of each",
                    f"{ours.contender.key} has {mib(ours.run_peak)} MiB ({mib(ours.training_peak)} in"
                    f" training), and {theirs.contender.key} {mib(theirs.training_peak)} in training",
                )
        if goals.first_step_s:
            waits = {r.contender.key: max(one.first_step_s for one in r.rounds) for r in self.ours}
            found = ", ".join(f"{key} {seconds:.2f} s" for key, seconds in waits.items())
            goal = f"a first step within {goals.first_step_s} s of launch"
            yield verdict(max(waits.values()) <= goals.first_step_s, goal, f"At worst: {found}")

    def as_markdown(self) -> str:
        workload, rows = self.workload, [self.row(result) for result in self.results]
        title = (
            f"`{workload.name}`: {workload.batch_size} × {workload.length:,} tokens a step in"
            f" {workload.precision} on {workload.device}, {workload.timed_steps} timed steps a round,"
            f" {self.flops_per_token / 1e6:,.1f} MFLOP a token."
        )
        if self.gemm_rate:
            title += f" The GEMM rate is {self.gemm_rate / 1e9:,.1f} GFLOP/s."
        body = table(list(rows[0]), (list(row.values()) for row in rows))
        return "\n\n".join(filter(None, (title, body, "\n".join(self.verdicts()))))

    def as_json(self) -> dict[str, object]:
        contenders = {
            result.contender.key: {
                "tokens_per_s": result.speed,
                "ratio": self.ratio(result),
                "gemm_share": self.gemm_share(result),
                "rounds": [asdict(one) for one in result.rounds],
            }
            for result in self.results
        }
        return {
            "workload": asdict(self.workload),
            "flops_per_token": self.flops_per_token,
            "gemm_flops_per_s": self.gemm_rate,
            "contenders": contenders,
            "verdicts": list(self.verdicts()),
        }
