"""scripts/gpu-check, rehearsed so that it does not first break on a GPU host."""

import shlex
import shutil
import subprocess
import sys

import pytest

from harness import BIN, ROOT, needs_emulator

NEED_ONLY_THE_PROGRAMS = [
    "libraries",
    "doctor",
    "ops",
    "cudnn",
    "graphs",
    "train-fp32",
    "train-bf16",
    "long-rows",
    "bert-conv",
    "offload",
    "fp8",
    "nccl-data",
    "nccl-tensor",
    "nccl-zero",
    "nccl-pipeline",
    "nccl-tokens",
    "attention",
    "products",
    "reserve",
]
NEED_A_MODULE = {"torch-kernels": "torch", "speed": "torch", "chat-lora": "peft", "speed-qwen": "torch"}


def rehearse(logs, *options):
    """Returns the exit code, and each stage's verdict and reason."""
    command = [ROOT / "scripts/gpu-check", "--emulated", "--logs", logs, "--torch-python", sys.executable]
    command += ["--minutes", "60"]  # so that no stage runs out of time on a busy machine
    done = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
    print(done.stdout, done.stderr, (logs / "gpu-check.log").read_text())
    title, *lines, _ = (logs / "summary.txt").read_text().splitlines()
    assert "emulated" in title
    rows = [line.split(maxsplit=4) for line in lines]
    return done.returncode, {row[0]: row[1] for row in rows}, {row[0]: row[4] for row in rows}


@needs_emulator
def test_the_rehearsal_passes(tmp_path):
    code, verdicts, _ = rehearse(tmp_path, "--bin-dir", BIN, "--skip", "ops")
    assert verdicts == {
        **dict.fromkeys([*NEED_ONLY_THE_PROGRAMS, *NEED_A_MODULE], "passed"),
        **dict.fromkeys(["ops", "memcheck", "racecheck", "device"], "skipped"),
    }
    assert code == 0
    timings = (tmp_path / "timings.md").read_text()
    for words in (
        "Open MPI v",
        "libhdf5",
        "| Ours, on tensor cores | 8 |",
        "matmul NN m=",
    ):
        assert words in timings
    assert "\n0 MiB beyond" in timings, "an emulated GPU has no context and no libraries"


@needs_emulator
def test_a_stage_whose_module_is_missing_is_skipped_and_names_it(tmp_path):
    without_packages = ("--torch-python", shlex.join([sys.executable, "-S"]))
    code, verdicts, reasons = rehearse(
        tmp_path, "--bin-dir", BIN, *without_packages, "--only", *NEED_A_MODULE
    )
    assert code == 0
    for stage, module in NEED_A_MODULE.items():
        assert verdicts[stage] == "skipped"
        assert module in reasons[stage]


@needs_emulator
def test_the_shards_run_each_op_case_once(tmp_path, monkeypatch):
    monkeypatch.setenv("GTEST_FILTER", "one_hot.*:transpose.*")
    listed = subprocess.check_output([BIN / "kernel_tests_emulated", "--gtest_list_tests"], text=True)
    count = listed.count("\n  ")
    _, _, reasons = rehearse(tmp_path, "--bin-dir", BIN, "--only", "ops")
    assert reasons["ops"] == f"{count} cases equal the CPU's"


def test_it_goes_on_past_failures_and_then_fails(tmp_path):
    code, verdicts, reasons = rehearse(tmp_path, "--bin-dir", tmp_path / "unbuilt", "--skip", *NEED_A_MODULE)
    assert [stage for stage in verdicts if verdicts[stage] == "failed"] == NEED_ONLY_THE_PROGRAMS
    assert all("scripts/test builds" in reasons[stage] for stage in NEED_ONLY_THE_PROGRAMS)
    assert code == 1


def test_missing_libraries_are_named_with_a_remedy(tmp_path):
    if not shutil.which("patchelf"):
        pytest.skip("needs patchelf")
    for name in ("lockstep_emulated", "kernel_tests_emulated", "cudnn_tests_emulated"):
        program = shutil.copy("/bin/true", tmp_path / name)
        subprocess.run(
            ["patchelf", "--add-needed", "libmpi.so.0", "--add-needed", "libcudnn.so.0", program], check=True
        )
    _, _, reasons = rehearse(tmp_path, "--bin-dir", tmp_path, "--only", "libraries", "doctor")
    assert "lacks libcudnn.so.0, libmpi.so.0" in reasons["libraries"]
    assert "LD_LIBRARY_PATH" in reasons["libraries"]
    assert all(
        "this host lacks" in reasons[stage] and "scripts/bundle" in reasons[stage]
        for stage in ("libraries", "doctor")
    )
