"""Checks the C++, CUDA, Python and shell files that git does not ignore, with the tools from scripts/test."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from alone import Alone
from tidy import Tidy

ROOT = Path(__file__).resolve().parents[2]


def project_files(chosen: list[Path]) -> list[Path]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *map(str, chosen)]
    names = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split("\0")
    return sorted(path for path in map(Path, names) if path.is_file())


def cpp_among(files: list[Path]) -> list[Path]:
    return [file for file in files if file.suffix in {".h", ".cpp", ".cu", ".cuh"}]


def is_shell(path: Path) -> bool:
    return path.suffix == ".sh" or (not path.suffix and path.read_bytes().startswith(b"#!/usr/bin/env bash"))


def passes(command: str, files: list[Path]) -> bool:
    return not files or subprocess.run([*command.split(), *files], check=False).returncode == 0


def is_well_typed(files: list[Path]) -> bool:
    # Each folder is a program of its own, whose modules import each other by name.
    folders = sorted({file.parent for file in files if file.parts[0] != "tests"})
    outcomes = [passes("mypy", [file for file in files if file.parent == folder]) for folder in folders]
    return all(outcomes)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/lint", description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders to check (default: all)")
    parser.add_argument(
        "--build", type=Path, default=ROOT / "build", help="a folder that cmake has configured"
    )
    parser.add_argument(
        "--jobs", type=int, default=len(os.sched_getaffinity(0)), help="compilers that run at once"
    )
    parser.add_argument("--only", action="append", default=[], metavar="CHECK", help="such as mypy or alone")
    parser.add_argument("--skip", action="append", default=[], metavar="CHECK", help="leaves that one out")
    arguments = parser.parse_args()
    build: Path = arguments.build.resolve()
    chosen = [path.resolve() for path in arguments.paths]

    os.chdir(ROOT)
    os.environ["PATH"] = f"{build}/venv/bin:{os.environ['PATH']}"
    files = project_files(chosen)
    if not files:
        parser.error("these paths hold no file of the project")
    cpp = cpp_among(files)
    python = [file for file in files if file.suffix == ".py"]
    checks: dict[str, Callable[[], bool]] = {
        "clang-format": lambda: passes("clang-format-19 --dry-run --Werror", cpp),
        "ruff check": lambda: passes("ruff check --quiet", python),
        "ruff format": lambda: passes("ruff format --quiet --diff", python),
        "mypy": lambda: is_well_typed(python),
        "shellcheck": lambda: passes("shellcheck --external-sources", list(filter(is_shell, files))),
        "clang-tidy": lambda: not cpp or Tidy(ROOT, build).passes(cpp, arguments.jobs),
        "alone": lambda: (
            not cpp or Alone(ROOT, build, cpp_among(project_files([]))).passes(cpp, arguments.jobs)
        ),
    }
    if unknown := {*arguments.only, *arguments.skip} - checks.keys():
        parser.error(f"--only and --skip take {', '.join(checks)}, and not {', '.join(sorted(unknown))}")
    outcomes = []
    for name in arguments.only or [name for name in checks if name not in arguments.skip]:
        check = checks[name]
        start = time.monotonic()
        try:
            outcomes.append(check())
        except FileNotFoundError as error:
            print(f"{error.filename} is missing: run scripts/test first")
            outcomes.append(False)
        print(
            f"{name}: {'passed' if outcomes[-1] else 'FAILED'} in {time.monotonic() - start:.0f} s",
            flush=True,
        )
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
