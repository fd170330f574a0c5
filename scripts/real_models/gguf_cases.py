"""Tiny models of the families that export to GGUF, with each setting that changes the file."""

from dataclasses import dataclass, field

from program import Json

POSITIONS = 1024
SHORT = 256  # llama.cpp's smallest context


@dataclass(frozen=True)
class Case:
    family: str
    tokenizer: str  # of gguf_tokenizers.STYLES
    keys: Json = field(default_factory=dict)
    options: tuple[str, ...] = ()  # of the export
    tolerance: float = 1e-4  # of a log-probability
    context: int = POSITIONS  # llama.cpp's
    lengths: tuple[int, ...] = (1, 7, 100)  # of the prompts
    prompt_start: str = ""  # what the export says that a plain prompt must begin with


SIZES: Json = {
    "vocab_size": 928,  # more than the tokenizers have
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": POSITIONS,
    "pad_token_id": None,
}


def rope(kind: str, **keys: object) -> Json:
    return {"rope_type": kind, "rope_theta": 1000.0, **keys}


def longrope(pairs: int) -> Json:
    short, long = ([1 + step * pair for pair in range(pairs)] for step in (0.3, 2.0))
    return rope("longrope", short_factor=short, long_factor=long, original_max_position_embeddings=SHORT)


def scaled(parameters: Json, **keys: object) -> Json:
    return {"rope_parameters": parameters, **keys}


def windows(period: int, layers: int, full: Json, sliding: Json) -> Json:
    types = ["sliding_attention" if (layer + 1) % period else "full_attention" for layer in range(layers)]
    ropes = {"full_attention": full, "sliding_attention": sliding}
    return scaled(ropes, num_hidden_layers=layers, layer_types=types, sliding_window=5)


PLAIN, LINEAR = rope("default"), rope("linear", factor=3.0)
YARN = rope("yarn", factor=4.0, original_max_position_embeddings=SHORT)
LLAMA3 = rope(
    "llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=64
)
PHI3 = scaled(longrope(6) | {"partial_rotary_factor": 0.75}, original_max_position_embeddings=SHORT)
GEMMA: Json = {"head_dim": 32, "query_pre_attn_scalar": 20}
GEMMA |= windows(3, 4, LINEAR, PLAIN | {"rope_theta": 50.0})
GELU_TABLE = 1e-2  # llama.cpp looks GELU up by its argument in FP16

CASES = {
    "llama": Case("llama", "llama3", scaled(LLAMA3, head_dim=24)),
    "llama_biases": Case(
        "llama", "llama2", scaled(LINEAR, attention_bias=True, mlp_bias=True, tie_word_embeddings=True)
    ),
    "llama_yarn": Case("llama", "smollm", scaled(YARN | {"attention_factor": 1.5})),
    "llama_own_yarn": Case("llama", "gpt2", scaled(YARN | {"beta_fast": 8.0, "truncate": False})),
    "llama_longrope": Case("llama", "gpt2", scaled(longrope(8)), lengths=(300,)),
    "mistral": Case("mistral", "mistral", {"sliding_window": SHORT}, context=SHORT, prompt_start="<s> "),
    "mistral_tekken": Case("mistral", "tekken", {"sliding_window": None, "head_dim": 32}),
    "qwen2": Case("qwen2", "qwen2", scaled(YARN, tie_word_embeddings=True)),
    "qwen3": Case("qwen3", "qwen2", scaled(LINEAR, head_dim=32)),
    "smollm3": Case("smollm3", "llama3", scaled(YARN, num_hidden_layers=5)),
    "olmo2": Case("olmo2", "olmo", {"tie_word_embeddings": False}),
    "olmo3": Case("olmo3", "olmo", windows(4, 5, YARN, PLAIN)),
    "olmo3_alternating": Case("olmo3", "olmo", windows(2, 3, LINEAR, PLAIN) | {"tie_word_embeddings": True}),
    "phi3_short": Case("phi3", "phi3", PHI3, context=SHORT),
    "phi3_long": Case("phi3", "gpt4o", PHI3 | {"tie_word_embeddings": True}, lengths=(300,)),
    "gemma3_text": Case(
        "gemma3_text", "gemma", GEMMA | {"final_logit_softcapping": 4.0}, tolerance=GELU_TABLE
    ),
    "gemma3_62_layers": Case(
        "gemma3_text", "gemma", GEMMA | windows(6, 62, PLAIN, PLAIN), tolerance=GELU_TABLE
    ),
    "gemma3": Case("gemma3", "gemma", GEMMA, tolerance=GELU_TABLE),
    "gpt2": Case("gpt2", "gpt2", tolerance=GELU_TABLE),
    "gpt2_untied": Case("gpt2", "gpt2", {"tie_word_embeddings": False, "n_inner": 96}, tolerance=GELU_TABLE),
    # llama.cpp rounds the activations too.
    "fp16": Case("llama", "gpt2", options=("--dtype", "fp16"), tolerance=0.02),
    "bf16": Case("llama", "gpt2", options=("--dtype", "bf16"), tolerance=0.15),
    "q8_0": Case("llama", "gpt2", options=("--quantize", "q8_0"), tolerance=0.3),
    "q4_0": Case("llama", "gpt2", options=("--quantize", "q4_0"), tolerance=2.5),
}
