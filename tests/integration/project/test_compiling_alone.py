"""scripts/lint finds a file that compiles only beside others, though it precompiles headers for groups."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from harness import ROOT

sys.path.append(str(ROOT / "scripts/linting"))

import alone  # noqa: E402

pytestmark = pytest.mark.skipif(not shutil.which(alone.PROGRAM), reason=f"needs {alone.PROGRAM}")

COMMON = "#include <string>\n#include <vector>\n"
USES_MAP = "std::map<int, int> counts;\n"
SOUND = {f"sound_{number}.cpp": f'{COMMON}#include <map>\n#include "a.h"\n{USES_MAP}' for number in range(8)}
SOUND["a.h"] = "#pragma once\n#include <string>\nstruct A { std::string name; };\n"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def check(root, capsys, files):
    """Writes the files, and returns how many were compiled, and those that failed."""
    for name, text in files.items():
        (root / name).write_text(text)
    unit = root / "build/Unity/unity.cxx"
    unit.parent.mkdir(parents=True, exist_ok=True)
    unit.write_text("".join(f'#include "{source}"\n' for source in root.glob("*.cpp")))
    command = {"file": str(unit), "command": f"c++ -std=c++20 -o unit.o -c {unit}"}
    (root / "build/compile_commands.json").write_text(json.dumps([command]))

    project = [Path(file.name) for file in root.glob("*.*")]
    passed = alone.Alone(root, root / "build", project).passes(project, jobs=1)
    printed = capsys.readouterr().out
    failed = set(re.findall(r"(\w+\.\w+) does not compile alone", printed))
    assert passed == (not failed)
    return int(re.search(r"(\d+) files to compile alone", printed).group(1)), failed


def test_no_file_borrows_a_header_from_its_group(tmp_path, capsys, monkeypatch):
    faulty = {
        "lacks_a_standard_header.cpp": COMMON + USES_MAP,
        "lacks_ours.cpp": f"{COMMON}#include <map>\nA a;\n",
        "asks_only_sometimes.cpp": f'{COMMON}#include "a.h"\n#if 0\n#include <map>\n#endif\n{USES_MAP}',
        "leans_on_its_users.h": "#pragma once\n#include <string>\nstd::vector<int> numbers();\n",
    }
    user = {"user.cpp": f'{COMMON}#include "leans_on_its_users.h"\n'}
    precompiled, precompile = [], alone.precompile

    def noting(group, folder):
        options = precompile(group, folder)
        precompiled.extend(group.shared if options else [])
        return options

    monkeypatch.setattr(alone, "precompile", noting)
    assert check(tmp_path, capsys, SOUND | faulty | user) == (14, faulty.keys())
    assert "string" in precompiled
    assert check(tmp_path, capsys, {}) == (len(faulty), faulty.keys())


def test_a_file_is_compiled_again_only_when_it_or_a_header_changes(tmp_path, capsys):
    assert check(tmp_path, capsys, SOUND | {"user.cpp": '#include "a.h"\nstd::string name;\n'}) == (10, set())
    assert check(tmp_path, capsys, {}) == (0, set())
    assert check(shutil.copytree(tmp_path, tmp_path / "another_checkout"), capsys, {}) == (0, set())
    assert check(tmp_path, capsys, {"a.h": "#pragma once\nstruct A {};\n"}) == (10, {"user.cpp"})
