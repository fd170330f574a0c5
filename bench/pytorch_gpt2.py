"""One process of PyTorch's side of the benchmark. Rank 0 prints the mean seconds of a timed step.

It needs only torch, and is written for speed: fused attention and AdamW, a vocabulary padded to a multiple
of 64, data that is already on the device, and no value read back between steps.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from workloads import WORKLOADS, Workload


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.projection = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        packed = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1))
        query, key, value = (part.transpose(1, 2) for part in packed.unbind(2))
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        update: Tensor = self.mlp(x)
        return x + update


class Gpt2(nn.Module):
    """Maps samples to their loss, so that torch.compile can fuse the cross-entropy too."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.tokens = nn.Embedding(-(-workload.vocabulary // 64) * 64, workload.width)
        self.positions = nn.Parameter(torch.empty(workload.length, workload.width))
        self.blocks = nn.Sequential(*(Block(workload.width, workload.heads) for _ in range(workload.layers)))
        self.norm = nn.LayerNorm(workload.width)
        for weight in self.parameters():
            if weight.ndim == 2:
                nn.init.normal_(weight, std=0.02)

    def forward(self, samples: Tensor) -> Tensor:
        hidden = self.norm(self.blocks(self.tokens(samples[:, :-1]) + self.positions))
        logits = functional.linear(hidden, self.tokens.weight)
        return functional.cross_entropy(logits.flatten(0, 1), samples[:, 1:].flatten())


def adamw(weights: list[nn.Parameter], workload: Workload) -> torch.optim.AdamW:
    groups = [
        {"params": [weight for weight in weights if weight.ndim >= 2], "weight_decay": workload.weight_decay},
        {"params": [weight for weight in weights if weight.ndim < 2], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=workload.lr, betas=workload.betas, fused=True)


def seconds_per_step(workload: Workload, text: Path, steps: int, ranks: int, compiled: bool) -> float:
    tokens = torch.frombuffer(bytearray(text.read_bytes()), dtype=torch.uint8)
    samples = tokens.to(workload.device).unfold(0, workload.length + 1, workload.length)
    model: nn.Module = Gpt2(workload).to(workload.device)
    weights = list(model.parameters())
    optimizer = adamw(weights, workload)
    if ranks > 1:
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    loss_of: Callable[[Tensor], Tensor] = torch.compile(model) if compiled else model

    def train(count: int) -> None:
        for _ in range(count):
            chosen = torch.randint(len(samples), (workload.batch_size // ranks,), device=workload.device)
            with torch.autocast(workload.device, torch.bfloat16, enabled=workload.precision == "bf16"):
                loss = loss_of(samples[chosen].long())
            torch.autograd.backward(loss)
            nn.utils.clip_grad_norm_(weights, workload.clip_norm, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
        # Reading a weight also waits for the device.
        if not weights[0].isfinite().all():
            raise FloatingPointError("training diverged, so its speed means nothing")

    train(workload.warmup_steps)
    start = time.perf_counter()
    train(steps)
    return (time.perf_counter() - start) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description="Started by compare.py.")
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("text", type=Path)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--rank", type=int, default=0)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--rendezvous", help="a file:// address that all ranks share")
    options = parser.parse_args()

    torch.manual_seed(options.rank)
    if options.ranks > 1:
        distributed.init_process_group(
            "gloo", options.rendezvous, world_size=options.ranks, rank=options.rank
        )
    workload = WORKLOADS[options.workload]
    seconds = seconds_per_step(workload, options.text, options.steps, options.ranks, options.compile)
    if options.rank == 0:
        print(seconds)
    if options.ranks > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
