"""The model folder that chats.py fine-tunes: a published one, or one with random weights."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from chat_file import WORDS
from workloads import Model

PUBLISHED = "HuggingFaceTB/SmolLM2-135M-Instruct"
PUBLISHED_SHAPE = Model(
    family="llama",
    layers=30,
    width=576,
    heads=9,
    kv_heads=3,
    mlp_width=1536,
    vocabulary=49152,
    rope_theta=1e5,
    norm_eps=1e-5,
)
GENERATED = {
    "generated": PUBLISHED_SHAPE,
    "tiny": replace(PUBLISHED_SHAPE, layers=2, width=32, heads=2, kv_heads=1, mlp_width=64, vocabulary=320),
}
POSITIONS = 8192
TEMPLATE = (
    "{% for message in messages %}<start> {{ message.role }} {{ message.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}<start> assistant {% endif %}"
)
CHATML = (
    "{% for message in messages %}<start>{{ message.role }}\n{{ message.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<start>assistant\n{% endif %}"
)


def write_tokenizer(folder: Path) -> None:
    tokens = dict.fromkeys(["<unknown>", "<start>", "<end>", "user", "assistant", *WORDS])
    backend = Tokenizer(models.WordLevel({token: id for id, token in enumerate(tokens)}, "<unknown>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    save_tokenizer(folder, backend, TEMPLATE)


def write_bpe_tokenizer(folder: Path, texts: list[str], vocabulary: int) -> None:
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary,
        special_tokens=["<unknown>", "<start>", "<end>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    save_tokenizer(folder, backend, CHATML)


def save_tokenizer(folder: Path, backend: Tokenizer, template: str) -> None:
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<start>", eos_token="<end>", chat_template=template
    )
    tokenizer.save_pretrained(folder)


def write_llama(folder: Path, model: Model) -> None:
    width, kv_width = model.width, model.kv_heads * model.head_size
    block = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (kv_width, width),
        "self_attn.v_proj": (kv_width, width),
        "self_attn.o_proj": (width, width),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (model.mlp_width, width),
        "mlp.up_proj": (model.mlp_width, width),
        "mlp.down_proj": (width, model.mlp_width),
    }
    shapes = {"embed_tokens": (model.vocabulary, width), "norm": (width,)}
    shapes |= {f"layers.{layer}.{name}": block[name] for layer in range(model.layers) for name in block}
    chance = np.random.default_rng(0)
    weights = {
        f"model.{name}.weight": chance.standard_normal(shape, np.float32) * 0.02 + (len(shape) == 1)
        for name, shape in shapes.items()
    }
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(
        json.dumps(model.config(POSITIONS) | {"architectures": ["LlamaForCausalLM"]})
    )


def model_folder(name: str, layers: int | None, scratch: Path) -> Path:
    if name in GENERATED:
        write_tokenizer(folder := scratch / "model")
        write_llama(folder, replace(GENERATED[name], layers=layers or GENERATED[name].layers))
        return folder
    if Path(name).is_dir():
        return Path(name).resolve()
    patterns = ["*.json", "*.txt", "*.jinja", "*.safetensors"]
    return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))
