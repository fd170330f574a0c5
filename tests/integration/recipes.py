"""Reads a page of docs/recipes, and follows it as its reader would."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from harness import BIN, ONE_HOST, ROOT, TIME_LIMIT_S

RECIPES = ROOT / "docs/recipes"

FENCE = re.compile(r"^( *)```(\w*)(?: title=\"(.+)\")?\n((?s:.*?))^\1```\n", re.MULTILINE)
# A program with something to work on. `lockstep train` alone names a command, and N stands for a number.
INLINE_COMMAND = re.compile(r"`(?:lockstep \w+ (?!-n N`)|(?:mpirun|srun|sbatch|python3?|hf|pip) )[^`]*`")
DOWNLOAD = re.compile(r"(hf download|pip install) (\\\n|[^\n;&|$`])*")

# It stands before the program on the PATH, so it also sees the calls in loops and under srun.
SHIM = """#!/bin/sh
case $1 in
  plan) exec {program} "$@" {overrides} ;;
  train | eval | predict | sbatch) exec {program} "$@" {overrides} device=cpu ;;
  generate | embed | doctor) exec {program} "$@" --device cpu ;;
  *) exec {program} "$@" ;;
esac
"""


@dataclass(frozen=True)
class Step:
    language: str  # sh or python
    code: str

    @property
    def is_download(self):
        return self.language == "sh" and DOWNLOAD.fullmatch(self.code) is not None


def commands_in(script):
    """Joins lines until bash takes them as a whole command."""
    command = ""
    for line in script.splitlines(keepends=True):
        command += line
        is_whole = subprocess.run(["bash", "-n", "-c", command], capture_output=True).returncode == 0
        if is_whole and not line.endswith("\\\n"):
            yield command.strip()
            command = ""
    assert not command, f"this command does not end: {command}"


class Recipe:
    """Each code block is either a step or, if it has a title, the content of that file."""

    def __init__(self, page):
        self.steps, self.files, self.outputs = [], {}, []
        for _, language, title, content in FENCE.findall(page):
            content = textwrap.dedent(content)
            if title:
                self.files[title] = content
            elif language == "sh":
                self.steps += [Step(language, command) for command in commands_in(content)]
            else:
                assert language == "python", f"this block would not be run:\n{content}"
                self.steps.append(Step(language, content))
        prose = FENCE.sub("", page)
        assert not re.search(r"```|~~~|^ {4}", prose, re.MULTILINE), "a block would not be run"
        assert not (inline := INLINE_COMMAND.findall(prose)), f"these would not be run: {inline}"

    def downloaded_folders(self):
        downloads = (step.code for step in self.steps if step.is_download)
        return [folder for code in downloads for folder in re.findall(r"--local-dir (\S+)", code)]

    def set_up(self, folder):
        """Copies the examples, and writes the page's samples of data."""
        self.folder = folder
        shutil.copytree(ROOT / "examples", folder / "examples")
        for name, content in self.files.items():
            if name.startswith("examples/"):
                assert (folder / name).read_text().partition("\n")[2] == content, f"{name} is not as shown"
            else:
                (folder / name).write_text(content)

    def follow(self, *overrides, replacing=None, env=None, after_each=lambda: None):
        """Runs all steps but the downloads. Commands that take a config also get the overrides."""
        shim = self.folder / "bin/lockstep"
        shim.parent.mkdir()
        shim.write_text(
            SHIM.format(program=shlex.quote(str(BIN / "lockstep")), overrides=shlex.join(overrides))
        )
        shim.chmod(0o755)
        path = os.pathsep.join([str(shim.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
        env = os.environ | ONE_HOST | {"PATH": path, "LOCKSTEP_PYTHON": sys.executable} | (env or {})
        for step in self.steps:
            if step.is_download:
                continue
            code = step.code
            for old, new in (replacing or {}).items():
                code = code.replace(old, new)
            interpreter = ["bash", "-euo", "pipefail"] if step.language == "sh" else [sys.executable]
            done = subprocess.run(
                ["timeout", "--kill-after=10", str(TIME_LIMIT_S), *interpreter, "-c", code],
                cwd=self.folder,
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
            assert done.returncode == 0, f"{code}\n{done.stdout}{done.stderr}"
            self.outputs.append((step.code, done.stdout))
            after_each()

    def output(self, words):
        """What the one step printed whose code has these words."""
        (printed,) = (printed for code, printed in self.outputs if words in code)
        return printed
