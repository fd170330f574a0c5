"""The comparisons for BERT: as published, and after a short fine-tune."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import torch
import transformers

from checks import Checks
from program import Json

OUTPUT_TOLERANCE = 1e-4
TEXTS, MAX_TOKENS = 16, 64

library: Any = transformers


def load(architecture: str, folder: Path) -> tuple[Any, Json]:
    """The model, and the keys that transformers missed or did not expect."""
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    kind = getattr(library, architecture)
    model, report = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    return model, {kind: keys for kind, keys in report.items() if keys}


def write(checks: Checks, **datasets: Any) -> Json:
    """Returns the `data` section that trains and evaluates on them."""
    with h5py.File(checks.lockstep.folder / "samples.h5", "w") as file:
        for name, tensor in datasets.items():
            file[name] = tensor.numpy()
    return {"train": "samples.h5", "eval": "samples.h5"}


def output_of(checks: Checks, dataset: str, *arguments: object) -> Any:
    path = checks.lockstep.folder / "output.h5"
    checks.lockstep.run(*arguments, "-o", path)
    with h5py.File(path) as file:
        values = torch.tensor(file[dataset][:])
    path.unlink()
    return values


def predictions(checks: Checks, model: Path, data: Json) -> Any:
    config = checks.lockstep.config(model, {"data": data, "train": {"batch_size": 4}})
    return output_of(checks, "predictions", "predict", config)


def same_outputs(checks: Checks, what: str, ours: Any, theirs: Any, of: str = "transformers") -> None:
    gap = float((ours - theirs).abs().max())
    holds = ours.shape == theirs.shape and gap <= OUTPUT_TOLERANCE
    checks.report(holds, f"{what}, {list(ours.shape)}: within {gap:.1e} of those of {of}")


@contextmanager
def fine_tuned(
    checks: Checks, model: Path, data: Json, architecture: str, **keys: object
) -> Iterator[tuple[Path, Any]]:
    """The folder that two steps on two ranks leave, and transformers' model of it. The keys are `model`'s."""
    run = checks.lockstep.folder / "run"
    sections = {"output": str(run), "model": {"from": str(model)} | keys, "data": data}
    training = {
        "train": {"steps": 2, "batch_size": 4},
        "optimizer": {"type": "sgd", "lr": 1e-2, "clip_norm": 1},
    }
    checks.lockstep.train(model, sections | training)
    tuned, complaints = load(architecture, run / "model")
    checks.report(
        not complaints, f"tuned as {architecture}, missing or unexpected keys: {complaints or 'none'}"
    )
    yield run / "model", tuned
    shutil.rmtree(run)


def some_lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if len(line.split()) > 5][:TEXTS]


def encode(model: Path, texts: list[str]) -> Any:
    tokenizer = library.AutoTokenizer.from_pretrained(model)
    return tokenizer(texts, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt")


def check_bert(checks: Checks, model: Path, text: str) -> None:
    family = library.AutoConfig.from_pretrained(model).architectures[0].removesuffix("ForMaskedLM")
    inputs = encode(model, some_lines(text))
    tokens, mask = inputs.input_ids, inputs.attention_mask
    hidden = (torch.arange(tokens.shape[1]) % 6 == 2) & (mask == 1)
    masked = tokens.masked_fill(hidden, library.AutoTokenizer.from_pretrained(model).mask_token_id)
    labels = tokens.masked_fill(~hidden, -100)
    data = write(checks, tokens=masked, attention_mask=mask, labels=labels) | {"targets": "labels"}

    def compare(what: str, folder: Path, reference: Any) -> None:
        theirs = float(reference(masked, mask, labels=labels).loss)
        checks.same_loss(
            f"{what} on {int(hidden.sum())} masked tokens", checks.lockstep.loss(folder, data), theirs
        )

    compare("loss", model, load(f"{family}ForMaskedLM", model)[0])
    with fine_tuned(checks, model, data, f"{family}ForMaskedLM") as (folder, tuned):
        compare("the export's loss", folder, tuned)

    data = write(checks, tokens=tokens, attention_mask=mask, labels=mask.sum(1) % 3)
    head: Json = {"task": "classification", "num_labels": 3}
    with fine_tuned(checks, model, data, f"{family}ForSequenceClassification", **head) as (folder, tuned):
        same_outputs(
            checks, "the export's logits", predictions(checks, folder, data), tuned(tokens, mask).logits
        )
