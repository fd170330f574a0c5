#!/usr/bin/env python3
"""Trains the same models with Lockstep and with PyTorch in turn, on the same cores, and compares them.

Each round runs the contenders once, so that a machine whose speed drifts treats them alike. The tables go to
standard output, as Markdown.
"""

import argparse
import json
import shlex
import signal
import sys
from dataclasses import replace
from pathlib import Path

from contenders import Contender, Lockstep, PyTorch, Race, gemm_rate, race_on
from options import common_parser, positive
from results import Comparison, Result
from workloads import ON_CPU, WORKLOADS

METHOD = """\
Tokens/s follow from the median step of all rounds, and the ratio is to PyTorch's best. Peak memory is
resident and summed over the ranks, without mpirun and torch.compile's compile workers. The whole run includes
Lockstep's final checkpoint and export, and PyTorch saves nothing. The first step is timed from launch, and
rounds share torch.compile's cache. The GEMM rate is the best that torch.matmul or oneDNN showed in this
run. A token counts as 6 × (the weights in products + layers × length × width) FLOPs."""


def parse_options() -> argparse.Namespace:
    parser = common_parser(__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        default=[workload.name for workload in ON_CPU],
        metavar="WORKLOAD",
        help=f"any of {', '.join(WORKLOADS)} (default: the first {len(ON_CPU)}, which are for the CPU)",
    )
    parser.add_argument(
        "--only",
        type=lambda text: tuple(text.split(",")),
        default=("",),
        metavar="PREFIX,...",
        help="runs only what starts so, of lockstep-1x2, lockstep-2x1, lockstep-zero1-2x1, eager-1x2,"
        " eager-2x1, loop-1x2, loop-2x1, compile-1x2, compile-2x1, gemm-1x2 and gemm-2x1",
    )
    parser.add_argument(
        "--finalists",
        type=positive,
        default=2,
        help="how many of PyTorch's fastest go on after the first round (default: 2)",
    )
    parser.add_argument(
        "--precision",
        choices=["fp32", "bf16", "fp8"],
        help="of both sides; PyTorch's BF16 is autocast (default: fp32 on the CPU, bf16 on a GPU)",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also gets every measurement")
    parser.add_argument(
        "--torch-python",
        type=lambda text: tuple(shlex.split(text)),
        default=(sys.executable,),
        metavar="COMMAND",
        help="starts a Python that has torch (default: this one)",
    )
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"unknown workload {unknown[0]}: expected one of {', '.join(WORKLOADS)}")
    return options


def layouts(race: Race) -> list[tuple[int, int]]:
    return [(ranks, max(1, race.cores // ranks)) for ranks in race.workload.ranks]


def locksteps(race: Race, options: argparse.Namespace) -> list[Lockstep]:
    every = [
        Lockstep(options.program, ranks, threads, zero, tuple(options.set))
        for ranks, threads in layouts(race)
        for zero in ((0, 1) if ranks > 1 else (0,))
    ]
    return [contender for contender in every if contender.key.startswith(options.only)]


def pytorches(race: Race, options: argparse.Namespace, *modes: str) -> list[PyTorch]:
    every = [PyTorch(options.torch_python, mode, *layout) for mode in modes for layout in layouts(race)]
    return [contender for contender in every if contender.key.startswith(options.only)]


def compare(race: Race, options: argparse.Namespace) -> Comparison:
    workload = race.workload
    modes = ("eager", "loop", "compile") if workload.model.experts else ("eager", "compile")
    contenders: list[Contender] = [*locksteps(race, options), *pytorches(race, options, *modes)]
    if not contenders:
        sys.exit(f"--only={','.join(options.only)} leaves no contender for {workload.name}")
    comparison = Comparison(workload, [Result(workload, contender) for contender in contenders])

    for multiplier in pytorches(race, options, "gemm"):
        rate = gemm_rate(multiplier, race)
        comparison.gemm_rate = max(rate, comparison.gemm_rate or 0)
        print(f"{workload.name}: {multiplier.key}: {rate / 1e9:,.1f} GFLOP/s", file=sys.stderr)

    remaining = comparison.results
    for number in range(1, options.rounds + 1):
        for result in remaining:
            result.rounds.append(result.contender.measure(race))
            speed = result.speed_of(result.rounds[-1:])
            print(f"{workload.name}, round {number}: {result.contender.key}: {speed:,.0f}", file=sys.stderr)
        ranking = sorted(comparison.theirs, key=lambda result: result.speed, reverse=True)
        remaining = comparison.ours + ranking[: options.finalists]
    return comparison


def share_best_gemm_rates(comparisons: list[Comparison]) -> None:
    """A slow moment while the rate was measured must not flatter the contenders."""
    for one in comparisons:
        kind = (one.workload.device, one.workload.precision)
        alike = [other for other in comparisons if (other.workload.device, other.workload.precision) == kind]
        one.gemm_rate = max((other.gemm_rate for other in alike if other.gemm_rate), default=None)


def main() -> None:
    # Being terminated then ends the job and removes its files, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    options = parse_options()
    comparisons = []
    try:
        for workload in (WORKLOADS[name] for name in options.workloads):
            steps, precision = options.steps or workload.timed_steps, options.precision or workload.precision
            with race_on(replace(workload, timed_steps=steps, precision=precision)) as race:
                comparisons.append(compare(race, options))
    finally:
        # A failure does not lose the workloads before it.
        if comparisons:
            share_best_gemm_rates(comparisons)
            print(*(comparison.as_markdown() for comparison in comparisons), METHOD, sep="\n\n")
            if options.json:
                report = {comparison.workload.name: comparison.as_json() for comparison in comparisons}
                options.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
