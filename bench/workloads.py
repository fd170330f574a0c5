"""What the benchmark trains, and its goals. Both frameworks read their sizes and settings from here."""

from dataclasses import dataclass, replace

RECURRENT_HEAD_SIZE = 128


@dataclass(frozen=True, kw_only=True)
class Model:
    """A decoder without dropout."""

    family: str
    layers: int
    width: int
    heads: int
    kv_heads: int
    mlp_width: int
    vocabulary: int
    tied: bool = True
    rope_theta: float = 1e4
    norm_eps: float = 1e-6
    head_dim: int | None = None
    experts: int = 0
    """Each has `mlp_width`."""
    chosen_experts: int = 1
    recurrent_heads: int = 0
    """Of Qwen3.5's Gated DeltaNet, which takes the place of attention in three layers of four."""

    @property
    def head_size(self) -> int:
        return self.head_dim or self.width // self.heads

    @property
    def is_handwritten(self) -> bool:
        """Whether pytorch_models.py has it. Otherwise PyTorch runs transformers' code."""
        return self.family in {"gpt2", "llama", "qwen2"}

    @property
    def qkv_width(self) -> int:
        return (self.heads + 2 * self.kv_heads) * self.head_size

    def flops_per_token(self, length: int) -> int:
        """Forward and backward: 6 for each weight in a product, and the unmasked half of attention."""
        mlp = (2 if self.family == "gpt2" else 3) * self.chosen_experts * self.mlp_width + self.experts
        queries, values = self.heads * self.head_size, self.recurrent_heads * RECURRENT_HEAD_SIZE
        gates = queries if values else 0
        attention = self.width * (self.qkv_width + gates + queries) + length * queries
        # The state is read twice and written once.
        recurrence = self.width * (5 * values + 2 * self.recurrent_heads) + 3 * values * RECURRENT_HEAD_SIZE
        attending = self.layers // 4 if values else self.layers
        mixers = attending * attention + (self.layers - attending) * recurrence
        return 6 * (mixers + self.width * (self.layers * mlp + self.vocabulary))

    def config(self, length: int) -> dict[str, object]:
        """As transformers and Lockstep spell it."""
        common: dict[str, object] = {
            "model_type": self.family,
            "vocab_size": self.vocabulary,
            "max_position_embeddings": length,
            "hidden_size": self.width,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "tie_word_embeddings": self.tied,
        }
        if self.family == "gpt2":
            no_dropout = {"embd_pdrop": 0, "attn_pdrop": 0, "resid_pdrop": 0}
            return {**common, **no_dropout, "n_inner": self.mlp_width, "layer_norm_epsilon": self.norm_eps}
        if self.head_dim:
            common["head_dim"] = self.head_dim
        if self.experts:
            common |= {"num_experts": self.experts, "num_experts_per_tok": self.chosen_experts}
            common |= {
                "moe_intermediate_size": self.mlp_width,
                "norm_topk_prob": True,
                "output_router_logits": True,
            }
        if self.recurrent_heads:
            common |= {f"linear_num_{part}_heads": self.recurrent_heads for part in ("key", "value")}
        return common | {
            "num_key_value_heads": self.kv_heads,
            "intermediate_size": self.mlp_width,
            "rope_theta": self.rope_theta,
            "rms_norm_eps": self.norm_eps,
        }


def gpt2(*, layers: int, width: int, heads: int, vocabulary: int) -> Model:
    return Model(
        family="gpt2",
        layers=layers,
        width=width,
        heads=heads,
        kv_heads=heads,
        mlp_width=4 * width,
        vocabulary=vocabulary,
        norm_eps=1e-5,
    )


@dataclass(frozen=True)
class Goals:
    ratio: float | None = None
    """To PyTorch's best on the CPU, and to torch.compile on a GPU."""
    gemm_share: float | None = None
    first_step_s: float | None = None
    less_memory: bool = False
    published: tuple[str, int] | None = None
    """Another trainer, and its tokens/s on one H100."""


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A model trained with AdamW and clipping."""

    name: str
    model: Model
    length: int
    batch_size: int
    micro_batch_size: int | None = None
    """The samples of a pass, where a step accumulates gradients over several."""
    device: str = "cpu"
    precision: str = "fp32"
    warmup_steps: int = 1
    timed_steps: int = 3
    ranks: tuple[int, ...] = (1, 2)
    """The numbers of data-parallel processes to try."""
    cores: int | None = 2
    """The processes share this many cores, or all of them."""
    compile_by_block: bool = False
    """Lets all blocks share one compiled graph, which saves minutes where a block's products dwarf a call."""
    goals: Goals = Goals()
    lr: float = 3e-4
    betas: tuple[float, float] = (0.9, 0.99)
    weight_decay: float = 0.1
    clip_norm: float = 1.0

    @property
    def steps(self) -> int:
        return self.warmup_steps + self.timed_steps

    @property
    def tokens_per_step(self) -> int:
        return self.batch_size * self.length


