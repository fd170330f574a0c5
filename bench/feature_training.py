"""Training each family and task, with each optimizer, and in each parallel mode."""

import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import trial_inputs as inputs
from peer import Config
from trials import Contest, Feature, Trial, Unavailable
from workloads import GPT2_124M, LLAMA, QWEN3_5, QWEN3_MOE, Model

RANKS = 2
ADAMW = {"type": "adamw", "lr": 1e-4, "weight_decay": 0.1, "clip_norm": 1}
SGD = {"type": "sgd", "lr": 1e-4, "momentum": 0.9}
# The rates are high, so that a wrong update shows in the next loss.
OPTIMIZERS: dict[str, Config] = {
    "adamw": ADAMW | {"lr": 2e-3},
    "adam": ADAMW | {"type": "adam", "lr": 2e-3},
    "sgd": SGD | {"lr": 0.05},
    "lion": {"type": "lion", "lr": 1e-3, "weight_decay": 0.1},
    "lamb": {"type": "lamb", "lr": 0.05, "weight_decay": 0.1},
    "muon": {"type": "muon", "lr": 3e-3, "weight_decay": 0.1},
}
LAYOUTS: dict[str, Config] = {
    "data": {},
    **{f"zero{stage}": {"zero": stage} for stage in (1, 2, 3)},
    "tensor": {"tensor": RANKS},
    "sequence": {"tensor": RANKS, "sequence": True},
    "pipeline": {"pipeline": RANKS},
    "context": {"context": RANKS},
    "expert": {"expert": RANKS},
}
TRANSFORMERS: dict[str, Config] = {"transformers": {}}
PADDING: dict[str, Config] = {
    "transformers, 4 passes by length": {"passes": 4},
    "transformers, padded": {},
}


def training(trial: Trial, model: Config, data: Path, steps: int, size: int, optimizer: Config) -> Config:
    train = {"steps": steps, "batch_size": size}
    return trial.config(model, {"train": data, "shuffle": False}, train=train, optimizer=optimizer)


def language(trial: Trial, model: Model, steps: int, size: int, length: int) -> Config:
    keys = model.config(length)
    if model.family == "gpt2":
        keys["activation_function"] = "gelu_pytorch_tanh"  # the same function, in one kernel of PyTorch's
    if model.experts:
        keys["output_router_logits"] = False  # transformers adds the balancing term to the loss that it shows
    return training(trial, keys, inputs.token_rows(trial, model, steps * size, length), steps, size, ADAMW)


def pretraining(trial: Trial, like: Model = LLAMA, timed_steps: int = 3) -> Config:
    size, length = trial.samples("batch", 2, 4, 2, RANKS), trial.size("length", 16, 256, 512, unit=8)
    return language(trial, inputs.decoder(trial, like), trial.steps(timed_steps), size, length)


def short_steps(trial: Trial, steps: int) -> Config:
    """With so few tokens that what is done for each weight takes much of a step."""
    return language(trial, inputs.decoder(trial), steps, 1, trial.size("length", 16, 32, 32))


def text_classifier(trial: Trial, steps: int) -> Config:
    size = trial.samples("batch", 4, 32, 16)
    texts = inputs.sentences(trial, steps * size)
    records = [{"text": text, "label": trial.chance.randrange(inputs.CLASSES)} for text in texts]
    file, tokenizer = inputs.json_lines(trial, records), inputs.word_tokenizer(trial)
    data = trial.prepare("sentences", file, "--label=label", "--tokenizer", tokenizer)
    model = inputs.encoder(trial, "bert") | {"task": "classification", "num_labels": inputs.CLASSES}
    return training(trial, model, data, steps, size, ADAMW)


def text_embedder(trial: Trial, steps: int) -> Config:
    size = trial.samples("batch", 4, 16, 8)
    texts, others = (inputs.sentences(trial, steps * size) for _ in range(2))
    records = [{"text": text, "pair": other} for text, other in zip(texts, others, strict=True)]
    file, tokenizer = inputs.json_lines(trial, records), inputs.word_tokenizer(trial)
    data = trial.prepare("sentences", file, "--pair=pair", "--tokenizer", tokenizer)
    return training(trial, inputs.encoder(trial, "bert") | {"task": "embedding"}, data, steps, size, ADAMW)


def vit(trial: Trial, steps: int) -> Config:
    size, side = trial.samples("batch", 4, 16, 4), trial.size("side", 32, 128, 224, unit=16)
    model = inputs.encoder(trial, "vit") | {"image_size": side, "num_labels": inputs.CLASSES}
    return training(trial, model, inputs.images(trial, steps * size, side), steps, size, ADAMW)


