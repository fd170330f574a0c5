"""Checks a build on a real GPU and times it, going on past failures.

The checks take under 10 minutes, and so do the timings. It builds nothing. It needs mpirun, and for the
comparisons a Python with torch, transformers and peft. scripts/bundle packs it for a host that lacks MPI.
"""

import argparse
import os
import shlex
import sys
import tempfile
import time
import traceback
from pathlib import Path

from host import ROOT, Host, Shell, StageFailed, StageSkipped, list_gpus
from stages import GROUPS, STAGES, Stage


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("gpu-check", description=__doc__)
    names = [*GROUPS, *(stage.name for stage in STAGES)]
    logs = os.environ.get("OUT") or ROOT / "runs/gpu-check"
    parser.add_argument(
        "--bin-dir", type=Path, default=ROOT / "build/bin", help="default: build/bin, or a bundle's"
    )
    parser.add_argument("--logs", type=Path, default=logs, help="default: $OUT, or else runs/gpu-check")
    parser.add_argument("--emulated", action="store_true", help="rehearse on emulated GPUs, at tiny sizes")
    parser.add_argument(
        "--only", nargs="+", choices=names, default=names, metavar="STAGE", help=", ".join(names)
    )
    parser.add_argument(
        "--skip",
        nargs="+",
        choices=names,
        default=[],
        metavar="STAGE",
        help="the other stages get their time",
    )
    parser.add_argument(
        "--torch-python",
        type=shlex.split,
        default=[sys.executable],
        metavar="COMMAND",
        help="starts a Python that has torch (default: python3)",
    )
    parser.add_argument(
        "--chat-model",
        default="generated",
        metavar="FOLDER",
        type=lambda name: str(Path(name).resolve()) if Path(name).exists() else name,
        help="for chat-lora (default: SmolLM2-135M's shape with random weights, which needs no network)",
    )
    parser.add_argument(
        "--minutes", type=float, help="that the chosen stages share (default: under 10 for each group)"
    )
    return parser.parse_args()


def named(names: list[str]) -> list[Stage]:
    return [
        stage for group, stages in GROUPS.items() for stage in stages if group in names or stage.name in names
    ]


def stretch_of(chosen: list[Stage], minutes: float | None) -> float:
    """How many times its share each stage gets."""
    groups = [stages for stages in GROUPS.values() if any(stage in chosen for stage in stages)]
    seconds = minutes * 60 if minutes else sum(stage.share_s for stages in groups for stage in stages)
    return seconds / max(1, sum(stage.share_s for stage in chosen))


def attempt(stage: Stage, shell: Shell) -> tuple[str, str]:
    """Returns the verdict and its reason."""
    shell.note(f"===== {stage.name} =====")
    try:
        return "passed", stage.check(shell)
    except StageSkipped as reason:
        return "skipped", str(reason)
    except StageFailed as reason:
        return "failed", str(reason)
    except (OSError, ValueError, KeyError, ArithmeticError) as error:
        # The program said that it succeeded, but what it wrote is missing or malformed.
        shell.note(traceback.format_exc())
        return "failed", repr(error)


def main() -> int:
    options = parse_options()
    if options.emulated:
        gpus = int(os.environ.setdefault("LOCKSTEP_EMULATED_GPUS", "1"))
        title = f"Rehearsal on {gpus} emulated GPU(s): nothing ran on a real one"
    elif found := list_gpus():
        gpus, title = len(found), f"On {len(found)} GPU(s): {found[0]}"
    else:
        sys.exit("gpu-check: nvidia-smi shows no GPU. To rehearse without one, add --emulated.")

    results = options.logs.resolve()
    results.mkdir(parents=True, exist_ok=True)
    (log := results / "gpu-check.log").write_text("")
    (results / "timings.md").write_text(f"# {title}\n")
    chosen = [stage for stage in named(options.only) if stage not in named(options.skip)]
    stretch = stretch_of(chosen, options.minutes)

    table, verdicts = [title], []
    deadline = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        host = Host(
            options.bin_dir.resolve(),
            options.emulated,
            gpus,
            options.torch_python,
            options.chat_model,
            Path(scratch),
            results,
        )
        for stage in STAGES:
            start = time.monotonic()
            verdict, reason = "skipped", "not asked for"
            if stage in chosen:
                deadline += stage.share_s * stretch
                verdict, reason = attempt(stage, Shell(host, log, deadline))
                print(f"{stage.name} {verdict}: {reason}", file=sys.stderr)
            verdicts.append(verdict)
            table.append(f"{stage.name:14} {verdict:8} {time.monotonic() - start:4.0f} s  {reason}")

    table.append(", ".join(f"{verdicts.count(word)} {word}" for word in ("passed", "failed", "skipped")))
    summary = "\n".join(table)
    (options.logs / "summary.txt").write_text(summary + "\n")
    print(f"{summary}\nThe commands and their output are in {log}, and the figures in timings.md beside it")
    return int("failed" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
