#!/usr/bin/env python3
"""Times NVIDIA's kernels through PyTorch, as yardsticks for Lockstep's and as figures for its planner.

FLOPs are counted as in Lockstep's profile: of causal attention only the scores inside the mask.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from pytorch_rank import wait_for
from results import table

# Rows, inputs and outputs, in the MLPs of GPT-2 124M, Qwen2.5 1.5B and Llama 8B.
PRODUCTS = [
    (65536, 768, 3072),
    (65536, 3072, 768),
    (8192, 1536, 17920),
    (8192, 8960, 1536),
    (8192, 4096, 28672),
    (8192, 14336, 4096),
]
# Samples, heads, key and value heads, length and head size.
ATTENTIONS = [(16, 16, 4, 1024, 128), (2, 16, 4, 8192, 128)]
BACKENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention 2": SDPBackend.FLASH_ATTENTION}
BURST_S = 0.2
SUSTAINED_S = 30

Timed = tuple[Callable[[], object], int]
"""A kernel, and its FLOPs."""


def product(device: str, dtype: torch.dtype, rows: int, inputs: int, outputs: int) -> Timed:
    left, right = (torch.randn(size, inputs, device=device).to(dtype) for size in (rows, outputs))
    run = partial(torch.matmul, left, right.T)
    if dtype == torch.float8_e4m3fn:
        one = torch.ones((), device=device)
        run = partial(torch._scaled_mm, left, right.T, one, one, out_dtype=torch.bfloat16)
    return run, 2 * rows * inputs * outputs


def attention(device: str, backend: SDPBackend, backward: bool, shape: tuple[int, ...]) -> Timed:
    samples, heads, kv_heads, length, size = shape
    operands = [
        torch.randn(samples, count, length, size, device=device, dtype=torch.bfloat16, requires_grad=True)
        for count in (heads, kv_heads, kv_heads)
    ]

    def forward() -> torch.Tensor:
        with sdpa_kernel(backend):
            return scaled_dot_product_attention(*operands, is_causal=True, enable_gqa=True)

    flops = 2 * samples * heads * length * length * size
    if not backward:
        return forward, flops
    out = forward()
    gradients = partial(torch.autograd.grad, out, operands, torch.randn_like(out), retain_graph=True)
    return gradients, flops * 5 // 2


def rate(device: str, prepare: Callable[[], Timed], seconds: float) -> str:
    try:
        run, flops = prepare()
        run()
    except RuntimeError as error:  # such as FP8 on an A100
        return f"refused: {str(error).splitlines()[0][:80]}"
    wait_for(device)
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        for _ in range(burst := 20):
            run()
        wait_for(device)
        calls += burst
    return f"{flops * calls / elapsed / 1e12:,.0f}"


def measurements(rehearse: bool) -> Iterator[list[str]]:
    device = "cpu" if rehearse else "cuda"
    products, attentions = ([(32, 16, 48)], [(1, 4, 2, 16, 8)]) if rehearse else (PRODUCTS, ATTENTIONS)
    for shape in attentions:
        for name, backend in BACKENDS.items():
            for backward in (False, True):
                kernel = f"{name}, " + ("backward, not deterministic" if backward else "forward")
                timed = partial(attention, device, backend, backward, shape)
                yield [kernel, str(shape), rate(device, timed, BURST_S)]
    for sizes in products:
        for name, dtype in (("BF16", torch.bfloat16), ("FP8", torch.float8_e4m3fn)):
            yield [
                f"{name} product",
                str(sizes),
                rate(device, partial(product, device, dtype, *sizes), BURST_S),
            ]
    seconds = BURST_S if rehearse else SUSTAINED_S
    sustained = rate(device, partial(product, device, torch.bfloat16, *products[-1]), seconds)
    yield [f"BF16 product for {seconds} s", str(products[-1]), sustained]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, at tiny sizes")
    print(table(["Kernel", "Shape", "TFLOP/s"], measurements(parser.parse_args().rehearse)))


if __name__ == "__main__":
    main()
