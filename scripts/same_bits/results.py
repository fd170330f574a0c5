"""What a trial leaves in its folder, without the timings, as values that can be compared by name."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

import h5py

Results = dict[str, str]

FILES = ("run/metrics.jsonl", "printed.jsonl", "predictions.h5", "run/model/**/*", "run/checkpoints/**/*")
INCIDENTAL = re.compile(r"time|mfu|.*_s|.*memory_bytes|resumed")


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def parts_of(file: Path) -> Iterator[tuple[str, str]]:
    if file.suffix == ".jsonl":
        for number, line in enumerate(file.read_bytes().splitlines(), 1):
            for key, value in json.loads(line).items():
                if not INCIDENTAL.fullmatch(key):
                    yield f":{number} {key}", repr(value)
    elif file.suffix == ".h5":
        with h5py.File(file) as opened:
            for name, dataset in opened.items():
                yield f" {name}", f"{dataset.dtype} {dataset.shape} {digest(dataset[:].tobytes())}"
    elif file.name == "manifest.json":
        manifest = json.loads(file.read_text())
        del manifest["checksum"], manifest["run"]["config"]  # A new key with its default changes no result.
        for key, value in manifest.items():
            yield f" {key}", digest(json.dumps(value).encode())
    else:
        yield "", digest(file.read_bytes())


def read(folder: Path, patterns: tuple[str, ...] = FILES) -> Results:
    files = [file for pattern in patterns for file in sorted(folder.glob(pattern)) if file.is_file()]
    return {f"{file.relative_to(folder)}{part}": value for file in files for part, value in parts_of(file)}


def read_run(folder: Path) -> Results:
    return read(folder, tuple(pattern for pattern in FILES if pattern.startswith("run/")))


def differences(old: Results, new: Results) -> list[str]:
    return [
        f"{name}: {old.get(name, 'nothing')} became {new.get(name, 'nothing')}"
        for name in old | new
        if old.get(name) != new.get(name)
    ]
