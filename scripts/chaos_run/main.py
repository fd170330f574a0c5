"""Kills a random rank of a training job at a random moment, and resumes the job, many times.

It trains under train.bitwise, and each start has a random number of ranks and a random ZeRO stage.
The final weights and every logged figure must equal those of a run that was left alone, bit for bit.
"""

import argparse
import json
import os
import random
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from job import Failure, Job, Layout, RunFolder, start, write_inputs

STEPS_PER_KILL = 3
TIMED_STEPS = 12
ENDLESS = 10_000_000  # So that a job cannot finish while its signal is on the way.
SHARE_WHILE_STARTING = 0.15
FIGURES = ("step", "loss", "grad_norm", "lr", "eval_loss")


@dataclass(frozen=True)
class Kill:
    layout: Layout
    rank: int
    after_step: int | None
    """None for a kill that is timed from the start of the rank."""
    delay_s: float


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    built = Path(__file__).resolve().parents[2] / "build/bin/lockstep"
    parser.add_argument("--program", type=Path, default=built, help="default: build/bin/lockstep")
    parser.add_argument("--kills", type=int, default=1000, help="default: 1000")
    parser.add_argument("--seed", type=int, default=1, help="chooses the ranks and moments (default: 1)")
    parser.add_argument("--ranks", type=int, default=4, help="the most ranks of a start (default: 4)")
    parser.add_argument("--tensor", type=int, default=1, help="parallel.tensor (default: 1)")
    parser.add_argument(
        "--same-layout", action="store_true", help="always start all ranks, and do without train.bitwise"
    )
    options = parser.parse_args()
    if min(options.kills, options.ranks, options.tensor) < 1 or options.ranks % options.tensor:
        parser.error("--kills, --ranks and --tensor must be positive, and --tensor must divide --ranks")
    options.program = options.program.resolve()
    if not options.program.is_file():
        parser.error(f"{options.program} is missing: run scripts/build")
    return options


def finish(options: argparse.Namespace, run: RunFolder, steps: int) -> float:
    """Returns the seconds from the start of the first rank to the next line of the metrics."""
    stale = run.last_line()
    with start(options.program, Layout(options.ranks, zero=0), run, steps) as job:
        job.run_until(lambda: job.pid_of(0))
        began = time.monotonic()
        job.run_until(lambda: run.last_line() != stale)
        startup_s = time.monotonic() - began
        if code := job.wait():
            raise job.failure(f"exited with {code}")
    return startup_s


def choose_layout(options: argparse.Namespace, chance: random.Random) -> Layout:
    if options.same_layout:
        return Layout(options.ranks, zero=0)
    return Layout(options.tensor * chance.randint(1, options.ranks // options.tensor), chance.randint(0, 3))


def plan_kills(options: argparse.Namespace, startup_s: float, step_s: float) -> list[Kill]:
    chance = random.Random(options.seed)
    kills = []
    for step in sorted(chance.randint(1, options.kills * STEPS_PER_KILL) for _ in range(options.kills)):
        layout = choose_layout(options, chance)
        rank, share = chance.randrange(layout.ranks), chance.random()
        if chance.random() < SHARE_WHILE_STARTING:
            kills.append(Kill(layout, rank, None, share * startup_s))
        else:
            kills.append(Kill(layout, rank, step, share * step_s))
    return kills


def strike(job: Job, run: RunFolder, stale: bytes, kill: Kill) -> str:
    """Returns what the job was doing. `stale` is the last line that its predecessor logged."""

    def has_reached(step: int) -> bool:
        line = run.last_line()
        return line not in (b"", stale) and json.loads(line)["step"] >= step

    pid = job.run_until(lambda: job.pid_of(kill.rank))
    if (step := kill.after_step) is not None:
        job.run_until(lambda: has_reached(step))
    time.sleep(kill.delay_s)
    if job.mpirun.poll() is not None:
        raise job.failure(f"ended by itself, with code {job.mpirun.returncode}")
    os.kill(pid, signal.SIGKILL)
    if not has_reached(0):
        return "while starting"
    return "inside a save" if run.is_saving() else "between saves"


def harass(options: argparse.Namespace, run: RunFolder, kills: list[Kill]) -> Counter[str]:
    moments: Counter[str] = Counter()
    saved: list[str] = []
    for number, kill in enumerate(kills, 1):
        stale = run.last_line()
        with start(options.program, kill.layout, run, ENDLESS) as job:
            moment = strike(job, run, stale, kill)
            job.run_until(lambda: job.mpirun.poll() is not None)
            if job.wait() == 0:
                raise job.failure("reported success after losing a rank")
        moments[moment] += 1
        # Starting over would give the same losses too, but not the same timings.
        steps, checkpoint = run.steps(), run.newest_checkpoint()
        if steps[:checkpoint][: len(saved)] != saved:
            raise job.failure(f"lost work that the checkpoint of step {len(saved)} held")
        saved = steps[:checkpoint]
        reached = f"step {len(steps)}, checkpoint {checkpoint}"
        print(f"{number:4}: rank {kill.rank} of {kill.layout} {moment}; {reached}", flush=True)
    return moments


def compare(run: RunFolder, whole: RunFolder) -> None:
    logged, expected = ([[line.get(key) for key in FIGURES] for line in r.metrics()] for r in (run, whole))
    for line, wanted in zip([*logged, None], [*expected, None], strict=False):
        if line != wanted:
            raise Failure(f"{FIGURES} are {line}, and in the uninterrupted run {wanted}")
    if run.weights() != whole.weights():
        raise Failure("the final weights differ")
    if (run.path / "damaged").exists():
        raise Failure("a kill left a damaged checkpoint")


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory(prefix="lockstep-chaos-") as name:
        folder = Path(name)
        timed, whole, run = (RunFolder(folder / part) for part in ("timed", "whole", "killed"))
        decay_steps = options.kills * STEPS_PER_KILL + TIMED_STEPS
        write_inputs(options.program, folder, decay_steps, options.tensor, not options.same_layout)
        try:
            startup_s = finish(options, timed, TIMED_STEPS)
            step_s = statistics.fmean(json.loads(line)["step_s"] for line in timed.steps())
            kills = plan_kills(options, startup_s, step_s)
            moments = harass(options, run, kills)
            steps = len(run.steps()) + STEPS_PER_KILL
            finish(options, run, steps)
            finish(options, whole, steps)
            compare(run, whole)
        except Failure as failure:
            sys.exit(f"FAILED: {failure}")
        evaluations = len(run.metrics()) - steps
    print(
        f"{options.kills} kills: " + ", ".join(f"{count} {moment}" for moment, count in moments.most_common())
    )
    starts = sorted(Counter(kill.layout.ranks for kill in kills).items())
    print("Starts by ranks: " + ", ".join(f"{count} on {ranks}" for ranks, count in starts))
    print(f"Weights, {steps} losses and {evaluations} evaluations have the uninterrupted run's bits.")


if __name__ == "__main__":
    main()