def resnet(trial: Trial, steps: int) -> Config:
    size, side = max(2, trial.samples("batch", 4, 16, 16)), trial.size("side", 64, 112, 224)
    stem = trial.size("stem channels", 8, 64, 64, unit=8)
    model = {
        "model_type": "resnet",
        "layer_type": "bottleneck",
        "embedding_size": stem,
        "hidden_sizes": [stem * factor for factor in (4, 8, 16, 32)],
        "depths": [3, 4, 6, 3] if trial.options.size == "large" else [1, 1, 1, 1],
        "num_labels": inputs.CLASSES,
    }
    return training(trial, model, inputs.images(trial, steps * size, side), steps, size, SGD)


def table(trial: Trial, model: Config, regression: bool) -> Config:
    steps, size = trial.steps(200), trial.size("batch", 8, 128, 512)
    chance, rows = inputs.numbers(trial), min(steps, 32) * size
    values = chance.standard_normal((rows, trial.size("columns", 12, 784, 784)), np.float32)
    labels = values[:, : inputs.CLASSES] if regression else chance.integers(inputs.CLASSES, size=rows)
    data = inputs.prepared_arrays(trial, inputs=values, labels=labels)
    keys = model | {"num_labels": labels.shape[1] if regression else inputs.CLASSES}
    return training(trial, keys, data, steps, size, ADAMW)


def beside_pytorch(
    trial: Trial, config: Config, settings: dict[str, Config], program: Path | None = None
) -> Contest:
    theirs = config | {"model": {"from": trial.untrained(config, program) / "model"}}
    ours = trial.train(config, program=program)
    return Contest(ours, trial.peers("peer_training.train", settings, config=theirs, warmup=trial.warmup))


def decoder(like: Model, trial: Trial) -> Contest:
    settings = TRANSFORMERS | ({"transformers, a loop over experts": {"loops": True}} if like.experts else {})
    return beside_pytorch(trial, pretraining(trial, like), settings)


def distill(trial: Trial) -> Contest:
    config = pretraining(trial)
    teacher = trial.untrained(config | {"seed": 1}) / "model"
    loss = {"type": "distill", "teacher": teacher, "temperature": 1, "weight": 0.9}
    return beside_pytorch(trial, config | {"loss": loss}, TRANSFORMERS)


def task(make: Callable[[Trial, int], Config], settings: dict[str, Config], trial: Trial) -> Contest:
    return beside_pytorch(trial, make(trial, trial.steps()), settings)


def mlp(trial: Trial) -> Contest:
    model = {"model_type": "mlp", "hidden_sizes": [trial.size("width", 16, 512, 2048)] * 2}
    return beside_pytorch(trial, table(trial, model, regression=False), {"PyTorch": {}})


def own_model(trial: Trial) -> Contest:
    """The MLP of tests/api/extensions.cpp, made of bare parameters, general ops and an op of its own."""
    program = trial.options.program.with_name("lockstep_extended")
    if trial.on_gpu or not program.is_file():
        raise Unavailable(f"it runs the tests' {program.name}, which must be beside the program, on a CPU")
    model = {"model_type": "own_mlp", "hidden": trial.size("width", 16, 1024, 4096)}
    return beside_pytorch(trial, table(trial, model, regression=True), {"PyTorch": {}}, program)


def optimizer(keys: Config, trial: Trial) -> Contest:
    is_muon = keys["type"] == "muon"
    settings: dict[str, Config] = {"PyTorch": {}}
    # PyTorch's own Muon iterates in BF16, which takes minutes on a CPU that lacks it.
    if is_muon and (trial.on_gpu or trial.options.precision == "bf16"):
        settings["torch.optim.Muon"] = {"stock_muon": True}
    config = short_steps(trial, trial.steps(2 if is_muon else 15))
    return beside_pytorch(trial, config | {"optimizer": keys}, settings)


def parallel(layout: Config, trial: Trial) -> Contest:
    if trial.on_gpu and len(subprocess.check_output(["nvidia-smi", "-L"]).splitlines()) < RANKS:
        raise Unavailable(f"it needs {RANKS} GPUs")
    config = pretraining(trial, QWEN3_MOE if "expert" in layout else LLAMA)
    peer = "Lockstep on one GPU" if trial.on_gpu else "Lockstep on one rank with all the cores"
    return Contest(trial.train(config | {"parallel": layout}, RANKS), [trial.train(config, name=peer)])


FEATURES: dict[str, Feature] = {
    "gpt2": partial(decoder, GPT2_124M),
    "llama": partial(decoder, LLAMA),
    "experts": partial(decoder, QWEN3_MOE),
    "hybrid": partial(decoder, QWEN3_5),
    "distill": distill,
    "bert-classifier": partial(task, text_classifier, PADDING),
    "bert-embedder": partial(task, text_embedder, PADDING),
    "vit": partial(task, vit, TRANSFORMERS),
    "resnet": partial(task, resnet, {"transformers, channels last": {"channels_last": True}} | TRANSFORMERS),
    "mlp": mlp,
    "own-model": own_model,
    **{f"optimizer-{name}": partial(optimizer, keys) for name, keys in OPTIMIZERS.items()},
    **{f"parallel-{name}": partial(parallel, layout) for name, layout in LAYOUTS.items()},
}
