"""Checks that `predict` gives what pipelines and sentence-transformers serve, before and after a fine-tune.

The configs name only the folder, the files and the length of the run, so all else must come from the folder.
"""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sentence_transformers
import torch
from PIL import Image

from checks import Checks
from encoders import library, output_of, predictions, same_outputs, some_lines, write
from program import Json

IMAGES, IMAGE_SHAPE = 12, (300, 402)
AWKWARD_TEXTS = ["Hi", "Zwölf Boxkämpfer, 東京 and 😀.", "far too long " * 120]

sentences: Any = sentence_transformers


def before_and_after(checks: Checks, model: Path, data: Json, **keys: object) -> Iterator[tuple[str, Path]]:
    """The folder, and then the one that four steps on two ranks leave. The keys are `model`'s."""
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    yield "as published", model
    run = checks.lockstep.folder / "run"
    sections = {"output": str(run), "model": {"from": str(model)} | keys, "data": data}
    checks.lockstep.train(model, sections | {"train": {"steps": 4, "batch_size": 4}})
    yield "fine-tuned", run / "model"
    shutil.rmtree(run)


def prepared(checks: Checks, model: Path, records: list[Json], *options: str) -> Json:
    file = checks.lockstep.write("records.jsonl", "\n".join(map(json.dumps, records)))
    checks.lockstep.run("prepare", "sentences", file, "-o", "records.h5", "--tokenizer", model, *options)
    return {"train": "records.h5", "eval": "records.h5"}


def check_embedder(checks: Checks, model: Path, text: str) -> None:
    lines = some_lines(text) + AWKWARD_TEXTS
    file = checks.lockstep.write("lines.txt", "\n".join(lines) + "\n")
    records = [{"text": line, "half": line[len(line) // 2 :]} for line in lines]
    data = prepared(checks, model, records, "--pair", "half")
    for when, folder in before_and_after(checks, model, data):
        theirs = sentences.SentenceTransformer(str(folder), device="cpu").encode(
            lines, convert_to_tensor=True
        )
        embedded = output_of(checks, "embeddings", "embed", folder, file)
        for command, ours in (("predict", predictions(checks, folder, data)), ("embed", embedded)):
            same_outputs(checks, f"{when}, {command}'s vectors", ours, theirs, "SentenceTransformer")


def check_reranker(checks: Checks, model: Path, text: str) -> None:
    lines = some_lines(text)
    records: list[Json] = [
        {"text": line[: len(line) // 2], "passage": lines[row - row % 2], "label": 1 - row % 2}
        for row, line in enumerate(lines)
    ]
    pairs = [(record["text"], record["passage"]) for record in records]
    data = prepared(checks, model, records, "--second", "passage", "--label", "label")
    for when, folder in before_and_after(checks, model, data):
        ours = predictions(checks, folder, data)[:, 0]
        scores = sentences.CrossEncoder(str(folder), device="cpu").predict(pairs, convert_to_tensor=True)
        same_outputs(checks, f"{when}, logits", ours, scores, "CrossEncoder")
        pipeline = library.pipeline("text-classification", str(folder), device="cpu")
        results = pipeline([{"text": a, "text_pair": b} for a, b in pairs], function_to_apply="none")
        same_outputs(checks, f"{when}, logits", ours, torch.tensor([r["score"] for r in results]), "pipeline")


def check_image_classifier(checks: Checks, model: Path) -> None:
    """The images are smooth patches of colour under a little noise, and not of the model's size."""
    torch.manual_seed(1)
    patches = torch.nn.functional.interpolate(torch.rand(IMAGES, 3, 9, 9), IMAGE_SHAPE, mode="bilinear")
    pixels = (patches * 235 + torch.rand(patches.shape) * 20).to(torch.uint8).permute(0, 2, 3, 1)
    images = [Image.fromarray(image.numpy()) for image in pixels]
    data = write(checks, inputs=pixels, labels=torch.arange(IMAGES) % 3)
    for when, folder in before_and_after(checks, model, data, num_labels=3):
        ours = predictions(checks, folder, data)

        def served(folder: Path = folder, count: int = ours.shape[1], **options: Any) -> Any:
            """The scores of each image, from the largest down."""
            pipeline = library.pipeline("image-classification", str(folder), device="cpu", **options)
            return torch.tensor([[r["score"] for r in row] for row in pipeline(images, top_k=count)])

        # torchvision, which a pipeline prefers, rounds a few pixels otherwise than Pillow.
        pillow = library.AutoImageProcessor.from_pretrained(folder, backend="pil")
        chances = ours.softmax(1).sort(descending=True).values
        same_outputs(checks, f"{when}, probabilities", chances, served(image_processor=pillow), "pipeline")
        gap = float((chances - served()).abs().max())
        checks.report(
            gap < 0.01, f"{when}: within {gap:.1e} of those of a pipeline with its default back end"
        )
        logits = library.AutoModelForImageClassification.from_pretrained(folder)(
            **pillow(images, return_tensors="pt")
        ).logits
        same_outputs(checks, f"{when}, logits", ours, logits.detach())
