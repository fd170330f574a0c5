"""The commands that use a model: eval, predict, embed and generate."""

import json
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import h5py
from tokenizers import Tokenizer

import trial_inputs as inputs
from feature_training import TRANSFORMERS, pretraining, text_classifier, text_embedder, vit
from feature_tuning import untrained_chat_model
from footprint import Footprint, footprint
from peer import Config, opening_of, some_of
from trials import Contest, Feature, Trial, Unavailable, command_side

BY_LENGTH: dict[str, Config] = {
    f"transformers, {size} texts of like length a pass": {"size": size} for size in (32, 256)
}
IMAGES: dict[str, Config] = {f"transformers, {size} images a pass": {"size": size} for size in (16, 128)}


def evaluation(trial: Trial, config: Config) -> Config:
    """Of the untrained model, on the data that `config` would train on."""
    return trial.config(trial.untrained(config) / "model", {"eval": config["data"]["train"]})


def stored(file: Path, dataset: str) -> list[float]:
    with h5py.File(file) as opened:
        return some_of(opened[dataset][:])


def evaluate(trial: Trial) -> Contest:
    training = pretraining(trial, timed_steps=10)
    config, size = evaluation(trial, training), training["train"]["batch_size"]
    used = trial.lockstep("eval", trial.written(config))
    ours = command_side(used, [json_printed(used.printed)[0]["eval_loss"]])
    return Contest(ours, trial.peers("peer_using.evaluate", TRANSFORMERS, config=config, size=size))


def predict(make: Callable[[Trial, int], Config], settings: dict[str, Config], trial: Trial) -> Contest:
    config, output = evaluation(trial, make(trial, trial.steps(10))), trial.scratch / "predictions.h5"
    used = trial.lockstep("predict", trial.written(config), "-o", output)
    ours = command_side(used, stored(output, "predictions"))
    return Contest(ours, trial.peers("peer_using.predict", settings, config=config))


def placement(trial: Trial) -> list[str]:
    return [f"--device={trial.options.device}", f"--precision={trial.options.precision}"]


def embed(trial: Trial) -> Contest:
    model = trial.untrained(text_embedder(trial, 1)) / "model"
    texts, output = trial.scratch / "texts.txt", trial.scratch / "embeddings.h5"
    texts.write_text("\n".join(inputs.sentences(trial, trial.samples("texts", 8, 500, 500))))
    trial.meet_tokenizer(model)
    used = trial.lockstep("embed", model, texts, "-o", output, *placement(trial))
    ours = command_side(used, stored(output, "embeddings"))
    return Contest(
        ours, trial.peers("peer_using.embed", BY_LENGTH, config=trial.config(model, {}), texts=texts)
    )


def generated(
    trial: Trial, model: Path, prompts: list[str], *options: str
) -> tuple[Footprint, list[list[int]]]:
    file, most = trial.scratch / "prompts.txt", trial.size("new tokens", 4, 128, 128)
    file.write_text("\n".join(prompts))
    line = ["--prompts", file, f"--max-tokens={most}", f"--batch-size={len(prompts)}", "--temperature=0"]
    trial.meet_tokenizer(model)
    used = trial.lockstep("generate", model, *line, *options, *placement(trial))
    return used, [reply["tokens"] for reply in json_printed(used.printed)]


def generate(batched: bool, trial: Trial) -> Contest:
    model = inputs.chat_model(trial)
    prompts = inputs.sentences(trial, trial.samples("prompts", 3, 8, 8) if batched else 1)
    used, replies = generated(trial, model, prompts)
    ours = command_side(used, opening_of(replies, trial.options.precision))
    given = {"config": trial.config(model, {}), "prompts": prompts, "most": trial.sizes["new tokens"]}
    return Contest(ours, trial.peers("peer_using.generate", TRANSFORMERS, **given), exact=True)


def generate_quantized(kind: str, trial: Trial) -> Contest:
    """llama.cpp's benchmark feeds its model random tokens, so only their number can agree."""
    if not (program := shutil.which("llama-batched-bench")):
        raise Unavailable("it needs llama.cpp's llama-batched-bench on the PATH")
    model, gguf = inputs.chat_model_with_bpe(trial), trial.scratch / "model.gguf"
    trial.lockstep("export", untrained_chat_model(trial, model), gguf, f"--quantize={kind}")
    (prompt,) = inputs.sentences(trial, 1)
    used, (reply,) = generated(trial, model, [prompt], f"--quantize={kind}")
    read = len(Tokenizer.from_file(str(model / "tokenizer.json")).encode(prompt).ids)
    line = [program, "-m", gguf, "-npp", read, "-ntg", len(reply), "-npl", 1, "-c", read + len(reply)]
    line += ["-t", len(os.sched_getaffinity(0)), "-ngl", 999 * trial.on_gpu, "--output-format", "jsonl"]
    theirs = footprint(list(map(str, line)), None, trial.folder(), trial.on_gpu)
    peer = command_side(theirs, [json_printed(theirs.printed)[0]["tg"]], "llama.cpp, its whole process")
    return Contest(command_side(used, [len(reply)]), [peer], exact=True)


def json_printed(printed: str) -> list[Config]:
    return [json.loads(line) for line in printed.splitlines() if line.startswith("{")]


FEATURES: dict[str, Feature] = {
    "eval": evaluate,
    "predict-texts": partial(predict, text_classifier, BY_LENGTH),
    "predict-images": partial(predict, vit, IMAGES),
    "embed": embed,
    "generate": partial(generate, False),
    "generate-batch": partial(generate, True),
    **{f"generate-{kind}": partial(generate_quantized, kind) for kind in ("q8_0", "q4_0")},
}
