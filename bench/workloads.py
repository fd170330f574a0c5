"""What the benchmark trains. Both frameworks read their sizes and settings from here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    """A GPT-2 without dropout, trained with AdamW and clipping."""

    device: str
    precision: str
    layers: int
    heads: int
    width: int
    vocabulary: int
    length: int
    batch_size: int
    warmup_steps: int
    timed_steps: int
    ranks: tuple[int, ...] = (1,)
    """The numbers of data-parallel processes to try."""
    cores: int | None = None
    """The processes share this many cores, or all of them."""
    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.99)
    weight_decay: float = 0.1
    clip_norm: float = 1.0

    @property
    def tokens_per_step(self) -> int:
        return self.batch_size * self.length


WORKLOADS = {
    "shakespeare": Workload(
        device="cpu",
        precision="fp32",
        layers=4,
        heads=4,
        width=128,
        vocabulary=256,
        length=64,
        batch_size=12,
        warmup_steps=20,
        timed_steps=200,
        ranks=(2, 1),
        cores=2,
    ),
    "gpt2-124m": Workload(
        device="cuda",
        precision="bf16",
        layers=12,
        heads=12,
        width=768,
        vocabulary=50257,
        length=1024,
        batch_size=16,
        warmup_steps=10,
        timed_steps=40,
        lr=3e-4,
    ),
    # Shows in seconds that the benchmark runs. Its figures mean nothing.
    "smoke": Workload(
        device="cpu",
        precision="fp32",
        layers=1,
        heads=2,
        width=16,
        vocabulary=256,
        length=8,
        batch_size=2,
        warmup_steps=1,
        timed_steps=2,
    ),
}
