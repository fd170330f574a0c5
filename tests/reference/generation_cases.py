"""Tiny models that read bytes, and their prompts. make_generation.py continues these with transformers."""

import json

import numpy as np

import cases

NEW_TOKENS = 20
SENTENCE = "Each rank takes one step, then waits for the others; a moment later, all of them agree again. "
# On the CPU a pass takes up to 64 of a prompt's tokens.
PROMPTS = [(SENTENCE * 4)[length : 2 * length] for length in (150, 2, 64, 7, 65, 129, 30)]

COMMON = {"vocab_size": 256, "bos_token_id": None, "eos_token_id": None, "tie_word_embeddings": False}
LLAMA = COMMON | {
    "model_type": "llama",
    "max_position_embeddings": 192,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "rope_theta": 100.0,
}
UNPADDED = LLAMA | {"pad_token_id": None}
MODELS = {
    "gpt2": COMMON | {"model_type": "gpt2", "n_positions": 192, "n_embd": 64, "n_layer": 2, "n_head": 4},
    "llama": LLAMA,
    "mistral": LLAMA | {"model_type": "mistral", "sliding_window": 11},
    "qwen3": LLAMA | {"model_type": "qwen3", "head_dim": 32},
    "smollm3": UNPADDED | {"model_type": "smollm3", "no_rope_layer_interval": 2},
    "olmo3": UNPADDED
    | {
        "model_type": "olmo3",
        "intermediate_size": 80,
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 11,
        "rope_scaling": {"rope_type": "yarn", "factor": 3.0, "original_max_position_embeddings": 64},
    },
    "phi3": UNPADDED | {"model_type": "phi3", "partial_rotary_factor": 0.5},
    "gemma3": UNPADDED
    | {
        "model_type": "gemma3_text",
        "sliding_window": 11,
        "sliding_window_pattern": 2,
        "final_logit_softcapping": 5.0,
    },
}
QUANTIZED = [(name, format) for name in ("gpt2", "llama") for format in ("q8_0", "q4_0")]


def weights(config):
    shapes = cases.gpt2_shapes(config) if config["model_type"] == "gpt2" else cases.llama_shapes(config)
    drawn = {}
    for name, shape in shapes.items():
        is_gain = len(shape) == 1 and name.endswith(".weight")
        drawn[name] = cases.generator(f"generation {name}").normal(is_gain, 0.15, shape).astype(np.float32)
    return drawn


def bigram_model(logits):
    """The config and weights of a Llama whose logits after token t are `logits[t]`, whatever came before."""
    width = len(logits)
    sizes = {"vocab_size": width, "hidden_size": width, "intermediate_size": 8, "num_hidden_layers": 1}
    config = LLAMA | sizes | {"num_attention_heads": 1, "num_key_value_heads": 1, "rms_norm_eps": 1e-12}
    tensors = {name: np.zeros(shape) for name, shape in cases.llama_shapes(config).items()} | {
        "model.embed_tokens.weight": np.eye(width),
        "model.norm.weight": np.full(width, width**-0.5),
        "lm_head.weight": np.transpose(logits),
    }
    return config, {name: np.ascontiguousarray(array, np.float32) for name, array in tensors.items()}


def expected(case):
    """transformers' `tokens` for each prompt. Where there are `margins`, they are each token's lead over the
    runner-up, and `bf16_error` is the most that PyTorch's own logits move in that type."""
    return json.loads((cases.RESULTS / "generation.json").read_text())[case]
