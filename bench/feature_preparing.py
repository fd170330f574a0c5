"""Each kind of `prepare`, beside the tokenizer or the decoder alone, which writes nothing."""

import struct
from functools import partial
from pathlib import Path

import h5py
import numpy as np

import trial_inputs as inputs
from peer import Config, digest
from trials import Contest, Feature, Trial, command_side

LLM_C_MAGIC = 20240520
IDX_BYTES_IN_3_AXES = 0x803
TOKENIZER = "the tokenizer alone"


def contest(
    trial: Trial, kind: str, source: Path, options: list[object], peer: str, **given: object
) -> Contest:
    output = trial.scratch / "data.h5"
    used = trial.lockstep("prepare", kind, source, *options, "-o", output)
    with h5py.File(output) as file:
        arrays = [file[name][:] for name in ("inputs", "tokens", "rejected_tokens") if name in file]
    values = digest(np.concatenate(rows) if rows.dtype == object else rows for rows in arrays)
    theirs = trial.peer(peer, "peer_preparing.timed", kind=kind, source=source, **given)
    return Contest(command_side(used, values), [theirs], exact=True)


def tokenized(trial: Trial, kind: str, source: Path) -> Contest:
    model = inputs.chat_model_with_bpe(trial)
    return contest(trial, kind, source, ["--tokenizer", model], TOKENIZER, tokenizer=model)


def texts(trial: Trial, median: int, parts: int = 1) -> list[list[str]]:
    """So many lists of equally many texts."""
    count = trial.size("thousands of words", 6, 1000, 8000) * 1000 // (median * parts)
    return [inputs.prose(trial, count, median) for _ in range(parts)]


def text(kind: str, median: int, trial: Trial) -> Contest:
    return tokenized(
        trial, kind, inputs.json_lines(trial, [{"text": each} for each in texts(trial, median)[0]])
    )


def parquet(trial: Trial) -> Contest:
    import pyarrow.parquet

    pyarrow.parquet.write_table(
        pyarrow.table({"text": texts(trial, 300)[0]}), file := trial.scratch / "text.parquet"
    )
    return tokenized(trial, "text", file)


def message(role: str, content: str) -> list[Config]:
    return [{"role": role, "content": content}]


def chat(trial: Trial) -> Contest:
    roles = ("user", "assistant") * 2
    chats = zip(*texts(trial, 50, len(roles)), strict=True)
    records = [{"messages": sum(map(message, roles, contents), [])} for contents in chats]
    return tokenized(trial, "chat", inputs.json_lines(trial, records))


def preferences(trial: Trial) -> Contest:
    keys, roles = ("prompt", "chosen", "rejected"), ("user", "assistant", "assistant")
    pairs = zip(*texts(trial, 50, len(keys)), strict=True)
    records = [dict(zip(keys, map(message, roles, contents), strict=True)) for contents in pairs]
    return tokenized(trial, "preferences", inputs.json_lines(trial, records))


def csv(trial: Trial) -> Contest:
    shape = trial.size("rows", 100, 200_000, 1_000_000), trial.size("columns", 5, 40, 40)
    # Sixteenths are exact in FP32, and so is their sum in FP64.
    spellings = np.array([str(number / 16) for number in range(-16_000, 16_000)], object)
    with (file := trial.scratch / "table.csv").open("w") as table:
        print(*(f"column_{index}" for index in range(shape[1])), sep=",", file=table)
        for row in inputs.numbers(trial).integers(len(spellings), size=shape, dtype=np.int16):
            print(",".join(spellings[row]), file=table)
    return contest(trial, "csv", file, [], "pyarrow alone")


def array(kind: str, trial: Trial) -> Contest:
    count = trial.size("images of 28 x 28", 10, 300_000, 1_000_000)
    pixels = inputs.numbers(trial).integers(256, size=(count, 28, 28), dtype=np.uint8)
    file = trial.scratch / {"npy": "images.npy", "idx": "images.idx", "tokens": "tokens.bin"}[kind]
    if kind == "npy":
        np.save(file, pixels)
    elif kind == "idx":
        file.write_bytes(struct.pack(">4I", IDX_BYTES_IN_3_AXES, *pixels.shape) + pixels.tobytes())
    else:
        file.write_bytes(
            struct.pack("<3i", LLM_C_MAGIC, 1, pixels.size // 2).ljust(1024, b"\0") + pixels.tobytes()
        )
    return contest(trial, kind, file, [], "NumPy and h5py, with a sync")


def images(trial: Trial) -> Contest:
    from PIL import Image

    folder, chance, side = trial.folder(), inputs.numbers(trial), trial.size("side", 16, 224, 224)
    for index in range(trial.size("images", 6, 1000, 8000)):
        # Enlarged noise is as smooth as a photograph, and so compresses like one.
        noise = Image.fromarray(chance.integers(256, size=(48, 48, 3), dtype=np.uint8))
        (subfolder := folder / f"class_{index % 2}").mkdir(exist_ok=True)
        width, height = (round(side * trial.chance.uniform(1.5, 2.3)) for _ in range(2))
        noise.resize((width, height)).save(subfolder / f"{index}.jpg", quality=90)
    return contest(trial, "images", folder, [f"--size={side}"], "Pillow alone, on each core", side=side)


FEATURES: dict[str, Feature] = {
    "prepare-text": partial(text, "text", 300),
    "prepare-parquet": parquet,
    "prepare-sentences": partial(text, "sentences", 20),
    "prepare-chat": chat,
    "prepare-preferences": preferences,
    "prepare-csv": csv,
    **{f"prepare-{kind}": partial(array, kind) for kind in ("npy", "idx", "tokens")},
    "prepare-images": images,
}
