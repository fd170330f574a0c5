#!/usr/bin/env python3
"""Shows how speed grows with ranks, memory with length, and what safeguards cost, on compare.py's Llama."""

import argparse
import signal
import statistics
from contextlib import ExitStack
from dataclasses import replace

from contenders import Lockstep, race_on
from options import common_parser, positive
from results import Result, mib, table, verdict
from workloads import WORKLOADS

LLAMA = WORKLOADS["llama"]
LENGTHS = [512, 1024, 2048, 4096, 8192]
EFFICIENCY_GOAL = 0.9
MOST_OFF_THE_LINE = 0.05


def speed_by_ranks(options: argparse.Namespace) -> str:
    workload = replace(LLAMA, timed_steps=options.steps or LLAMA.timed_steps)
    one, two = (Lockstep(options.program, ranks, 1, overrides=tuple(options.set)) for ranks in (1, 2))
    alone = Result(workload, one)
    same_batch_each = Result(replace(workload, batch_size=2 * workload.batch_size), two)
    results = [alone, same_batch_each, Result(workload, two)]
    with ExitStack() as stack:
        races = [stack.enter_context(race_on(result.workload)) for result in results]
        for _ in range(options.rounds):
            for result, race in zip(results, races, strict=True):
                result.rounds.append(result.contender.measure(race))

    def efficiency(result: Result) -> float:
        return result.speed / (result.contender.ranks * alone.speed)

    header = ["Ranks of one thread", "Global batch", "Median tokens/s", "A rank's speed, of one alone"]
    rows = [
        [str(r.contender.ranks), str(r.workload.batch_size), f"{r.speed:,.0f}", f"{efficiency(r):.1%}"]
        for r in results
    ]
    found = efficiency(same_batch_each)
    goal = f"two ranks at {EFFICIENCY_GOAL:.0%} of twice one rank's speed, with its batch each"
    return f"{table(header, rows)}\n\n{verdict(found >= EFFICIENCY_GOAL, goal, f'They have {found:.1%}')}"


def cost_of_safeguards(options: argparse.Namespace) -> str:
    workload = replace(
        LLAMA, batch_size=8, micro_batch_size=2, timed_steps=options.steps or LLAMA.timed_steps
    )
    results = [
        Result(workload, Lockstep(options.program, 2, 1, overrides=(*options.set, *more)))
        for more in ((), ("train.bitwise=true",), ("faults.audit_every=1",))
    ]
    with race_on(workload) as race:
        for result in results * options.rounds:
            result.rounds.append(result.contender.measure(race))
    bitwise, audited = (results[0].speed / result.speed - 1 for result in results[1:])
    return "\n".join(
        [
            verdict(bitwise <= 0.1, "train.bitwise costs at most 10%", f"It costs {bitwise:.1%}"),
            verdict(audited < 2, "an audit every 100 steps costs under 2%", f"It costs {audited / 100:.2%}"),
        ]
    )


def memory_by_length(options: argparse.Namespace) -> str:
    lengths, measurements = options.lengths, []
    for length in lengths:
        with race_on(replace(LLAMA, length=length, batch_size=1, timed_steps=1)) as race:
            contender = Lockstep(options.program, 1, race.cores, overrides=tuple(options.set))
            measurements.append(contender.measure(race))

    # The checkpoint's buffers would hide the activations of the short samples.
    peaks = [one.training_peak_bytes for one in measurements]
    slope, intercept = statistics.linear_regression(lengths, peaks)
    errors = [peak / (intercept + slope * length) - 1 for length, peak in zip(lengths, peaks, strict=True)]
    header = ["Length", "Peak MiB, training", "Off the least-squares line", "Peak MiB, whole run"]
    rows = [
        [f"{length:,}", mib(one.training_peak_bytes), f"{error:+.1%}", mib(one.run_peak_bytes)]
        for length, one, error in zip(lengths, measurements, errors, strict=True)
    ]
    worst = max(map(abs, errors))
    goal = f"memory within {MOST_OFF_THE_LINE:.0%} of a straight line"
    found = f"It is within {worst:.1%} of {mib(intercept)} MiB + {slope / 1024:,.1f} KiB a token"
    return f"{table(header, rows)}\n\n{verdict(worst <= MOST_OFF_THE_LINE, goal, found)}"


def main() -> None:
    # Being terminated then ends the job and removes its files, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    parts = {"ranks": speed_by_ranks, "memory": memory_by_length, "safeguards": cost_of_safeguards}
    parser = common_parser(__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="default: all")
    parser.add_argument("--lengths", type=positive, nargs="+", default=LENGTHS, help="default: %(default)s")
    options = parser.parse_args()
    if len(set(options.lengths)) < 3:
        parser.error("--lengths needs three or more, since a line fits any two")
    for part in [options.part] if options.part else parts:
        print(parts[part](options), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
