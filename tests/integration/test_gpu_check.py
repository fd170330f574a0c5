"""scripts/gpu-check, rehearsed so that it does not first break on a GPU host."""

import importlib.util
import subprocess
import sys

from harness import BIN, ROOT, needs_emulator

QUICK_STAGES = [
    "cudnn",
    "graphs",
    "train-fp32",
    "train-bf16",
    "bert-conv",
    "nccl-data",
    "nccl-tensor",
    "nccl-zero",
    "nccl-pipeline",
]


def rehearse(logs, *options):
    """Returns the exit code and each stage's verdict."""
    command = [ROOT / "scripts/gpu-check", "--emulated", "--logs", logs, "--torch-python", sys.executable]
    done = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
    print(done.stdout, done.stderr, (logs / "gpu-check.log").read_text())
    title, *rows, _ = (logs / "summary.txt").read_text().splitlines()
    assert "emulated" in title
    return done.returncode, dict(row.split()[:2] for row in rows)


@needs_emulator
def test_the_rehearsal_passes(tmp_path):
    code, verdicts = rehearse(tmp_path, "--bin-dir", BIN, "--skip", "ops")
    assert verdicts == {
        **dict.fromkeys(["doctor", *QUICK_STAGES], "passed"),
        **dict.fromkeys(["ops", "memcheck", "racecheck"], "skipped"),
        "speed": "passed" if importlib.util.find_spec("torch") else "skipped",
    }
    assert code == 0


def test_it_goes_on_past_failures_and_then_fails(tmp_path):
    code, verdicts = rehearse(tmp_path, "--bin-dir", tmp_path / "nothing-built", "--skip", "speed")
    assert [stage for stage in verdicts if verdicts[stage] == "failed"] == ["doctor", "ops", *QUICK_STAGES]
    assert code == 1
