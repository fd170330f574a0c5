"""Runs a command to its end, and measures the time and the memory of all its processes."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from watching import LONGEST_POLL_S, POLL_S, device_bytes_in_use, resident_peak, running


@dataclass(frozen=True)
class Footprint:
    wall_s: float
    peak_bytes: int
    device_bytes: int | None
    printed: str


def descendants(pid: str) -> Iterator[str]:
    with suppress(FileNotFoundError, ProcessLookupError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            for child in (task / "children").read_text().split():
                yield child
                yield from descendants(child)


def footprint(command: Sequence[str], threads: int | None, folder: Path, on_gpu: bool) -> Footprint:
    used_by_others = device_bytes_in_use() if on_gpu else 0
    host, device, ended = [0], [0], threading.Event()
    with running([command], threads, folder) as job:
        process = job.processes[0]

        def sample() -> None:
            # Often while the command may still be a short one, and then seldom, since it shares the cores.
            while not ended.wait(min(POLL_S + (time.monotonic() - job.launched) / 50, LONGEST_POLL_S)):
                host.append(sum(map(resident_peak, descendants(str(process.pid)))))
                if on_gpu:
                    device.append(device_bytes_in_use() - used_by_others)

        sampler = threading.Thread(target=sample, daemon=True)
        sampler.start()
        process.wait()
        wall_s = time.monotonic() - job.launched
        ended.set()
        sampler.join()
        job.is_running()  # which reports a failure
    return Footprint(wall_s, max(host), max(device) if on_gpu else None, job.read("printed"))
