#!/usr/bin/env python3
"""Times `lockstep plan` on large models, and takes its peak resident memory."""

import argparse
import os
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LLAMA = ("examples/llama-70b.yaml", "--ranks=1024")
QWEN = ("examples/qwen3-30b-a3b.yaml", "--ranks=8")
DEEPSEEK = ("bench/deepseek-v3.yaml", "--ranks=1024")
CASES = [
    [*LLAMA],
    [*LLAMA, "parallel.pipeline=1", "parallel.interleave=1", "parallel.zero=3"],
    [*LLAMA, "parallel.pipeline=16", "parallel.interleave=5"],
    [*LLAMA, "--auto"],
    [*QWEN],
    [*QWEN, "--auto"],
    [*DEEPSEEK, "train.recompute=full"],
    [*DEEPSEEK, "--auto"],
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/lockstep")
    plan = [parser.parse_args().program.resolve(), "plan", "--no-data"]
    for arguments in CASES:
        start = time.monotonic()
        with subprocess.Popen([*plan, *arguments], stdout=subprocess.DEVNULL, cwd=ROOT) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            raise SystemExit(f"{arguments} failed")
        seconds = time.monotonic() - start
        print(
            f"{seconds:5.1f} s {usage.ru_maxrss / 1024:5.0f} MiB  {' '.join(arguments)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
