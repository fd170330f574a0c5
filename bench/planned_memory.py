#!/usr/bin/env python3
"""Holds `lockstep plan`'s peak against the peak resident memory of CPU ranks, for 100M parameters."""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CONFIG = """
output: run
device: cpu
model: {model_type: llama, vocab_size: 8192, hidden_size: 768, intermediate_size: 2560,
        num_attention_heads: 12, num_hidden_layers: 11}
data: {train: tokens.h5, seq_len: 128}
train: {steps: 2, batch_size: 4}
"""
LAYOUTS = [
    (1, []),
    (4, ["parallel.zero=3"]),
    (4, ["parallel.zero=1", "precision=bf16"]),
    (4, ["parallel.tensor=2", "parallel.sequence=true", "parallel.pipeline=2"]),
]


def peak_resident_bytes(command: list[str], folder: Path) -> int:
    """Of the largest process among the command and all that it starts."""
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{command} failed")
    return usage.ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/lockstep")
    program = str(parser.parse_args().program.resolve())
    os.environ |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.yaml").write_text(CONFIG)
        subprocess.run(
            [program, "prepare", "text", ROOT / "README.md", "-o", "tokens.h5"],
            cwd=folder,
            check=True,
            capture_output=True,
        )
        peaks = []
        for run, (ranks, overrides) in enumerate(LAYOUTS):
            job = ["model.yaml", f"output=run-{run}", *overrides]
            plan = subprocess.check_output(
                [program, "plan", *job, "--ranks", str(ranks), "--json"], cwd=folder
            )
            planned = json.loads(plan)["peak_bytes"]
            launcher = ["mpirun", "--oversubscribe", "-n", str(ranks)] if ranks > 1 else []
            peaks.append(peak_resident_bytes([*launcher, program, "train", *job], folder))
            print(
                f"{ranks} x [{' '.join(overrides)}]: planned {planned / 2**20:.0f} MiB,"
                f" measured {peaks[-1] / 2**20:.0f} MiB"
                f" ({planned / peaks[-1] - 1:+.1%}), {peaks[-1] / peaks[0]:.1%} of one rank's",
                flush=True,
            )


if __name__ == "__main__":
    main()
