"""Runs the commands of one stage: into the log, and within its time limit."""

import json
import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

GRACE_S = 3
TIMED_OUT, NOT_FOUND = 124, 127
MOST_SHARDS = 8
"""Each holds a context on the GPU."""

ONE_HOST = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_DEBUG": "WARN",
}
NVIDIA_LIBRARY = re.compile(r"lib(cu|nccl|nv)")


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
    chat_model: str
    scratch: Path
    results: Path

    @property
    def lockstep(self) -> str:
        return str(self.bin_dir / ("lockstep_emulated" if self.emulated else "lockstep"))

    @property
    def kernel_tests(self) -> str:
        return str(self.bin_dir / ("kernel_tests_emulated" if self.emulated else "kernel_tests_gpu"))

    @property
    def cudnn_tests(self) -> str:
        return str(self.bin_dir / ("cudnn_tests_emulated" if self.emulated else "cudnn_tests"))


def list_gpus() -> list[str]:
    """The GPUs that this process may use, by nvidia-smi's description."""
    try:
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        gpus = subprocess.check_output(query, text=True, timeout=60).splitlines()
    except (OSError, subprocess.SubprocessError):
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return gpus if visible is None else gpus[: len(visible.replace(",", " ").split())]


def libraries_of(program: str) -> dict[str, str | None]:
    """Where each library that it links is found, if it is."""
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
    found = re.findall(r"^\s*(\S+) => (?:not found|(.+) \(0x)", listing, re.MULTILINE)
    return {name: path or None for name, path in found}


def advice_on(missing: Sequence[str]) -> str:
    advice = [f"this host lacks {', '.join(missing)}"]
    if any(NVIDIA_LIBRARY.match(name) for name in missing):
        advice.append("Put NVIDIA's libraries on LD_LIBRARY_PATH, or pack them with scripts/bundle --nvidia")
    if not all(NVIDIA_LIBRARY.match(name) for name in missing):
        advice.append("scripts/bundle packs MPI, HDF5 and the rest with the programs")
    return ". ".join(advice)


def cause_of(code: int, printed: str) -> str:
    if code == TIMED_OUT:
        return "out of time"
    if code == NOT_FOUND:
        if library := re.search(r"loading shared libraries: (\S+):", printed):
            return advice_on([library[1]])
        if program := re.search(r"failed to run command .(.+).:", printed):
            return f"{program[1]} is missing: scripts/test builds it, and scripts/bundle packs it"
    causes = [line for line in printed.splitlines() if line.startswith(("error[", "[  FAILED", "timeout:"))]
    return ": ".join([f"exit code {code}", *(causes[:1] or printed.strip().splitlines()[-1:])])


class Shell:
    def __init__(self, host: Host, log: Path, deadline: float) -> None:
        self.host = host
        self.log = log
        self.deadline = deadline

    def note(self, text: str) -> None:
        with self.log.open("a") as log:
            print(text, file=log)

    def report(self, title: str, text: str, verbatim: bool = False) -> None:
        """Adds a section to timings.md."""
        body = f"```\n{text.rstrip()}\n```" if verbatim else text.strip()
        with (self.host.results / "timings.md").open("a") as timings:
            print(f"\n## {title}\n\n{body}", file=timings)

    def run(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> str:
        """Returns what the command printed, and fails the stage unless it succeeds in time."""
        left_s = self.deadline - time.monotonic() - GRACE_S
        if left_s < 1:
            raise StageFailed("out of time")
        line = shlex.join([*(f"{name}={value}" for name, value in (env or {}).items()), *command])
        # A pipe would keep this waiting for any process that the command leaves behind.
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            code = subprocess.call(
                ["timeout", f"--kill-after={GRACE_S}", f"{left_s:.1f}", *command],
                cwd=self.host.scratch,
                env={**ONE_HOST, **os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            output.seek(0)
            printed = output.read()
        self.note(f"$ {line}\n{printed}")
        if code != 0:
            raise StageFailed(cause_of(code, printed))
        return printed

    def run_tests(self, *options: str, under: Sequence[str] = ()) -> int:
        """Runs the op cases on all cores, since compiling plans takes longest. Returns how many passed."""
        shards = min(len(os.sched_getaffinity(0)), MOST_SHARDS)

        def run_shard(index: int) -> int:
            report = self.host.scratch / f"op-cases-{index}.json"
            self.run(
                [
                    *under,
                    self.host.kernel_tests,
                    "--gtest_brief=1",
                    f"--gtest_output=json:{report}",
                    *options,
                ],
                {
                    "GTEST_TOTAL_SHARDS": str(shards),
                    "GTEST_SHARD_INDEX": str(index),
                    "OMP_WAIT_POLICY": "passive",
                },
            )
            suites = json.loads(report.read_text())["testsuites"]
            return sum(test["result"] == "COMPLETED" for suite in suites for test in suite["testsuite"])

        with ThreadPoolExecutor(shards) as pool:
            passed = sum(pool.map(run_shard, range(shards)))
        if passed == 0:  # for which GoogleTest exits 0 too
            raise StageFailed("no test ran")
        return passed

    def python_with(self, *modules: str) -> list[str]:
        """The command that starts PyTorch's Python. The stage is skipped if that lacks a module."""
        python = self.host.torch_python
        script = (
            "import importlib.util, sys; print(*(m for m in sys.argv[1:] if not importlib.util.find_spec(m)))"
        )
        if missing := self.run([*python, "-c", script, *modules]).split():
            raise StageSkipped(f"{shlex.join(python)} has no {', '.join(missing)}")
        return python
