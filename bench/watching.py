"""Runs a job and measures it from outside, in the same way for both frameworks.

A job's ranks add their process ids to `pids` in its folder, and log steps in `run/metrics.jsonl`.
"""

import json
import os
import re
import shlex
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workloads import Workload

ONE_HOST = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
}
TIME_LIMIT = ["timeout", "--foreground", "--kill-after=10", "30m"]
POLL_S = 0.005
# Between timed steps the watcher sleeps for longer, since it shares their cores.
LONGEST_POLL_S = 0.25


@dataclass(frozen=True)
class Measurement:
    step_s: list[float]
    """Of each step after the warm-up."""
    first_step_s: float
    training_peak_bytes: int
    run_peak_bytes: int
    device_bytes: int | None


def resident_peak(pid: str) -> int:
    """In bytes, or 0 if the process has ended."""
    with suppress(FileNotFoundError, ProcessLookupError):
        if found := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) * 1024
    return 0


class Job:
    def __init__(self, commands: Sequence[Sequence[str]], threads: int | None, folder: Path) -> None:
        """Without `threads`, each framework chooses."""
        self.commands, self.folder = commands, folder
        self.peaks: dict[str, int] = {}
        environment = ONE_HOST | os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
        self.launched = time.monotonic()
        with (folder / "printed").open("w") as printed:
            self.processes = [
                subprocess.Popen(
                    [*TIME_LIMIT, *line],
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=printed,
                    stderr=printed,
                )
                for line in commands
            ]

    def is_running(self) -> bool:
        """Ends the benchmark if a process has failed."""
        codes = [process.poll() for process in self.processes]
        for line, code in zip(self.commands, codes, strict=True):
            if code:
                raise SystemExit(f"{shlex.join(line)}\nexited with {code}:\n{self.read('printed')}")
        return None in codes

    def read(self, name: str) -> str:
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def lines_logged(self) -> int:
        return self.read("run/metrics.jsonl").count("\n")

    def metrics(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.read("run/metrics.jsonl").split("\n")[:-1]]

    def peak_bytes(self) -> int:
        """The sum of each rank's highest resident memory so far. One that has ended keeps its last figure."""
        for pid in self.read("pids").split():
            if peak := resident_peak(pid):
                self.peaks[pid] = peak
        return sum(self.peaks.values())

    def await_line(self, number: int, poll_s: float) -> None:
        while self.is_running() and self.lines_logged() < number:
            time.sleep(poll_s)

    def finish(self, poll_s: float) -> None:
        while self.is_running():
            self.peak_bytes()
            time.sleep(poll_s)


@contextmanager
def running(commands: Sequence[Sequence[str]], threads: int | None, folder: Path) -> Iterator[Job]:
    job = Job(commands, threads, folder)
    try:
        yield job
    finally:
        for process in job.processes:
            process.terminate()
            process.wait()


def device_bytes_in_use() -> int:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.check_output(query).split())) << 20


def watch(commands: Sequence[Sequence[str]], threads: int, folder: Path, workload: Workload) -> Measurement:
    on_gpu = workload.device == "cuda"
    used_by_others = device_bytes_in_use() if on_gpu else 0
    with running(commands, threads, folder) as job:
        job.await_line(1, POLL_S)
        first_step_s = time.monotonic() - job.launched
        job.peak_bytes()
        job.await_line(workload.warmup_steps, POLL_S)
        shortest = min((line["step_s"] for line in job.metrics()), default=0)
        poll_s = min(max(shortest / 4, POLL_S), LONGEST_POLL_S)
        # Memory is read during the last step: by the time that it is logged, a checkpoint has begun.
        job.await_line(workload.steps - 1, poll_s)
        training_peak = job.peak_bytes()
        device_bytes = device_bytes_in_use() - used_by_others if on_gpu else None
        job.await_line(workload.steps, poll_s)
        job.finish(POLL_S)

    lines = job.metrics()
    if len(lines) != workload.steps or any(line.get("skipped") for line in lines):
        raise SystemExit(f"{shlex.join(commands[0])}\nskipped steps, so its speed means nothing")
    step_s = [line["step_s"] for line in lines[workload.warmup_steps :]]
    return Measurement(step_s, first_step_s, training_peak, sum(job.peaks.values()), device_bytes)
