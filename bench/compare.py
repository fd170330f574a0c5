#!/usr/bin/env python3
"""Trains one model with Lockstep and with PyTorch in turn, on the same cores, and compares tokens/s.

Each round runs every contender once, so that a machine whose speed drifts treats them alike. The ratio is
to the fastest way of running PyTorch.
"""

import argparse
import os
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from contenders import Lockstep, PyTorch, Race, threads_each
from workloads import WORKLOADS

Contender = Lockstep | PyTorch

MODES = ["eager", "compile"]
RANDOM_TEXT_BYTES = 1 << 20


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    built = Path(__file__).resolve().parents[1] / "build/bin/lockstep"
    parser.add_argument("workload", nargs="?", choices=WORKLOADS, default="shakespeare")
    parser.add_argument("--program", type=Path, default=built, help="default: build/bin/lockstep")
    parser.add_argument("--text", type=Path, help="a file to train on (default: random bytes)")
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    parser.add_argument("--steps", type=int, help="timed steps in a round (default: the workload's)")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES, help="the ways to run PyTorch")
    parser.add_argument(
        "--torch-python",
        type=shlex.split,
        default=[sys.executable],
        metavar="COMMAND",
        help="starts a Python that has torch (default: this one)",
    )
    return parser.parse_args()


def describe(contender: Contender) -> str:
    return f"{contender.name:22} {contender.ranks:5} {threads_each(contender.ranks):7}"


def measure(race: Race, contenders: list[Contender], rounds: int) -> dict[Contender, list[float]]:
    speeds: dict[Contender, list[float]] = {contender: [] for contender in contenders}
    for index in range(rounds):
        for contender in contenders:
            speed = race.workload.tokens_per_step / contender.seconds_per_step(race)
            speeds[contender].append(speed)
            print(
                f"round {index + 1}: {contender.name}, {contender.ranks} rank(s): {speed:,.0f}",
                file=sys.stderr,
            )
    return speeds


def print_table(speeds: dict[Contender, list[float]]) -> None:
    medians = {contender: statistics.median(values) for contender, values in speeds.items()}
    best_pytorch = max(speed for contender, speed in medians.items() if isinstance(contender, PyTorch))
    print(f"{'':22} ranks threads {'tokens/s':>10} {'slowest':>10} {'fastest':>10}  ratio")
    for contender, values in speeds.items():
        figures = " ".join(f"{speed:10,.0f}" for speed in (medians[contender], min(values), max(values)))
        print(f"{describe(contender)} {figures} {medians[contender] / best_pytorch:6.2f}")


def main() -> None:
    options = parse_options()
    workload = WORKLOADS[options.workload]
    # Every child inherits the choice of cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: workload.cores])
    contenders: list[Contender] = [Lockstep(options.program.resolve(), ranks) for ranks in workload.ranks]
    for mode in options.modes:
        contenders += [PyTorch(tuple(options.torch_python), mode, ranks) for ranks in workload.ranks]

    with tempfile.TemporaryDirectory() as folder:
        text = options.text or Path(folder, "random.txt")
        if not options.text:
            text.write_bytes(bytes(random.Random(1).choices(range(32, 127), k=RANDOM_TEXT_BYTES)))
        race = Race(options.workload, options.steps or workload.timed_steps, text, Path(folder))
        try:
            speeds = measure(race, contenders, options.rounds)
        except subprocess.CalledProcessError as error:
            sys.exit(f"{shlex.join(error.cmd)}\nexited with {error.returncode}:\n{error.stderr}")

    print(f"{options.workload}, {workload.precision} on {workload.device}: ", end="")
    print(f"median of {options.rounds} round(s) of {race.steps} steps")
    print_table(speeds)


if __name__ == "__main__":
    main()
