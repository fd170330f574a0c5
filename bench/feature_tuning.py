"""Fine-tuning a chat model on uneven chats and preferences, whole or with LoRA."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path

from chat_file import write_pairs
from peer import Config
from trials import Contest, Feature, Trial, Unavailable

LORA = {"lora": {"rank": 16}}
# TRL's `padding_free` is left out, because TRL 1.21 ignores it.
TRL_SETTINGS: dict[str, Config] = {
    "TRL, a pair a pass": {"padded": False},
    "TRL, padded": {"padded": True},
    "TRL, a pair a pass, reference precomputed": {"padded": False, "precomputed": True},
    "TRL, padded, reference precomputed": {"padded": True, "precomputed": True},
    "TRL, padded, checkpointing": {"padded": True, "checkpointing": True},
}


def chat_model(trial: Trial) -> Path:
    from chat_models import PUBLISHED_SHAPE, model_folder  # which takes seconds to import transformers

    if trial.options.model:
        return model_folder(trial.options.model, None, trial.folder())
    name = "tiny" if trial.options.size == "tiny" else "generated"
    return model_folder(name, trial.size("layers", 2, 4, PUBLISHED_SHAPE.layers), trial.folder())


def with_same_start(trial: Trial, config: Config) -> Config:
    """The peer's config. It has Lockstep's initial adapters, and the rounded weights of a quantized base."""
    if "finetune" not in config:
        return config
    run, adapter = trial.untrained(config), trial.folder()
    trial.lockstep("export", run, adapter, "--adapter", "--allow-exact-base")
    return config | {"model": {"from": run / "model"}, "adapter": adapter}


def tuning(trial: Trial, model: Path, data: Path, train: Config, finetune: Config | None) -> Config:
    config = trial.config(model, {"train": data, "shuffle": False}, train=train, optimizer={"lr": 5e-6})
    return config | ({"finetune": finetune, "optimizer": {"lr": 1e-4}} if finetune else {})


def dpo(trial: Trial, finetune: Config | None = None) -> Contest:
    if not find_spec("trl"):
        raise Unavailable("it needs `pip install trl`")
    model, pairs = chat_model(trial), trial.scratch / "pairs.jsonl"
    steps, size = trial.steps(), trial.samples("batch", 2, 4, 4)
    median = trial.size("median words", 6, 40, 64)
    write_pairs(pairs, steps * size, median, 4 * median, trial.chance)
    data = trial.prepare("preferences", pairs, "--tokenizer", model)
    config = tuning(trial, model, data, {"steps": steps, "batch_size": size}, finetune)
    config["loss"] = {"type": "dpo"}
    ours, theirs = trial.train(config), with_same_start(trial, config)
    return Contest(ours, trial.peers("peer_trl.dpo", TRL_SETTINGS, config=theirs, warmup=trial.warmup))


FEATURES: dict[str, Feature] = {
    "dpo": dpo,
    "dpo-lora": partial(dpo, finetune=LORA),
}
