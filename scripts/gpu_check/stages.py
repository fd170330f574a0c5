"""The checks, and the order of all stages. Each returns a line for the table, or raises StageFailed or
StageSkipped."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import timings
from host import Shell, StageFailed, StageSkipped, advice_on, libraries_of
from training import FAMILIES, OTHER_FAMILIES, expect_close, expect_same_bits, train

# The ops whose kernels share memory between threads or index by their data, at their small sizes.
SANITIZED_OPS = (
    "*attention.*:*_norm.*:cross_entropy.*:embedding.*:sum_squares.*:column_sum.*"
    ":top_k.*:*_choices.*:grouped_*:*scan.*:*causal_conv.*-*.large*"
)

# Each family with the key for its positions, and what takes it through a route of attention.
LONG_ROWS = [
    ("llama", "max_position_embeddings", ["precision=bf16"]),
    (
        "llama",
        "max_position_embeddings",
        ["precision=bf16", "data.isolate_documents=true", "data.document_end=35"],
    ),
    ("gpt2", "n_positions", ["precision=bf16"]),
    ("gpt2", "n_positions", ["precision=fp32"]),
    ("bert", "max_position_embeddings", ["precision=bf16"]),
]


def libraries(shell: Shell) -> str:
    """Names all that is missing at once, where each later stage names only what stopped it."""
    host = shell.host
    programs = [host.lockstep, host.kernel_tests, host.cudnn_tests]
    if absent := [Path(program).name for program in programs if not Path(program).exists()]:
        raise StageFailed(f"{host.bin_dir} has no {', '.join(absent)}: scripts/test builds them")
    missing = sorted({name for one in programs for name, path in libraries_of(one).items() if not path})
    if missing := missing + ([] if shutil.which("mpirun") else ["mpirun"]):
        raise StageFailed(advice_on(missing))
    return f"Lockstep {shell.run([host.lockstep, '--version']).strip()} has all that it links, and mpirun"


def doctor(shell: Shell) -> str:
    printed = shell.run([shell.host.lockstep, "doctor", "--device", "cuda"])
    shell.report("Versions, by `lockstep doctor`", printed, verbatim=True)
    return "every kernel agrees with the CPU"


def op_cases(shell: Shell) -> str:
    return f"{shell.run_tests()} cases equal the CPU's"


def cudnn_calls(shell: Shell) -> str:
    shell.run([shell.host.cudnn_tests])
    return "slices, dropout seeds and the fallback work"


def sanitizer(tool: str, shell: Shell) -> str:
    if shell.host.emulated:
        raise StageSkipped("needs a real GPU")
    program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if not program:
        raise StageSkipped("compute-sanitizer is not installed")
    # Our kernels only: NVIDIA's would use up the time, and so would compiling cuDNN's plans.
    under = [program, "--tool", tool, "--error-exitcode", "1", "--kernel-name", "kns=lockstep"]
    passed = shell.run_tests("--without-cudnn", f"--gtest_filter={SANITIZED_OPS}", under=under)
    return f"{passed} cases are clean"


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


def long_rows(shell: Shell) -> str:
    """Only many blocks that add to the same place can show an order of atomics."""
    length = 16 if shell.host.emulated else 4096
    for family, positions, settings in LONG_ROWS:
        overrides = (*settings, f"model.{positions}={length}", f"data.seq_len={length}", "train.steps=3")
        expect_same_bits(train(shell, family, *overrides), train(shell, family, *overrides))
    return f"the same bits twice on rows of {length:,} tokens, by each route of attention"


def other_families(shell: Shell) -> str:
    largest = 0.0
    for family in OTHER_FAMILIES:
        for precision in ("fp32", "bf16"):
            settings = (f"precision={precision}", "optimizer.type=lamb")
            on_cpu = train(shell, family, *settings, device="cpu")
            largest = max(largest, expect_close(train(shell, family, *settings), on_cpu, precision))
    return f"BERT, a convolutional net and a hybrid with experts are within {largest:.0e} of the CPU"


def two_ranks(layout: list[str], shell: Shell) -> str:
    largest = 0.0
    for family, precision in (("gpt2", "fp32"), ("llama", "bf16")):
        settings = (f"precision={precision}", "model.num_hidden_layers=2")
        result = train(shell, family, *settings, *layout, ranks=2)
        largest = max(largest, expect_close(result, train(shell, family, *settings), precision))
    placement = "a GPU each" if shell.host.gpus >= 2 else "sharing one GPU, over sockets"
    return f"within {largest:.0e} of one rank; {placement}"


def all_to_all(shell: Shell) -> str:
    family = "qwen3_5_moe_text"
    alone = train(shell, family)
    layouts = ("parallel.context=2", "parallel.expert=2")
    largest = max(expect_close(train(shell, family, layout, ranks=2), alone, "fp32") for layout in layouts)
    return f"shared tokens and shared experts are within {largest:.0e} of one rank"


def offload(shell: Shell) -> str:
    settings = ("precision=bf16", "optimizer.state_precision=bf16")
    expect_same_bits(
        train(shell, "llama", *settings, "parallel.offload=all"), train(shell, "llama", *settings)
    )
    return "the same bits with all state in the host's memory"


def fp8(shell: Shell) -> str:
    result = train(shell, "llama", "precision=fp8")
    expect_same_bits(result, train(shell, "llama", "precision=fp8", "cuda.graphs=false"))
    largest = expect_close(result, train(shell, "llama", "precision=fp8", device="cpu"), "fp8")
    return f"repeats its bits, and is within {largest:.0e} of the CPU"


@dataclass(frozen=True)
class Stage:
    name: str
    share_s: int
    """Of its group's time. What a stage leaves over goes to those after it."""
    check: Callable[[Shell], str]