def on_gpu(name: str, model: Model, micro_batch_size: int, published: tuple[str, int]) -> Workload:
    return Workload(
        name=name,
        model=model,
        length=1024,
        batch_size=512,
        micro_batch_size=micro_batch_size,
        device="cuda",
        precision="bf16",
        warmup_steps=2,
        timed_steps=5,
        ranks=(1,),
        cores=None,
        goals=Goals(ratio=1.15, published=published),
    )


def at_depth_of(model: Model, layers: int, length: int, speed: int) -> int:
    """The tokens/s with the FLOP/s that it reaches at that speed with so many layers."""
    return speed * replace(model, layers=layers).flops_per_token(length) // model.flops_per_token(length)


GPT2_124M = gpt2(layers=12, width=768, heads=12, vocabulary=50257)
LLAMA = Model(
    family="llama", layers=6, width=384, heads=6, kv_heads=2, mlp_width=1024, vocabulary=8192, tied=False
)
LLAMA_8B = replace(LLAMA, layers=4, width=4096, heads=32, kv_heads=8, mlp_width=14336, vocabulary=128256)
QWEN_500M = Model(
    family="qwen2",
    layers=24,
    width=896,
    heads=14,
    kv_heads=2,
    mlp_width=4864,
    vocabulary=151936,
    rope_theta=1e6,
)
QWEN_1500M = replace(QWEN_500M, layers=28, width=1536, heads=12, mlp_width=8960)
QWEN3 = replace(LLAMA, family="qwen3", head_dim=64)
QWEN3_MOE = replace(QWEN3, family="qwen3_moe", experts=32, chosen_experts=4, mlp_width=256)
QWEN3_5 = replace(
    LLAMA, family="qwen3_5_text", layers=4, heads=3, kv_heads=1, head_dim=256, recurrent_heads=6
)
# Four of its 48 layers, which fit one GPU.
QWEN3_30B_A3B = Model(
    family="qwen3_moe",
    layers=4,
    width=2048,
    heads=32,
    kv_heads=4,
    head_dim=128,
    experts=128,
    chosen_experts=8,
    mlp_width=768,
    vocabulary=151936,
    tied=False,
    rope_theta=1e6,
)

ON_CPU = [
    Workload(
        name="shakespeare",
        model=gpt2(layers=4, width=128, heads=4, vocabulary=256),
        length=64,
        batch_size=12,
        warmup_steps=5,
        timed_steps=50,
        goals=Goals(ratio=1.5, first_step_s=1, less_memory=True),
    ),
    Workload(
        name="llama",
        model=LLAMA,
        length=512,
        batch_size=4,
        compile_by_block=True,
        goals=Goals(ratio=1.35, gemm_share=0.85, less_memory=True),
    ),
    Workload(
        name="gpt2-124m-cpu",
        model=GPT2_124M,
        length=64,
        batch_size=4,
        compile_by_block=True,
        goals=Goals(ratio=1.3, less_memory=True),
    ),
]
BESIDE_TRANSFORMERS = [
    Workload(name=name, model=model, length=512, batch_size=4, compile_by_block=True, goals=Goals(ratio=2))
    # The last has as many active weights as the first.
    for name, model in (("qwen3-moe", QWEN3_MOE), ("qwen3.5", QWEN3_5), ("qwen3", QWEN3))
]
ON_GPU = [
    on_gpu("gpt2-124m", GPT2_124M, micro_batch_size=64, published=("llm.c", 468_000)),
    on_gpu("qwen2.5-0.5b", QWEN_500M, micro_batch_size=16, published=("llmq", 149_000)),
    on_gpu("qwen2.5-1.5b", QWEN_1500M, micro_batch_size=8, published=("llmq", 58_700)),
    replace(
        on_gpu(
            "qwen3-30b-a3b",
            QWEN3_30B_A3B,
            micro_batch_size=2,
            published=("NeMo Automodel", at_depth_of(QWEN3_30B_A3B, 48, 4096, 12_040)),
        ),
        length=4096,
        batch_size=64,
        compile_by_block=True,
    ),
]
# PyTorch runs these in BF16, which is all that it has without another package.
IN_FP8 = [
    replace(ON_GPU[2], name="qwen2.5-1.5b-fp8", precision="fp8", goals=Goals(published=("llmq", 72_800))),
    # Four of its 32 layers, which fit one GPU.
    replace(
        on_gpu("llama-8b-fp8", LLAMA_8B, 2, ("Megatron", at_depth_of(LLAMA_8B, 32, 8192, 14_451))),
        precision="fp8",
        length=8192,
        batch_size=32,
        compile_by_block=True,
    ),
]
# Takes the GPU workloads' paths on the CPU in seconds. Its figures mean nothing.
SMOKE = replace(
    ON_GPU[1],
    name="smoke",
    model=replace(QWEN_500M, layers=2, width=32, heads=4, mlp_width=48, vocabulary=250),
    length=8,
    batch_size=8,
    micro_batch_size=4,
    device="cpu",
)
WORKLOADS = {workload.name: workload for workload in (*ON_CPU, *BESIDE_TRANSFORMERS, *ON_GPU, *IN_FP8, SMOKE)}
