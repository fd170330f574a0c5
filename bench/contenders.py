"""Starts Lockstep or PyTorch on a workload and returns the mean seconds of a step after warm-up."""

import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from workloads import WORKLOADS, Workload

ONE_HOST = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
}
TIME_LIMIT = ["timeout", "--foreground", "--kill-after=10", "30m"]


@dataclass(frozen=True)
class Race:
    """What all contenders share."""

    workload_name: str
    steps: int
    text: Path
    folder: Path

    @property
    def workload(self) -> Workload:
        return WORKLOADS[self.workload_name]

    def scratch(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))


def threads_each(ranks: int) -> int:
    return max(1, len(os.sched_getaffinity(0)) // ranks)


def run_together(commands: Sequence[Sequence[str]], ranks: int) -> str:
    """Returns what the first command printed. If one fails, what it wrote to standard error is raised."""
    environment = ONE_HOST | os.environ | {"OMP_NUM_THREADS": str(threads_each(ranks))}
    with tempfile.TemporaryFile("w+") as errors:
        processes = [
            subprocess.Popen(
                [*TIME_LIMIT, *line], env=environment, stdout=subprocess.PIPE, stderr=errors, text=True
            )
            for line in commands
        ]
        printed = [process.communicate()[0] for process in processes]
        for line, process in zip(commands, processes, strict=True):
            if process.returncode != 0:
                errors.seek(0)
                raise subprocess.CalledProcessError(process.returncode, line, stderr=errors.read())
    return printed[0]


@dataclass(frozen=True)
class Lockstep:
    program: Path
    ranks: int

    name = "Lockstep"

    def seconds_per_step(self, race: Race) -> float:
        workload, folder = race.workload, race.scratch()
        data, config_file = folder / "text.h5", folder / "experiment.yaml"
        config = {
            "output": str(folder / "run"),
            "device": workload.device,
            "precision": workload.precision,
            "model": {
                "model_type": "gpt2",
                "vocab_size": workload.vocabulary,
                "n_positions": workload.length,
                "n_embd": workload.width,
                "n_layer": workload.layers,
                "n_head": workload.heads,
                "embd_pdrop": 0,
                "attn_pdrop": 0,
                "resid_pdrop": 0,
            },
            "data": {"train": str(data), "seq_len": workload.length},
            "train": {"steps": workload.warmup_steps + race.steps, "batch_size": workload.batch_size},
            "optimizer": {
                "type": "adamw",
                "lr": workload.lr,
                "betas": workload.betas,
                "weight_decay": workload.weight_decay,
                "clip_norm": workload.clip_norm,
            },
        }
        config_file.write_text(json.dumps(config))

        program = str(self.program)
        mpirun = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(self.ranks)]
        run_together(
            [[program, "prepare", "text", str(race.text), "-o", str(data), "--tokenizer", "bytes"]], 1
        )
        run_together([[*(mpirun if self.ranks > 1 else []), program, "train", str(config_file)]], self.ranks)

        lines = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
        if any(line.get("skipped") for line in lines):
            raise FloatingPointError("Lockstep skipped steps, so its speed means nothing")
        return statistics.fmean(line["step_s"] for line in lines if line["step"] > workload.warmup_steps)


@dataclass(frozen=True)
class PyTorch:
    python: tuple[str, ...]
    mode: str
    ranks: int

    @property
    def name(self) -> str:
        return f"PyTorch {self.mode}" + (" + DDP" if self.ranks > 1 else "")

    def seconds_per_step(self, race: Race) -> float:
        line = [
            *self.python,
            str(Path(__file__).with_name("pytorch_gpt2.py")),
            race.workload_name,
            str(race.text),
        ]
        line += [
            f"--steps={race.steps}",
            f"--ranks={self.ranks}",
            f"--rendezvous={race.scratch().as_uri()}/store",
        ]
        line += ["--compile"] if self.mode == "compile" else []
        printed = run_together([[*line, f"--rank={rank}"] for rank in range(self.ranks)], self.ranks)
        return float(printed.split()[-1])
