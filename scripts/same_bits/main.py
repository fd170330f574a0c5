"""Checks that two builds give the same bits, which a refactoring must not change.

Both train tiny models across families and layouts, and evaluate, predict and generate. Their metrics,
checkpoints and exported models must be equal. The new build also resumes each run of the old one half way,
and must end on the same bits. The old build's results are kept for the next call.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import harness
import results
from interruptions import resume
from trials import HALF_WAY, RUN, TRIALS, Training

SHOWN = 4  # Differences of one trial. The first is usually the cause of the others.
RECIPES = ("scripts/same_bits/trials.py", "tests/reference/*.py")


def bin_folder(name: str) -> Path:
    if not (Path(name) / "lockstep").is_file():
        raise argparse.ArgumentTypeError(f"{name} holds no program named lockstep")
    return Path(name).resolve()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/same-bits", description=__doc__)
    parser.add_argument("old", type=bin_folder, help="the old programs' folder, such as a copy of build/bin")
    parser.add_argument("new", type=bin_folder, help="the new programs' folder")
    parser.add_argument("-k", type=re.compile, default="", metavar="PATTERN", help="only trials that match")
    default = harness.ROOT / "build/same-bits"
    parser.add_argument("--work", type=Path, default=default, help="for the runs (default: build/same-bits)")
    options = parser.parse_args()
    options.names = list(filter(options.k.search, TRIALS))
    if not options.names:
        parser.error(f"-k matches none of {', '.join(TRIALS)}")
    return options


def fingerprint(programs: Path) -> str:
    """Changes when the programs are built again, or the trials are edited."""
    stats = [(file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(programs.glob("lockstep*"))]
    sources = [file.read_bytes() for pattern in RECIPES for file in sorted(harness.ROOT.glob(pattern))]
    return results.digest(repr((programs, stats, sources)).encode())


@contextmanager
def working(programs: Path, scratch: Path, kept: Path) -> Iterator[Path]:
    """All runs take place in one folder, as checkpoints record paths. Those that succeed are then kept."""
    for stale in (scratch, kept):
        shutil.rmtree(stale, ignore_errors=True)
    kept.parent.mkdir(parents=True, exist_ok=True)
    scratch.mkdir()
    harness.BIN = programs
    yield scratch
    scratch.rename(kept)


def resume_half_way(trial: Training, finished: Path, folder: Path) -> None:
    """Takes from a copy of the finished run what came after its first checkpoint, and trains on."""
    job = trial.set_up(folder)
    run = harness.Run(shutil.copytree(finished / RUN, folder / RUN), 0, "", "", 0)
    shutil.rmtree(run.checkpoint(run.checkpoints()[-1]))
    shutil.rmtree(run.output / "model")
    resume(job, run, *trial.overrides, after=HALF_WAY, layout=trial.layout, emulated=trial.emulated)


def differences(name: str, options: argparse.Namespace) -> Iterator[str]:
    trial, work = TRIALS[name], options.work.resolve()
    scratch = work / "running"
    old, new, resumed = (work / side / name for side in (f"old-{fingerprint(options.old)}", "new", "resumed"))
    if not old.exists():
        with working(options.old, scratch, old) as folder:
            trial.perform(folder)
    with working(options.new, scratch, new) as folder:
        trial.perform(folder)
    yield from results.differences(results.read(old), results.read(new))[:SHOWN]
    if isinstance(trial, Training):
        with working(options.new, scratch, resumed) as folder:
            resume_half_way(trial, old, folder)
        for line in results.differences(results.read_run(old), results.read_run(resumed))[:SHOWN]:
            yield f"on resuming, {line}"


def outcome(name: str, options: argparse.Namespace) -> str:
    trial = TRIALS[name]
    have_emulator = all((folder / "lockstep_emulated").exists() for folder in (options.old, options.new))
    if isinstance(trial, Training) and trial.emulated and not have_emulator:
        print(f"{name}: skipped, as a build without CUDA has no lockstep_emulated")
        return "skipped"
    found = []
    try:
        for line in differences(name, options):
            found.append(line)
    except AssertionError as error:
        found.append(f"{harness.BIN / 'lockstep'} failed: {str(error) or 'it did not carry the run on'}")
    print(f"{name}: {'DIFFERENT' if found else 'same'}", *found, sep="\n  ", flush=True)
    return "failed" if found else "passed"


def main() -> int:
    options = parse_options()
    with tempfile.TemporaryDirectory(prefix="mpi-", ignore_cleanup_errors=True) as folder:
        os.environ.update(harness.sharing_cores(folder))
        outcomes = [outcome(name, options) for name in options.names]
    print(", ".join(f"{outcomes.count(word)} {word}" for word in ("passed", "failed", "skipped")))
    if "failed" in outcomes:
        print(f"The runs are in {options.work}")
    return int("failed" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
