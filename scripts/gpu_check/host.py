"""Runs the commands of one stage: into the log, and within its time limit."""

import json
import os
import shlex
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

GRACE_S = 3
TIMED_OUT = 124

ONE_HOST = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_DEBUG": "WARN",
}


class StageFailed(Exception):
    pass


class StageSkipped(Exception):
    pass


@dataclass(frozen=True)
class Host:
    """The programs under test and the GPUs that they will find."""

    bin_dir: Path
    emulated: bool
    gpus: int
    torch_python: list[str]
    scratch: Path

    @property
    def lockstep(self) -> str:
        return str(self.bin_dir / ("lockstep_emulated" if self.emulated else "lockstep"))

    @property
    def kernel_tests(self) -> str:
        return str(self.bin_dir / ("kernel_tests_emulated" if self.emulated else "kernel_tests_gpu"))


def list_gpus() -> list[str]:
    """The GPUs that this process may use, by nvidia-smi's description."""
    try:
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        gpus = subprocess.check_output(query, text=True, timeout=10).splitlines()
    except (OSError, subprocess.SubprocessError):
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return gpus if visible is None else gpus[: len(visible.replace(",", " ").split())]


class Shell:
    def __init__(self, host: Host, log: Path, deadline: float) -> None:
        self.host = host
        self.log = log
        self.deadline = deadline

    def note(self, text: str) -> None:
        with self.log.open("a") as log:
            print(text, file=log)

    def run(self, command: Sequence[str]) -> str:
        """Returns what the command printed, and fails the stage unless it succeeds in time."""
        left_s = self.deadline - time.monotonic() - GRACE_S
        if left_s < 1:
            raise StageFailed("out of time")
        self.note(f"$ {shlex.join(command)}")
        start = self.log.stat().st_size
        with self.log.open("a") as log:
            code = subprocess.call(
                ["timeout", f"--kill-after={GRACE_S}", f"{left_s:.1f}", *command],
                cwd=self.host.scratch,
                env=ONE_HOST | os.environ,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        printed = self.log.read_bytes()[start:].decode(errors="replace")
        if code == TIMED_OUT:
            raise StageFailed("out of time")
        if code != 0:
            causes = [
                line for line in printed.splitlines() if line.startswith(("error[", "[  FAILED", "timeout:"))
            ]
            raise StageFailed(": ".join([f"exit code {code}", *causes[:1]]))
        return printed

    def run_tests(self, *options: str, under: Sequence[str] = ()) -> int:
        """Runs the op cases, and returns how many passed. GoogleTest also exits 0 when it ran none."""
        report = self.host.scratch / "op-cases.json"
        self.run(
            [*under, self.host.kernel_tests, "--gtest_brief=1", f"--gtest_output=json:{report}", *options]
        )
        suites = json.loads(report.read_text())["testsuites"]
        passed: int = sum(test["result"] == "COMPLETED" for suite in suites for test in suite["testsuite"])
        if passed == 0:
            raise StageFailed("no test ran")
        return passed