# Each group takes under 10 minutes. The doctor is the first to read NVIDIA's gigabyte of libraries.
CHECKS = [
    Stage("libraries", 15, libraries),
    Stage("doctor", 45, doctor),
    Stage("ops", 80, op_cases),
    Stage("cudnn", 40, cudnn_calls),
    Stage("graphs", 30, graph_replay),
    Stage("train-fp32", 30, partial(against_cpu, "fp32")),
    Stage("train-bf16", 35, partial(against_cpu, "bf16")),
    Stage("long-rows", 50, long_rows),
    Stage("bert-conv", 30, other_families),
    Stage("offload", 15, offload),
    Stage("fp8", 10, fp8),
    Stage("nccl-data", 20, partial(two_ranks, [])),
    Stage(
        "nccl-tensor",
        20,
        partial(two_ranks, ["parallel.tensor=2", "parallel.sequence=true", "parallel.slices=2"]),
    ),
    Stage("nccl-zero", 20, partial(two_ranks, ["parallel.zero=3", "train.recompute=full"])),
    Stage("nccl-pipeline", 20, partial(two_ranks, ["parallel.pipeline=2"])),
    Stage("nccl-tokens", 20, all_to_all),
    Stage("memcheck", 55, partial(sanitizer, "memcheck")),
    Stage("racecheck", 55, partial(sanitizer, "racecheck")),
]
TIMINGS = [
    Stage("device", 20, timings.device),
    Stage("attention", 45, timings.attention),
    Stage("products", 40, timings.products),
    Stage("reserve", 15, timings.reserve),
    Stage("torch-kernels", 55, timings.torch_kernels),
    Stage("speed", 110, partial(timings.speed, "gpt2-124m", 5)),
    Stage("chat-lora", 125, timings.chat_lora),
    Stage("speed-qwen", 170, partial(timings.speed, "qwen2.5-1.5b", 1)),
]
GROUPS = {"checks": CHECKS, "timings": TIMINGS}
STAGES = [*CHECKS, *TIMINGS]
