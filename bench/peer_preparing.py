"""What `prepare` cannot do without: reading its input, and tokenizing or decoding it."""

import json
import os
import time
from collections.abc import Callable
from functools import partial
from multiprocessing import Pool
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image
from pyarrow import csv, parquet

from peer import Config, Work, digest, sync

RECORDS_A_CALL = 1000
"""As in `datasets.map`."""


def texts_of(kind: str, records: list[Config], tokenizer: Any) -> list[str]:
    if kind == "chat":
        chats = [record["messages"] for record in records]
    elif kind == "preferences":
        chats = [record["prompt"] + record[answer] for record in records for answer in ("chosen", "rejected")]
    else:
        return [record["text"] + (tokenizer.eos_token if kind == "text" else "") for record in records]
    return list(tokenizer.apply_chat_template(chats, tokenize=False))


def tokenized(kind: str, tokenizer: Any, source: Path) -> list[Any]:
    if source.suffix == ".parquet":
        records = parquet.ParquetFile(source).read().to_pylist()
    else:
        records = [json.loads(line) for line in source.read_text().splitlines()]
    rows = []
    for start in range(0, len(records), RECORDS_A_CALL):
        texts = texts_of(kind, records[start : start + RECORDS_A_CALL], tokenizer)
        encodings = tokenizer.backend_tokenizer.encode_batch_fast(
            texts, add_special_tokens=kind in ("text", "sentences")
        )
        rows += [np.array(encoding.ids, np.int32) for encoding in encodings]
    return rows


def table(source: Path) -> list[Any]:
    with source.open() as file:
        types = csv.ConvertOptions(column_types=dict.fromkeys(file.readline().strip().split(","), "float32"))
    return [np.asarray(part.to_tensor()) for part in csv.read_csv(source, convert_options=types).to_batches()]


def copied(kind: str, source: Path) -> list[Any]:
    """There is nothing to decode here, so the peer writes the file too."""
    if kind == "npy":
        array = np.load(source, "r")
    else:
        dtype, header = {"idx": ("u1", 16), "tokens": ("u2", 1024)}[kind]
        array = np.memmap(source, dtype, "r", header)
    with h5py.File(output := source.with_name("peer.h5"), "w") as file:
        file["inputs"] = array
    sync(output)
    return [array]


def square(side: int, path: Path) -> Any:
    image = Image.open(path).convert("RGB")
    width, height = (int(side * length / min(image.size)) for length in image.size)
    left, top = (width - side) // 2, (height - side) // 2
    resized = image.resize((width, height), Image.Resampling.BICUBIC)
    return np.asarray(resized.crop((left, top, left + side, top + side)))


def decoded(side: int, source: Path) -> list[Any]:
    with Pool(len(os.sched_getaffinity(0))) as pool:
        return pool.map(partial(square, side), source.glob("*/*"))


def timed(kind: str, source: str, tokenizer: str | None = None, side: int = 0) -> Work:
    read: Callable[[Path], list[Any]]
    if tokenizer:
        from transformers import AutoTokenizer

        read = partial(tokenized, kind, AutoTokenizer.from_pretrained(tokenizer))
    else:
        read = (
            table if kind == "csv" else partial(decoded, side) if kind == "images" else partial(copied, kind)
        )
    start = time.perf_counter()
    arrays = read(Path(source))
    return Work(time.perf_counter() - start, digest(arrays))
