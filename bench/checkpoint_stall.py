#!/usr/bin/env python3
"""Compares how long a save of GPT-2 124M holds up training on the CPU with one memory copy of its state.

The copy is one memmove between buffers that have been touched before. It needs 7 GiB of memory and 4 GiB of
disk under TMPDIR, and exits with 1 if a stall is longer than 1.5 copies.
"""

import argparse
import ctypes
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GOAL = 1.5
COPIES = 7


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    built = Path(__file__).resolve().parents[1] / "build/bin/lockstep"
    parser.add_argument("--program", type=Path, default=built, help="default: build/bin/lockstep")
    parser.add_argument("--saves", type=int, default=3, help="default: 3")
    parser.add_argument(
        "--every",
        type=int,
        default=20,
        help="steps between saves: enough for the disk to finish (default: 20)",
    )
    return parser.parse_args()


def train(program: Path, folder: Path, saves: int, every: int) -> list[dict[str, float]]:
    """The batch is tiny, since a save costs the same after any step."""
    config = {
        "output": "run",
        "device": "cpu",
        "model": {"model_type": "gpt2"},
        "data": {"train": "text.h5", "seq_len": 8},
        "train": {"steps": saves * every + 1, "batch_size": 1},
        "optimizer": {"lr": 1e-4},
        "checkpoint": {"every": every, "keep": 1},
    }
    (folder / "experiment.yaml").write_text(json.dumps(config))
    for arguments in (
        ["prepare", "text", str(Path(__file__).resolve()), "-o", "text.h5", "--tokenizer", "bytes"],
        ["train", "experiment.yaml"],
    ):
        subprocess.run([str(program), *arguments], cwd=folder, stdout=subprocess.DEVNULL, check=True)
    return [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]


def seconds_to_copy(size: int) -> float:
    source, target = ctypes.create_string_buffer(size), ctypes.create_string_buffer(size)
    for buffer in (source, target):
        ctypes.memset(buffer, 1, size)
    times = []
    for _ in range(COPIES):
        start = time.perf_counter()
        ctypes.memmove(target, source, size)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> int:
    options = parse_options()
    with tempfile.TemporaryDirectory() as name:
        steps = train(options.program.resolve(), Path(name), options.saves, options.every)
        size = sum(shard.stat().st_size for shard in Path(name).glob("run/checkpoints/*/shard-*"))
    copy_s = seconds_to_copy(size)
    usual_s = statistics.median(line["step_s"] for line in steps[1 : options.every])
    print(f"State: {size / 2**20:,.0f} MiB. One copy: {copy_s:.3f} s. A plain step: {usual_s:.3f} s.")

    # The writer runs beside training, and slows it if it has no core to itself: the last column shows that.
    print("saved step  stall (s)  copies  next step (s)")
    following = steps[options.every :: options.every]
    for line in following:
        stall_s = line["checkpoint_stall_s"]
        print(f"{line['step'] - 1:10} {stall_s:10.3f} {stall_s / copy_s:7.2f} {line['step_s']:14.3f}")
    return int(any(line["checkpoint_stall_s"] > GOAL * copy_s for line in following))


if __name__ == "__main__":
    sys.exit(main())
