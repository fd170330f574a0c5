#!/usr/bin/env python3
"""Times each feature as users call it, beside its usual peer at its best, and prints the ratios, worst first.

It needs a Python with torch, transformers, peft, h5py, pyarrow and pillow, and for DPO trl.

  bench/features.py                              every feature, at its small size
  bench/features.py 'dpo*' vit --size large      some of them
  bench/features.py --seed 7 --precision bf16    other shapes
"""

import argparse
import json
import os
import signal
import sys
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

import feature_files
import feature_preparing
import feature_training
import feature_tuning
import feature_using
from feature_results import TOLERANCE, Result, ranking
from options import common_parser, positive
from trials import SIZES, Feature, Trial, Unavailable

FEATURES: dict[str, Feature] = {
    **feature_training.FEATURES,
    **feature_tuning.FEATURES,
    **feature_using.FEATURES,
    **feature_preparing.FEATURES,
    **feature_files.FEATURES,
}

METHOD = """\
The ratio is the peer's time over Lockstep's, so above 1 Lockstep is faster. Training counts the steps after
the warm-up. A command counts Lockstep's whole process, and the peer's work after its imports; the second
ratio has the peer's whole process. Memory is the peak of all of a side's processes. The difference is the
largest between the two sides' first losses or outputs."""


def parse_options() -> argparse.Namespace:
    parser = common_parser(__doc__, rounds=1)
    add = parser.add_argument
    add("features", nargs="*", metavar="FEATURE", help=f"names or patterns, of: {' '.join(FEATURES)}")
    add("--size", choices=SIZES, default="small", help="tiny only shows that it runs (default: small)")
    add("--seed", type=int, default=0, help="any but 0 also draws the sizes (default: 0)")
    add("--device", choices=("cpu", "cuda"), default="cpu", help="default: cpu")
    add("--precision", choices=TOLERANCE, default="fp32", help="default: fp32")
    add("--compile", action="store_true", help="also tries torch.compile, which takes minutes a feature")
    add("--settings", type=positive, metavar="N", help="tries only the N likeliest of a peer's settings")
    add("--model", help="a chat model's folder or name, in place of SmolLM2's shape with random weights")
    add("--json", type=Path, metavar="FILE", help="also gets the sizes, and every setting that was tried")
    options = parser.parse_args()

    patterns = options.features or ["*"]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in FEATURES):
            parser.error(f"{pattern} matches none of {', '.join(FEATURES)}")
    options.features = [name for name in FEATURES if any(fnmatchcase(name, each) for each in patterns)]
    return options


def measure(name: str, options: argparse.Namespace) -> Result:
    rounds = []
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory() as scratch:
            trial = Trial(name, options, Path(scratch))
            rounds.append(FEATURES[name](trial))
    return Result(name, trial.sizes, rounds, options.precision)


def main() -> None:
    # Being terminated then ends the job and removes its files, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.setdefault("LOCKSTEP_PYTHON", sys.executable)
    options = parse_options()
    results: list[Result] = []
    skipped: dict[str, str] = {}
    failed: dict[str, str] = {}
    try:
        for name in options.features:
            try:
                results.append(measure(name, options))
                print(" | ".join(results[-1].row()), file=sys.stderr)
            except Unavailable as reason:
                skipped[name] = str(reason)
            except SystemExit as failure:
                failed[name] = str(failure)
                print(f"{name}: {failure}", file=sys.stderr)
    finally:
        # An interruption does not lose the features before it.
        run = {key: vars(options)[key] for key in ("size", "seed", "device", "precision")}
        print(
            ", ".join(f"{key}: {value}" for key, value in run.items()), ranking(results), METHOD, sep="\n\n"
        )
        for name, why in skipped.items():
            print(f"Skipped {name}: {why}.")
        if options.json:
            features = {result.name: result.as_json() for result in results}
            report = run | {"features": features, "skipped": skipped, "failed": failed}
            options.json.write_text(json.dumps(report, indent=2) + "\n")
    if wrong := [*failed, *(result.name for result in results if not result.agrees)]:
        raise SystemExit(f"These failed, or differ from their peers: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
