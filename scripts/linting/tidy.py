"""Runs clang-tidy on the translation units that have changed since they last passed."""

import hashlib
import json
import shlex
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROGRAM = "clang-tidy-19"
EXTRA_FLAGS = [
    "-w",  # The compiler's own warnings are the build's business, and its options for them are g++'s.
    "-DHWY_COMPILE_ONLY_STATIC",  # Highway would repeat the same source for every instruction set.
]


class Tidy:
    def __init__(self, root: Path, build: Path) -> None:
        self.root = root
        self.stamps = build / "lint"
        version = subprocess.run([PROGRAM, "--version"], capture_output=True, text=True, check=True).stdout
        self.settings = version + (root / ".clang-tidy").read_text()

        # clang cannot read nvcc's commands, but the emulator has the host compiler build each .cu file too.
        self.flags: dict[Path, list[str]] = {}
        for entry in json.loads((build / "compile_commands.json").read_text()):
            compiler, *words = shlex.split(entry["command"])
            if Path(compiler).name != "nvcc":
                flags = [word for word in words[: words.index("-o")] if word != "-Werror"]
                self.flags[Path(entry["file"]).resolve()] = flags + EXTRA_FLAGS

    def passes(self, files: list[Path], jobs: int) -> bool:
        sources = [file for file in files if file.suffix in {".cpp", ".cu"}]
        built = [file for file in sources if self.root / file in self.flags]
        stale = [file for file in built if not self.has_passed(file)]
        print(
            f"{PROGRAM}: {len(stale)} files to check, {len(built) - len(stale)} unchanged,"
            f" {len(sources) - len(built)} not in this build",
            flush=True,
        )
        with ThreadPoolExecutor(jobs) as pool:
            return all(list(pool.map(self.check, stale)))

    def stamp(self, file: Path) -> Path:
        return self.stamps / f"{file}.json"

    def fingerprint(self, file: Path, inputs: list[str]) -> str:
        digest = hashlib.sha256(repr((self.settings, self.flags[self.root / file])).encode())
        for name in inputs:
            digest.update(Path(name).read_bytes())
        return digest.hexdigest()

    def has_passed(self, file: Path) -> bool:
        try:
            stamp = json.loads(self.stamp(file).read_text())
            return bool(stamp["fingerprint"] == self.fingerprint(file, stamp["inputs"]))
        except (FileNotFoundError, json.JSONDecodeError):
            return False

    def check(self, file: Path) -> bool:
        start = time.time()
        with tempfile.NamedTemporaryFile("r") as rule:
            # clang-tidy drops -MMD, unless it is addressed to the preprocessor.
            flags = [*self.flags[self.root / file], f"-Wp,-MMD,{rule.name}"]
            command = [PROGRAM, "--quiet", str(self.root / file), "--", *flags]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if result.returncode != 0:
                print(result.stdout + result.stderr, end="", flush=True)
                return False
            inputs = shlex.split(Path(rule.name).read_text().replace("\\\n", " "))[1:]

        # A file that was saved during the check may not be the one that passed.
        if all(Path(name).stat().st_mtime < start for name in inputs):
            self.stamp(file).parent.mkdir(parents=True, exist_ok=True)
            stamp = {"inputs": inputs, "fingerprint": self.fingerprint(file, inputs)}
            self.stamp(file).write_text(json.dumps(stamp))
        return True
