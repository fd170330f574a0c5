"""The reference cases: tiny models, their initial weights and their data, from NumPy alone.

make_reference.py trains these with PyTorch and the integration tests train them with Lockstep.
"""

import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

RESULTS = Path(__file__).parent / "results"

VOCABULARY = 67  # Odd, so that tensor-parallel ranks hold unequal parts.
LENGTH = 19
IGNORED = -100
DOCUMENT_END = 5
LONGEST = 150  # Of uneven rows: enough for passes of several sizes.

TRAIN = {"steps": 12, "batch_size": 7, "eval_every": 6}
# Some gradients, such as that of GPT-2's key bias, are zero but for rounding. Adam would blow that noise up
# to full-sized steps at the usual epsilon.
OPTIMIZER = {
    "type": "adamw",
    "lr": 5e-3,
    "betas": [0.9, 0.95],
    "eps": 1e-5,
    "weight_decay": 0.1,
    "clip_norm": 2.0,
}
SCHEDULE = {"type": "cosine", "warmup_steps": 3, "min_lr": 5e-4, "decay_steps": 12}

GPT2 = {
    "model_type": "gpt2",
    "architectures": ["GPT2LMHeadModel"],
    "vocab_size": VOCABULARY,
    "n_positions": 24,
    "n_embd": 32,
    "n_layer": 2,
    "n_head": 4,
    "activation_function": "gelu_new",
    "layer_norm_epsilon": 1e-5,
    "embd_pdrop": 0.0,
    "attn_pdrop": 0.0,
    "resid_pdrop": 0.0,
    "tie_word_embeddings": True,
    "bos_token_id": 1,
    "eos_token_id": 2,
}

LLAMA = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 128,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
    "rope_theta": 100.0,
    # The wavelengths are 6, 11, 20, 35, ... positions, which puts some in each of llama3's three bands.
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 4.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 32,
    },
}


@dataclass(frozen=True)
class Case:
    model: dict
    data: str = "masked"  # masked | targets | stream | documents | seen | uneven
    finetune: dict = field(default_factory=dict)  # Lockstep's section.
    trains: str = "."  # What that should train, as a regular expression for PyTorch's names.


CASES = {
    "gpt2": Case(GPT2),
    "gpt2_untied": Case(
        GPT2
        | {
            "tie_word_embeddings": False,
            "activation_function": "gelu",
            "n_inner": 40,
            "scale_attn_by_inverse_layer_idx": True,
        }
    ),
    "llama": Case(LLAMA),
    "llama_tied": Case(
        LLAMA
        | {
            "tie_word_embeddings": True,
            "attention_bias": True,
            "mlp_bias": True,
            "intermediate_size": 37,
            "rope_scaling": None,
        }
    ),
    # Enough layers for uneven and interleaved pipelines.
    "gpt2_deep": Case(GPT2 | {"n_layer": 5}),
    "llama_deep": Case(LLAMA | {"num_hidden_layers": 7}),
    "targets": Case(GPT2, data="targets"),
    "stream": Case(LLAMA, data="stream"),
}


def generator(name):
    """NumPy promises that RandomState's stream never changes, unlike Generator's."""
    return np.random.RandomState(zlib.crc32(name.encode()))


def gpt2_shapes(config):
    width = config["n_embd"]
    inner = config.get("n_inner") or 4 * width
    modules = {"ln_f": (width,)}
    for layer in range(config["n_layer"]):
        modules |= {
            f"h.{layer}.ln_1": (width,),
            f"h.{layer}.attn.c_attn": (width, 3 * width),
            f"h.{layer}.attn.c_proj": (width, width),
            f"h.{layer}.ln_2": (width,),
            f"h.{layer}.mlp.c_fc": (width, inner),
            f"h.{layer}.mlp.c_proj": (inner, width),
        }
    shapes = {
        "transformer.wte.weight": (config["vocab_size"], width),
        "transformer.wpe.weight": (config["n_positions"], width),
    }
    for module, shape in modules.items():
        shapes[f"transformer.{module}.weight"] = shape
        shapes[f"transformer.{module}.bias"] = shape[-1:]
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (config["vocab_size"], width)
    return shapes


