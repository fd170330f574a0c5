"""Runs clang-tidy on the translation units that have changed since they last passed."""

import hashlib
import json
import shlex
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import private_names
from units import Unit, translation_units

# From version 22 on, checks leave out the system's headers, and take little longer than parsing does.
PROGRAM = "clang-tidy-22"


class Tidy:
    def __init__(self, root: Path, build: Path) -> None:
        self.root = root
        self.build = build
        self.folder = build / "lint"
        self.combined_settings = self.folder / "combined.yaml"
        self.version = subprocess.run([PROGRAM, "--version"], capture_output=True, check=True).stdout

    def passes(self, files: list[Path], jobs: int) -> bool:
        sources = {self.root / file for file in files if file.suffix in {".cpp", ".cu"}}
        units = translation_units(self.build, sources)
        stale = [unit for unit in units if not self.has_passed(unit)]
        built = {source for unit in units for source in unit.sources}
        to_check = {source for unit in stale for source in unit.sources}
        print(
            f"{PROGRAM}: {len(to_check)} files to check in {len(stale)} units,"
            f" {len(built - to_check)} unchanged, {len(sources - built)} not in this build",
            flush=True,
        )
        self.folder.mkdir(exist_ok=True)
        self.combined_settings.write_text((self.root / ".clang-tidy").read_text() + private_names.SETTINGS)
        stale.sort(key=lambda unit: len(unit.sources), reverse=True)  # so that no long one is left for last
        with ThreadPoolExecutor(jobs) as pool:
            return all(list(pool.map(self.check, stale)))

    def stamp(self, unit: Unit) -> Path:
        return self.folder / f"{unit.name}.json"

    def fingerprint(self, unit: Unit, inputs: list[str]) -> str:
        digest = hashlib.sha256(repr((self.version, unit.flags)).encode())
        for name in [str(self.root / ".clang-tidy"), *inputs]:
            digest.update(Path(name).read_bytes())
        return digest.hexdigest()

    def has_passed(self, unit: Unit) -> bool:
        try:
            stamp = json.loads(self.stamp(unit).read_text())
            return bool(stamp["fingerprint"] == self.fingerprint(unit, stamp["inputs"]))
        except (FileNotFoundError, json.JSONDecodeError):
            return False

    def check(self, unit: Unit) -> bool:
        main_file = unit.main_file(self.folder)
        is_combined = len(unit.sources) > 1
        # clang-tidy looks for its settings above the main file, and the build folder may be anywhere.
        settings = [f"--config-file={self.combined_settings}", *private_names.OPTIONS] if is_combined else []
        start = time.time()
        with tempfile.NamedTemporaryFile("r") as rule:
            # clang-tidy drops -MMD, unless it is addressed to the preprocessor.
            flags = [*unit.flags, f"-Wp,-MMD,{rule.name}"]
            command = [PROGRAM, "--quiet", *settings, str(main_file), "--", *flags]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            findings = private_names.keep_borrowed_names(result.stdout)
            if result.returncode != 0 or "error: " in findings:
                print(findings + result.stderr, end="", flush=True)
                return False
            inputs = shlex.split(Path(rule.name).read_text().replace("\\\n", " "))[1:]

        # A file that was saved during the check may not be the one that passed.
        if all(Path(name).stat().st_mtime < start for name in inputs):
            stamp = {"inputs": inputs, "fingerprint": self.fingerprint(unit, inputs)}
            self.stamp(unit).write_text(json.dumps(stamp))
        return True
