#!/usr/bin/env python3
"""Takes the CPU seconds of small jobs and of ten times their size, and the time of two runs side by side."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TINY = {
    "device": "cpu",
    "model": {
        "model_type": "llama",
        "vocab_size": 256,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_attention_heads": 2,
        "num_hidden_layers": 2,
    },
    "data": {"train": "text.h5", "seq_len": 32},
    "train": {"steps": 50, "batch_size": 32},
}


def many_keys(keys: int) -> list[str]:
    Path("keys.jsonl").write_text(json.dumps({"text": "a", "scores": dict.fromkeys(range(keys), 0)}))
    return ["prepare", "text", "keys.jsonl", "-o", "keys.h5"]


def muon(layers: int) -> list[str]:
    sizes = [f"model.num_hidden_layers={layers}", "train.steps=1", "train.batch_size=1"]
    return ["train", "tiny.yaml", f"output=muon-{layers}", "optimizer.type=muon", *sizes]


def search(gib_a_layer: float, layers: int) -> list[str]:
    """Memory grows with the model, since the tighter it is, the more layouts a search must try."""
    sizes = [f"--device-memory={round(gib_a_layer * layers)}GiB", f"model.num_hidden_layers={layers}"]
    return ["plan", str(ROOT / "examples/llama-8b.yaml"), "--ranks", "32", "--no-data", "--auto", *sizes]


def cpu_seconds(line: list[str]) -> float:
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, env=environment) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{line} failed")
    return usage.ru_utime + usage.ru_stime


def seconds_side_by_side(program: str, runs: int) -> float:
    start = time.monotonic()
    lines = [[program, "train", "tiny.yaml", f"output=run-{run}-of-{runs}"] for run in range(runs)]
    processes = [subprocess.Popen(line, stdout=subprocess.DEVNULL) for line in lines]
    if sum(process.wait() != 0 for process in processes):
        raise SystemExit("a run failed")
    return time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/lockstep")
    program = str(parser.parse_args().program.resolve())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("tiny.yaml").write_text(json.dumps(TINY))
        cpu_seconds([program, "prepare", "text", str(ROOT / "README.md"), "-o", "text.h5"])
        for name, arguments, size in (
            ("keys of a JSON object", many_keys, 10_000),
            ("layers under Muon, for one step", muon, 100),
            ("layers of plan --auto, with room", partial(search, 2.5), 32),
            ("layers of plan --auto, with little room", partial(search, 0.375), 32),
        ):
            small, large = (cpu_seconds([program, *arguments(count)]) for count in (size, 10 * size))
            print(f"{small:6.2f} s for {size} {name}, {large:.2f} s for {10 * size}", flush=True)
        alone, together = (seconds_side_by_side(program, runs) for runs in (1, 2))
        print(f"{alone:6.2f} s for a tiny run, {together:.2f} s for two side by side")


if __name__ == "__main__":
    main()
