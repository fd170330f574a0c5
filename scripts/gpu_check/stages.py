"""The checks, in order. Each returns a line for the table, or raises StageFailed or StageSkipped."""

import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from host import ROOT, Shell, StageFailed, StageSkipped
from training import FAMILIES, OTHER_FAMILIES, expect_close, expect_same_bits, train

# The ops whose kernels share memory between threads or index by their data, at their small sizes.
SANITIZED_OPS = "attention.*:*_norm.*:cross_entropy.*:embedding.*:sum_squares.*:column_sum.*-*.large*"


def doctor(shell: Shell) -> str:
    shell.run([str(shell.host.lockstep), "doctor", "--device", "cuda"])
    return "every kernel agrees with the CPU"


def op_cases(shell: Shell) -> str:
    return f"{shell.run_tests()} cases equal the CPU's"


def cudnn_calls(shell: Shell) -> str:
    shell.run([str(shell.host.bin_dir / ("cudnn_tests_emulated" if shell.host.emulated else "cudnn_tests"))])
    return "slices, dropout seeds and the fallback work"


def sanitizer(tool: str, shell: Shell) -> str:
    if shell.host.emulated:
        raise StageSkipped("needs a real GPU")
    program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if not program:
        raise StageSkipped("compute-sanitizer is not installed")
    # Our kernels only: NVIDIA's would use up the time.
    under = [program, "--tool", tool, "--error-exitcode", "1", "--kernel-name", "kns=lockstep"]
    return f"{shell.run_tests(f'--gtest_filter={SANITIZED_OPS}', under=under)} cases are clean"


def graph_replay(shell: Shell) -> str:
    for family in FAMILIES:
        captured = train(shell, family, "precision=bf16", "cuda.graphs=true")
        expect_same_bits(captured, train(shell, family, "precision=bf16", "cuda.graphs=false"))
    return "the same bits as plain replay"


def against_cpu(precision: str, shell: Shell) -> str:
    setting, largest = f"precision={precision}", 0.0
    for family in FAMILIES:
        result = train(shell, family, setting)
        largest = max(largest, expect_close(result, train(shell, family, setting, device="cpu"), precision))
        expect_same_bits(result, train(shell, family, setting))
    return f"within {largest:.0e} of the CPU; the same bits twice"


def other_families(shell: Shell) -> str:
    largest = 0.0
    for family in OTHER_FAMILIES:
        for precision in ("fp32", "bf16"):
            settings = (f"precision={precision}", "optimizer.type=lamb")
            on_cpu = train(shell, family, *settings, device="cpu")
            largest = max(largest, expect_close(train(shell, family, *settings), on_cpu, precision))
    return f"BERT and a convolutional net are within {largest:.0e} of the CPU"


def two_ranks(layout: list[str], shell: Shell) -> str:
    largest = 0.0
    for family, precision in (("gpt2", "fp32"), ("llama", "bf16")):
        settings = (f"precision={precision}", "model.num_hidden_layers=2")
        result = train(shell, family, *settings, *layout, ranks=2)
        largest = max(largest, expect_close(result, train(shell, family, *settings), precision))
    placement = "a GPU each" if shell.host.gpus >= 2 else "sharing one GPU, over sockets"
    return f"within {largest:.0e} of one rank; {placement}"


def speed(shell: Shell) -> str:
    python = shell.host.torch_python
    has_torch = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
    if subprocess.call([*python, "-c", has_torch]) != 0:
        raise StageSkipped(f"{shlex.join(python)} has no torch")
    workload, mode = ("smoke", "eager") if shell.host.emulated else ("gpt2-124m", "compile")
    command = [sys.executable, str(ROOT / "bench/compare.py"), workload, f"--only=lockstep,{mode}"]
    printed = shell.run(
        [*command, "--rounds=1", f"--program={shell.host.lockstep}", f"--torch-python={shlex.join(python)}"]
    )
    rows = [
        line.split(" | ") for line in printed.splitlines() if line.startswith(("| Lockstep", "| PyTorch"))
    ]
    if len(rows) != 2:
        raise StageFailed("the benchmark printed no table")
    (_, _, ours, _, ratio, *_), (_, _, theirs, *_) = rows
    if shell.host.emulated:
        return "the benchmark runs; emulation says nothing of speed"
    return f"GPT-2 124M in BF16: {ours} tokens/s, {ratio} times torch.compile's {theirs}"


@dataclass(frozen=True)
class Stage:
    name: str
    share_s: int
    """Of the whole check's time. What a stage leaves over goes to those after it."""
    check: Callable[[Shell], str]


STAGES = [
    Stage("doctor", 15, doctor),
    Stage("ops", 55, op_cases),
    Stage("cudnn", 20, cudnn_calls),
    Stage("graphs", 30, graph_replay),
    Stage("train-fp32", 30, partial(against_cpu, "fp32")),
    Stage("train-bf16", 35, partial(against_cpu, "bf16")),
    Stage("bert-conv", 25, other_families),
    Stage("nccl-data", 20, partial(two_ranks, [])),
    Stage("nccl-tensor", 20, partial(two_ranks, ["parallel.tensor=2", "parallel.sequence=true"])),
    Stage("nccl-zero", 20, partial(two_ranks, ["parallel.zero=3", "train.recompute=full"])),
    Stage("nccl-pipeline", 20, partial(two_ranks, ["parallel.pipeline=2"])),
    Stage("memcheck", 40, partial(sanitizer, "memcheck")),
    Stage("racecheck", 35, partial(sanitizer, "racecheck")),
    Stage("speed", 110, speed),
]