def llama_shapes(config):
    width, inner = config["hidden_size"], config["intermediate_size"]
    head_dim = config.get("head_dim", width // config["num_attention_heads"])
    queries, keys = config["num_attention_heads"] * head_dim, config["num_key_value_heads"] * head_dim
    linears = {
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    family = config["model_type"]
    if family == "phi3":
        linears = {name: linears[name] for name in ("self_attn.o_proj", "mlp.down_proj")}
        linears |= {"self_attn.qkv_proj": (queries + 2 * keys, width), "mlp.gate_up_proj": (2 * inner, width)}
    norms = {"post_attention_layernorm": width}
    if family in ("olmo2", "olmo3"):
        norms |= {"post_feedforward_layernorm": width, "self_attn.q_norm": queries, "self_attn.k_norm": keys}
    else:
        norms["input_layernorm"] = width
    if family in ("qwen3", "gemma3_text"):
        norms |= {"self_attn.q_norm": head_dim, "self_attn.k_norm": head_dim}
    if family == "gemma3_text":
        norms |= {"pre_feedforward_layernorm": width, "post_feedforward_layernorm": width}
    shapes = {"model.embed_tokens.weight": (config["vocab_size"], width), "model.norm.weight": (width,)}
    for layer in range(config["num_hidden_layers"]):
        block = f"model.layers.{layer}"
        shapes |= {f"{block}.{norm}.weight": (size,) for norm, size in norms.items()}
        for module, shape in linears.items():
            shapes[f"{block}.{module}.weight"] = shape
            if config.get("mlp_bias" if module.startswith("mlp") else "attention_bias"):
                shapes[f"{block}.{module}.bias"] = shape[:1]
        if family == "qwen2":
            for module in ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"):
                shapes[f"{block}.{module}.bias"] = linears[module][:1]
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (config["vocab_size"], width)
    return shapes


def initial_weights(config):
    """Ten times transformers' scale, so that attention is far from uniform, with no gain 1 and no bias 0."""
    shapes = gpt2_shapes(config) if config["model_type"] == "gpt2" else llama_shapes(config)
    weights = {}
    for name, shape in shapes.items():
        is_gain = len(shape) == 1 and name.endswith(".weight") and config["model_type"] != "gemma3_text"
        weights[name] = generator(name).normal(1 if is_gain else 0, 0.2, shape).astype(np.float32)
    return weights


def write_model(folder, config, weights):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})


def tokens(random, shape):
    """Counts upwards with random jumps, which leaves something to learn."""
    strides = np.where(random.uniform(size=shape) < 0.7, 1, random.randint(VOCABULARY, size=shape))
    strides[..., 0] = random.randint(VOCABULARY, size=shape[:-1])
    return (np.cumsum(strides, axis=-1) % VOCABULARY).astype(np.uint16)


def uneven_mask(random, rows):
    """Each row keeps its own share of targets, and every fourth keeps none."""
    mask = random.uniform(size=(rows, LENGTH + 1)) < random.uniform(0.1, 1, size=(rows, 1))
    mask[2::4] = False
    return mask.astype(np.uint8)


def uneven_rows(split):
    """Tokens and masks, a row each. A row's first third is its prompt, and some have no target."""
    random = generator(f"uneven {split}")
    lengths = np.clip(random.lognormal(3.3, 0.9, 30 if split == "train" else 11).astype(int), 2, LONGEST + 1)
    lengths[[1, 4]] = LONGEST + 1, 1
    masks = [(np.arange(length) >= length // 3).astype(np.uint8) for length in lengths]
    masks[2][:] = 0
    # Few distinct tokens make gradients large enough to be clipped.
    return [tokens(random, (length,)) % 11 for length in lengths], masks


def data_files(kind, split):
    """{file name: {dataset name: array}} for the "train" or "eval" split, in reading order."""
    if kind == "seen":
        # Only on its training data does a model get enough right for its accuracy to tell anything.
        return {f"{split}.h5": data_files("masked", "train")["train.h5"]}
    if kind == "uneven":
        inputs, mask = (
            np.stack([np.pad(row, (0, LONGEST + 1 - len(row))) for row in rows])
            for rows in uneven_rows(split)
        )
        return {f"{split}.h5": {"tokens": inputs, "loss_mask": mask}}
    random = generator(f"{kind} {split}")
    if kind == "stream":
        # One file ends exactly on a sample, one is a token short of another, and one has a long tail.
        sizes = {1: 9 * LENGTH + 1, 2: 8 * LENGTH, 10: 14 * LENGTH + 11}
        files = {}
        for part, size in (sizes if split == "train" else {1: 5 * LENGTH + 4}).items():
            mask = np.repeat(random.uniform(size=size) < 0.7, 5)[:size].astype(np.uint8)
            mask[2 * LENGTH : 3 * LENGTH + 1] = 0
            files[f"{split}-{part}.h5"] = {"tokens": tokens(random, (size,)), "loss_mask": mask}
        return files

    rows = 30 if split == "train" else 5
    inputs, mask = tokens(random, (rows, LENGTH + 1)), uneven_mask(random, rows)
    if kind == "documents":
        inputs[random.uniform(size=inputs.shape) < 0.15] = DOCUMENT_END
        # Ends at a row's edges and side by side, a row that is one document, and one of nothing but ends.
        inputs[0, [0, 7, 8, LENGTH - 1]] = DOCUMENT_END
        inputs[1, inputs[1] == DOCUMENT_END] += 1
        inputs[3] = DOCUMENT_END
        mask[:2] = 1
    if kind == "targets":
        labels = np.where(mask, (3 * inputs.astype(np.int64) + 1) % VOCABULARY, IGNORED)
        return {f"{split}.h5": {"tokens": inputs, "labels": labels}}
    return {f"{split}.h5": {"tokens": inputs, "loss_mask": mask}}


def fingerprint(name, initial, final):
    """The length of a tensor's change, then three projections of it, which notice misplaced elements."""
    change = (final.astype(np.float64) - initial).ravel()
    directions = generator(f"fingerprint {name}").normal(size=(3, change.size)) / np.sqrt(change.size)
    return [float(value) for value in (np.linalg.norm(change), *directions @ change)]


def checksum(values):
    return zlib.crc32(np.ascontiguousarray(values, np.float32).tobytes())


def expected(name):
    """What PyTorch got on a case."""
    return json.loads((RESULTS / f"{name}.json").read_text())
