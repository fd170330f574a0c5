"""Runs Lockstep's commands in a scratch folder, as a user would."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]

ENVIRONMENT = {
    "LOCKSTEP_PYTHON": sys.executable,
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


class Failure(Exception):
    pass


@dataclass(frozen=True)
class Completion:
    tokens: list[int]
    text: str
    tokens_per_s: float


@dataclass(frozen=True)
class Lockstep:
    program: Path
    folder: Path

    def lines(self, *arguments: object, ranks: int = 1) -> Iterator[str]:
        """What the command prints, as it prints it."""
        launcher = ["mpirun", "--oversubscribe", "-n", str(ranks)] if ranks > 1 else []
        command = [*launcher, str(self.program), *map(str, arguments)]
        with tempfile.TemporaryFile("w+") as log:
            with subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | ENVIRONMENT,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            ) as process:
                yield from process.stdout or ()
            if process.returncode != 0:
                log.seek(0)
                raise Failure(f"{shlex.join(command)} exited with {process.returncode}:\n{log.read()}")

    def run(self, *arguments: object, ranks: int = 1) -> str:
        return "".join(self.lines(*arguments, ranks=ranks))

    def write(self, name: str, text: str) -> str:
        (self.folder / name).write_text(text, encoding="utf-8")
        return name

    def config(self, model: Path, sections: Json) -> str:
        return self.write("run.yaml", json.dumps({"device": "cpu", "model": {"from": str(model)}} | sections))

    def train(self, model: Path, sections: Json) -> None:
        self.run("train", self.config(model, sections), ranks=2)

    def loss(self, model: Path, data: Json, *overrides: str) -> float:
        config = self.config(model, {"data": data, "train": {"batch_size": 4}})
        return float(json.loads(self.run("eval", config, *overrides))["eval_loss"])

    def greedy(self, model: Path, prompt: str, count: int, *options: str) -> Completion:
        """Completes the prompt twice in a row and times the second, which leaves out the loading."""
        prompts = self.write("prompts.txt", f"{prompt}\n{prompt}\n")
        options += ("--max-tokens", str(count), "--temperature", "0", "--batch-size", "1", "--device", "cpu")
        lines = self.lines("generate", model, "--prompts", prompts, *options)
        (began, _), (ended, last) = ((time.monotonic(), json.loads(line)) for line in lines)
        return Completion(last["tokens"], last["text"], len(last["tokens"]) / (ended - began))
