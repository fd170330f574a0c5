"""The translation units of a build folder. In a unity build, one holds most sources of a target."""

import hashlib
import json
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

EXTRA_FLAGS = (
    "-w",  # The compiler's own warnings are the build's business, and its options for them are g++'s.
    "-xc++",  # A .cu file is checked as the emulator compiles it, also when it is the only one chosen.
    "-DHWY_COMPILE_ONLY_STATIC",  # Highway would repeat the same source for every instruction set.
    # clang's own omp.h is in a package that would remove the OpenMP of any other clang.
    f"-idirafter{subprocess.getoutput('g++ -print-file-name=include')}",
)


@dataclass(frozen=True)
class Unit:
    sources: tuple[Path, ...]
    flags: tuple[str, ...]

    @property
    def name(self) -> str:
        return hashlib.sha256(repr(self.sources).encode()).hexdigest()[:16]

    def main_file(self, folder: Path) -> Path:
        """The only source, or a new file in the folder that includes them all."""
        if len(self.sources) == 1:
            return self.sources[0]
        combined = folder / f"{self.name}.cpp"
        lines = [f'#include "{source}"  // NOLINT(bugprone-suspicious-include)\n' for source in self.sources]
        combined.write_text("".join(lines))
        return combined


def sources_in(file: Path) -> list[Path]:
    """The file itself, or those that CMake has combined in it."""
    is_combined = file.parent.name == "Unity"
    names = re.findall(r'#include "(.+)"', file.read_text()) if is_combined else [file]
    return [Path(name).resolve() for name in names]


def translation_units(build: Path, chosen: set[Path]) -> list[Unit]:
    """The build's units, cut down to the chosen sources."""
    flags: dict[tuple[Path, ...], tuple[str, ...]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        compiler, *words = shlex.split(entry["command"])
        sources = tuple(file for file in sources_in(Path(entry["file"])) if file in chosen)
        # clang cannot read nvcc's commands, but the emulator has the host compiler build each .cu file too.
        if sources and Path(compiler).name != "nvcc":
            options = [word for word in words[: words.index("-o")] if word != "-Werror"]
            flags[sources] = (*options, *EXTRA_FLAGS)
    return [Unit(*item) for item in flags.items()]
