"""Writes results/fp8.txt: for each FP8 type, the least BF16 bits that PyTorch rounds to each finite code."""

from pathlib import Path

import torch

lines = []
numbers = torch.arange(0x7F80, dtype=torch.int16).view(torch.bfloat16)
for dtype in (torch.float8_e4m3fn, torch.float8_e5m2):
    codes = numbers[numbers <= torch.finfo(dtype).max].to(dtype).view(torch.uint8).long()
    starts = torch.searchsorted(codes, torch.arange(codes[-1] + 1))
    lines.append(" ".join(f"{bits:x}" for bits in starts.tolist()) + "\n")
(Path(__file__).parent / "results/fp8.txt").write_text("".join(lines))
