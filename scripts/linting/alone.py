"""Checks that each source and each header compiles alone. The build combines files, so one that lacks an
#include may get it from its neighbour.

Parsing the same headers a thousand times would take half an hour. So files are grouped, and the headers which
all files of a group include are precompiled. That hides nothing: a file is given only what it asks for.
"""

import hashlib
import os
import re
import shlex
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from includes import Header, Includes
from units import EXTRA_FLAGS, Unit, translation_units

PROGRAM = "clang++-22"

# Roughly how many times longer than one of ours a header takes to parse. This only affects the speed.
WEIGHTS: dict[Header, int] = {
    **dict.fromkeys(["algorithm", "chrono", "filesystem", "fstream", "functional", "memory", "random"], 6),
    **dict.fromkeys(["fmt/format.h", "gmock/gmock.h", "rapidcheck.h", "string"], 15),
    **dict.fromkeys(["CLI/CLI.hpp", "gtest/gtest.h", "nlohmann/json.hpp"], 40),
}
SHARE_TO_PRECOMPILE = 1.5  # Of the time that it takes to parse the same headers once.

Included = dict[Path, frozenset[Header]]


@dataclass(frozen=True)
class Group:
    files: list[Path]
    shared: frozenset[Header]
    flags: tuple[str, ...]


def shared_by(files: list[Path], included: Included) -> frozenset[Header]:
    return frozenset.intersection(*(included[file] for file in files))


def weight(headers: frozenset[Header]) -> int:
    return sum(WEIGHTS.get(header, 1) for header in headers)


def partition(files: list[Path], included: Included) -> Iterator[list[Path]]:
    """Splits off the users of one header after another, while a precompiled header of their own pays."""
    users = defaultdict(list)
    for file in files:
        for header in included[file]:
            users[header].append(file)
    base = weight(shared_by(files, included))

    def saving(part: list[Path]) -> float:
        own = weight(shared_by(part, included))
        return len(part) * (own - base) - SHARE_TO_PRECOMPILE * own

    best = max(users.values(), key=saving, default=files)
    if saving(best) <= 0:
        yield files
    else:
        yield from partition(best, included)
        yield from partition(sorted(set(files) - set(best)), included)


def options_of(unit: Unit) -> set[str]:
    """Each in one word."""
    return set(shlex.split(re.sub(r"(-isystem|-include) ", r"\1", shlex.join(unit.flags))))


class Alone:
    def __init__(self, root: Path, build: Path, project: list[Path]) -> None:
        """`project` is all of its C++ and CUDA files."""
        self.root = root
        self.build = build
        # Stamps name no folder, so that other checkouts share them, as does the fresh clone of a CI run.
        self.stamps = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lockstep/alone"
        self.version = subprocess.run([PROGRAM, "--version"], capture_output=True, check=True).stdout
        units = translation_units(build, {root / file for file in project})
        options = sorted({option for unit in units for option in options_of(unit)})
        # The folders and macros of all targets. The build itself keeps a layer from including a later one.
        shared = [option for option in options if option.startswith(("-I", "-isystem", "-D", "-std="))]
        self.flags = (*shared, *EXTRA_FLAGS)
        self.includes = Includes(root, [Path(option[2:]) for option in options if option.startswith("-I")])

        built = {source for unit in units for source in unit.sources}
        kernels = {source for source in built if source.suffix == ".cu"}
        # A build with CUDA has the headers of every library, and so can check even what it leaves out.
        self.checkable = {root / file for file in project} if kernels else self.with_headers(built)
        self.checkable -= {unit.sources[0] for unit in units if len(unit.sources) == 1}

        # What only nvcc or the emulator compiles is checked behind the emulator's prelude.
        self.preludes = {Path(option[8:]).resolve() for option in options if option.startswith("-include")}
        kernels |= {file for file in self.checkable if file.suffix == ".cu"}
        self.device_code = self.with_headers(kernels) - self.with_headers(built - kernels | self.preludes)

    def with_headers(self, files: set[Path]) -> set[Path]:
        return files.union(*map(self.includes.ours, files))

    def flags_of(self, file: Path) -> tuple[str, ...]:
        return (*self.flags, *(f"-include{prelude}" for prelude in self.preludes if file in self.device_code))

    def stamp(self, file: Path) -> Path:
        """It exists if the file has passed with its present text and headers."""
        call = repr((self.version, self.flags_of(file), file))
        digest = hashlib.sha256(call.replace(str(self.build), "").replace(str(self.root), "").encode())
        for each in sorted(
            self.with_headers({file} | (self.preludes if file in self.device_code else set()))
        ):
            digest.update(each.read_bytes())
        return self.stamps / digest.hexdigest()[:32]

    def passes(self, files: list[Path], jobs: int) -> bool:
        stamps = {path: self.stamp(path) for file in files if (path := self.root / file) in self.checkable}
        stale = [file for file, stamp in stamps.items() if not stamp.exists()]
        print(
            f"{PROGRAM}: {len(stale)} files to compile alone, {len(stamps) - len(stale)} unchanged,"
            f" {len(files) - len(stamps)} already alone or not in this build",
            flush=True,
        )
        included = {file: self.includes.certain(file) for file in stale}
        groups = [
            Group(part, shared_by(part, included), flags)
            for flags in set(map(self.flags_of, stale))
            for part in partition([file for file in stale if self.flags_of(file) == flags], included)
        ]
        groups.sort(key=lambda group: len(group.files), reverse=True)  # so that no long one is left for last
        self.stamps.mkdir(parents=True, exist_ok=True)
        passed = 0
        with ThreadPoolExecutor(jobs) as pool:
            for file in chain.from_iterable(pool.map(those_that_compile, groups)):
                passed += 1
                if self.stamp(file) == stamps[file]:  # else it was saved during the check
                    stamps[file].touch()
        return passed == len(stale)


def complaints(*arguments: str | Path) -> str:
    """Empty if the compiler succeeds."""
    done = subprocess.run(
        [PROGRAM, "-ferror-limit=3", "-ftemplate-backtrace-limit=2", *arguments],
        capture_output=True,
        text=True,
        check=False,
    )
    return "" if done.returncode == 0 else done.stderr or f"{PROGRAM} ended with {done.returncode}\n"


def precompile(group: Group, folder: Path) -> list[str | Path]:
    """Returns the options that use the result."""
    text, compiled = folder / "shared.h", folder / "shared.pch"
    text.write_text("".join(sorted(f"#include <{header}>\n" for header in group.shared)))
    options = ("-xc++-header", "-fpch-instantiate-templates", text, "-o", compiled)
    return [] if len(group.files) < 3 or complaints(*group.flags, *options) else ["-include-pch", compiled]


def those_that_compile(group: Group) -> list[Path]:
    passed = []
    with tempfile.TemporaryDirectory() as folder:
        shortcut = precompile(group, Path(folder))
        for file in group.files:
            # A header is included and not compiled itself, so that its `#pragma once` counts.
            (main := Path(folder) / "main.cpp").write_text(f'#include "{file}"\n')
            plain = [*group.flags, "-fsyntax-only", str(main)]
            # The precompiled headers come in another order than the file's, which alone can break it.
            if (not shortcut or complaints(*shortcut, *plain)) and (text := complaints(*plain)):
                print(f"{file} does not compile alone:\n{text}", end="", flush=True)
            else:
                passed.append(file)
    return passed
