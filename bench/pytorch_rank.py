"""One process of PyTorch's side of the benchmark, which compare.py starts. It needs torch, and for the
models that pytorch_models.py lacks, transformers.

`eager` and `compile` train, with data that is already on the device, and log steps as Lockstep does. `loop`
is `eager` with a loop over the experts in place of grouped products. `gemm` logs the FLOP/s of matrix
products, summed over the ranks.
"""

import argparse
import ctypes
import ctypes.util
import functools
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from pytorch_models import Decoder
from token_file import read_tokens
from transformers_model import TransformersDecoder
from workloads import WORKLOADS, Workload

Lines = Iterator[dict[str, object]]

# Rows, inputs and outputs.
GEMM_SHAPES = {
    "cpu": [(1024, 1024, 1024), (2048, 2048, 2048), (2048, 384, 2048), (1024, 768, 3072)],
    "cuda": [(4096, 4096, 4096), (8192, 8192, 8192), (65536, 768, 3072), (8192, 1536, 17920)],
}
GEMM_WINDOW_S = 0.2


def wait_for(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def adamw(weights: list[nn.Parameter], workload: Workload) -> torch.optim.AdamW:
    groups = [
        {"params": [weight for weight in weights if weight.ndim >= 2], "weight_decay": workload.weight_decay},
        {"params": [weight for weight in weights if weight.ndim < 2], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=workload.lr, betas=workload.betas, fused=True)


def train(workload: Workload, tokens: Path, steps: int, ranks: int, mode: str) -> Lines:
    compiled = mode == "compile"
    stream = torch.frombuffer(read_tokens(tokens), dtype=torch.int32).to(workload.device)
    samples = stream.unfold(0, workload.length + 1, workload.length)
    share = pass_size = workload.batch_size // ranks
    if workload.micro_batch_size:
        # Eager keeps the logits in FP32 several times over, and has room for half the samples.
        pass_size = workload.micro_batch_size // (1 if compiled else 2)

    with torch.device(workload.device):
        decoder = (
            Decoder(workload.model, workload.length)
            if workload.model.is_handwritten
            else TransformersDecoder(workload.model, workload.length, loops_over_experts=mode == "loop")
        )
    weights = list(decoder.parameters())
    optimizer = adamw(weights, workload)
    replica = DistributedDataParallel(decoder, gradient_as_bucket_view=True) if ranks > 1 else None
    loss_of: Callable[[Tensor], Tensor] = replica or decoder
    if compiled and workload.compile_by_block:
        for part in decoder.parts():
            part.compile()
    elif compiled:
        loss_of = torch.compile(loss_of)

    start = time.perf_counter()
    for step in range(1, steps + 1):
        passes = torch.randint(len(samples), (share // pass_size, pass_size), device=workload.device)
        for number, chosen in enumerate(passes, 1):
            with replica.no_sync() if replica and number < len(passes) else nullcontext():
                with torch.autocast(workload.device, torch.bfloat16, enabled=workload.precision != "fp32"):
                    loss = loss_of(samples[chosen].long())
                torch.autograd.backward(loss / len(passes))
        norm = nn.utils.clip_grad_norm_(weights, workload.clip_norm, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        # The step's only read, which also waits for the device.
        if not norm.isfinite():
            raise FloatingPointError("training diverged, so its speed means nothing")
        previous, start = start, time.perf_counter()
        yield {"step": step, "step_s": start - previous}


def onednn_matmul(left: Tensor, right: Tensor, out: Tensor) -> None:
    """The system's oneDNN, which Lockstep uses. On some processors it is far ahead of PyTorch's own BLAS."""
    size, number = ctypes.c_int64, ctypes.c_float
    (rows, inputs), outputs = left.shape, right.shape[1]
    a, b, c = (ctypes.c_void_p(matrix.data_ptr()) for matrix in (left, right, out))
    layout, stride = (b"N", outputs) if right.is_contiguous() else (b"T", inputs)
    sizes = (size(rows), size(outputs), size(inputs))
    flags = (ctypes.c_char(b"N"), ctypes.c_char(layout))
    operands = (a, size(inputs), b, size(stride), number(0), c, size(outputs))
    if onednn().dnnl_sgemm(*flags, *sizes, number(1), *operands) != 0:
        raise RuntimeError("oneDNN could not multiply")


@functools.cache
def onednn() -> ctypes.CDLL:
    return ctypes.CDLL(ctypes.util.find_library("dnnl"))


def gemm_rate(matmul: Callable[..., object], left: Tensor, right: Tensor, ranks: int) -> float:
    """The ranks multiply during the same window, so that they compete for the machine as in training."""
    device = left.device.type
    result = torch.matmul(left, right)
    wait_for(device)
    if ranks > 1:
        distributed.barrier()
    products, start = 0, time.perf_counter()
    while (seconds := time.perf_counter() - start) < GEMM_WINDOW_S:
        for _ in range(burst := 20 if device == "cuda" else 1):
            matmul(left, right, out=result)
        wait_for(device)
        products += burst
    rate = torch.tensor(2 * result.numel() * len(right) * products / seconds)
    if ranks > 1:
        distributed.all_reduce(rate)
    return float(rate)


def multiply(workload: Workload, ranks: int) -> Lines:
    dtype = torch.float32 if workload.precision == "fp32" else torch.bfloat16
    for rows, inputs, outputs in GEMM_SHAPES[workload.device]:
        left = torch.randn(rows, inputs, dtype=dtype, device=workload.device)
        right = torch.randn(inputs, outputs, dtype=dtype, device=workload.device)
        libraries: list[Callable[..., object]] = [torch.matmul]
        if workload.device == "cpu" and dtype == torch.float32:
            libraries.append(onednn_matmul)
        layouts = (right, right.T.contiguous().T)
        rate = max(gemm_rate(matmul, left, layout, ranks) for matmul in libraries for layout in layouts)
        yield {"shape": [rows, inputs, outputs], "flops_per_s": rate}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["eager", "loop", "compile", "gemm"])
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--folder", type=Path, required=True, help="that all ranks share")
    parser.add_argument("--tokens", type=Path, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--precision", required=True)
    parser.add_argument("--rank", type=int, default=0)
    parser.add_argument("--ranks", type=int, default=1)
    options = parser.parse_args()

    with (options.folder / "pids").open("a") as pids:
        print(os.getpid(), file=pids)
    torch.manual_seed(options.rank)
    if options.ranks > 1:
        store = (options.folder / "store").as_uri()
        distributed.init_process_group("gloo", store, world_size=options.ranks, rank=options.rank)
    workload = replace(WORKLOADS[options.workload], precision=options.precision)
    if options.mode == "gemm":
        lines = multiply(workload, options.ranks)
    else:
        lines = train(workload, options.tokens, options.steps, options.ranks, options.mode)
    with open(options.folder / "run/metrics.jsonl" if options.rank == 0 else os.devnull, "w") as log:
        for line in lines:
            print(json.dumps(line), file=log, flush=True)
    if options.ranks > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
