"""The shapes of the features' models, and their seeded data, for a trial's size."""

import json
import random
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from chat_file import WORDS, shuffled_lengths
from peer import Config
from trials import Trial
from workloads import LLAMA, Model

CLASSES = 10
LONGEST_SENTENCE = 256


def chat_model(trial: Trial) -> Path:
    from chat_models import PUBLISHED_SHAPE, model_folder  # which takes seconds to import transformers

    if trial.options.model:
        return model_folder(trial.options.model, None, trial.folder())
    name = "tiny" if trial.options.size == "tiny" else "generated"
    return model_folder(name, trial.size("layers", 2, 4, PUBLISHED_SHAPE.layers), trial.folder())


def word_tokenizer(trial: Trial) -> Path:
    from chat_models import write_tokenizer

    write_tokenizer(folder := trial.folder())
    return folder


def prose(trial: Trial, count: int, median: int) -> list[str]:
    """Texts of uneven length, in made-up words whose frequencies follow Zipf's law."""
    chance = random.Random(0)
    syllables = [first + second for first in "bcdfghklmnprstvw" for second in "aeiou"]
    words = WORDS + ["".join(chance.choices(syllables, k=chance.randint(1, 4))) for _ in range(20_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    lengths = shuffled_lengths(count, median, 10 * median, trial.chance)
    return [" ".join(trial.chance.choices(words, cum_weights=weights, k=size)) + "." for size in lengths]


def chat_model_with_bpe(trial: Trial) -> Path:
    """With a tokenizer like GPT-2's, for the features in which tokenizing costs time."""
    from chat_models import write_bpe_tokenizer

    folder = chat_model(trial)
    if not trial.options.model:
        keys = json.loads((folder / "config.json").read_text())
        write_bpe_tokenizer(folder, prose(trial, 500, 100), min(keys["vocab_size"], 8192))
    return folder


def decoder(trial: Trial, like: Model = LLAMA) -> Model:
    """Of the family of `like`. Two ranks can share it in every way."""
    heads = trial.size("heads", 2, 6, 12, unit=2)
    width = heads * (16 if trial.options.size == "tiny" else 64)
    model = replace(
        like,
        layers=max(2, trial.size("layers", 2, 6, 12)),
        width=width,
        heads=heads,
        kv_heads=2,
        head_dim=like.head_dim and width // heads,
        mlp_width=trial.size("MLP width", 64, 1024, 2048, unit=32),
        vocabulary=trial.size("vocabulary", 256, 8192, 32000),
    )
    if like.family == "gpt2":
        return replace(model, kv_heads=heads, mlp_width=4 * width)
    if like.experts:
        experts = max(like.chosen_experts, trial.size("experts", 8, 16, 16, unit=2))
        return replace(model, experts=experts, mlp_width=model.mlp_width // like.chosen_experts)
    if like.recurrent_heads:
        return replace(model, layers=4 * max(1, model.layers // 6), recurrent_heads=heads // 2)
    return model


def encoder(trial: Trial, family: str) -> Config:
    """It has no dropout, so that both sides have the same losses."""
    heads = trial.size("heads", 2, 6, 12)
    width = heads * (16 if trial.options.size == "tiny" else 64)
    return {
        "model_type": family,
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_hidden_layers": trial.size("layers", 2, 6, 12),
        "intermediate_size": 4 * width,
        "hidden_dropout_prob": 0,
        "attention_probs_dropout_prob": 0,
    }


def numbers(trial: Trial) -> np.random.Generator:
    return np.random.default_rng(trial.chance.getrandbits(64))


def npy_files(trial: Trial, *arrays: NDArray[np.generic]) -> list[Path]:
    files = [trial.folder() / "array.npy" for _ in arrays]
    for file, array in zip(files, arrays, strict=True):
        np.save(file, array)
    return files


def prepared_arrays(trial: Trial, **arrays: NDArray[np.generic]) -> Path:
    return trial.prepare("npy", *npy_files(trial, *arrays.values()), f"--dataset={','.join(arrays)}")


def token_rows(trial: Trial, model: Model, count: int, length: int) -> Path:
    """Low ids are the likelier, as in text, so the loss falls at once and shows a wrong update."""
    ids = model.vocabulary ** numbers(trial).random((count, length + 1))
    return prepared_arrays(trial, tokens=ids.astype(np.int32))


def images(trial: Trial, count: int, side: int) -> Path:
    chance = numbers(trial)
    pixels = chance.integers(256, size=(count, side, side, 3), dtype=np.uint8)
    return prepared_arrays(trial, inputs=pixels, labels=chance.integers(CLASSES, size=count))


def sentences(trial: Trial, count: int) -> list[str]:
    median = trial.size("median words", 6, 24, 32)
    lengths = shuffled_lengths(count, median, min(5 * median, LONGEST_SENTENCE), trial.chance)
    return [" ".join(trial.chance.choices(WORDS, k=length)) for length in lengths]


def json_lines(trial: Trial, records: list[Config]) -> Path:
    file = trial.folder() / "records.jsonl"
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    return file
