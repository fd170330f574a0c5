#!/usr/bin/env python3
"""Counts what one rank asks of its host as a job grows: messages in a step, sockets, and files opened."""

import argparse
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

from growth import ROOT, TINY

FILES = 256
OVER_TCP = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMP_NUM_THREADS": "1",
}


def traced(program: Path, ranks: int, steps: int) -> str:
    """Trains up to that step, and returns the system calls of the last rank."""
    job = [str(program), "train", "tiny.yaml", f"output=run-{ranks}", f"train.steps={steps}"]
    job.append(f"train.batch_size={ranks}")
    strace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=openat,connect,accept,accept4,writev",
        "-o",
        "calls",
    ]
    line = ["mpirun", "--oversubscribe", "-n", str(ranks - 1), *job, ":", "-n", "1", *strace, *job]
    subprocess.run(line, env=os.environ | OVER_TCP, stdout=subprocess.DEVNULL, check=True)
    return Path("calls").read_text()


def count(pattern: str, calls: str) -> int:
    return len(re.findall(pattern, calls))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ranks", nargs="*", type=int, default=[4, 16, 64])
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/lockstep")
    options = parser.parse_args()
    program: Path = options.program.resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("text.txt").write_text("Each file has the same tokens.\n" * 200)
        subprocess.run(
            [program, "prepare", "text", "text.txt", "-o", "text.h5"], check=True, capture_output=True
        )
        for part in range(FILES):
            os.link("text.h5", f"part-{part}.h5")
        config = TINY | {"data": {"train": "part-*.h5", "seq_len": 32}, "schedule": {"type": "constant"}}
        Path("tiny.yaml").write_text(json.dumps(config))
        print("ranks  messages a step  sockets  on resume: opens in the run  data files")
        for ranks in options.ranks:
            traced(program, ranks, 1)
            short, long = traced(program, ranks, 2), traced(program, ranks, 8)
            messages = (count(r"writev\(", long) - count(r"writev\(", short)) / 5
            sockets = count(r"connect\(.*AF_INET|accept4?\(.*= \d", short)
            in_run = count(rf"openat\(.*run-{ranks}\b", short)
            data = len(set(re.findall(r"part-\d+\.h5", short)))
            print(f"{ranks:5}  {messages:15.1f}  {sockets:7}  {in_run:27}  {data:10}", flush=True)


if __name__ == "__main__":
    main()
