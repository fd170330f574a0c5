"""Fine-tuning a chat model on uneven chats and preferences, whole or with LoRA."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path

from chat_file import chat_lengths, write_chats, write_pairs
from peer import Config
from trial_inputs import chat_model
from trials import Contest, Feature, Trial, Unavailable

LORA: Config = {"lora": {"rank": 16}}
# TRL's `padding_free` is left out, because TRL 1.21 ignores it.
TRL_SETTINGS: dict[str, Config] = {
    "TRL, a pair a pass": {"padded": False},
    "TRL, padded": {"padded": True},
    "TRL, a pair a pass, reference precomputed": {"padded": False, "precomputed": True},
    "TRL, padded, reference precomputed": {"padded": True, "precomputed": True},
    "TRL, padded, checkpointing": {"padded": True, "checkpointing": True},
}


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


def prepared_chats(trial: Trial, model: Path, count: int) -> Path:
    from transformers import AutoTokenizer  # which takes seconds

    file, median = trial.scratch / "chats.jsonl", trial.size("median tokens", 16, 100, 128)
    lengths = chat_lengths(count, median, 6 * median)
    write_chats(file, AutoTokenizer.from_pretrained(model), lengths, trial.options.seed, first=0)
    return trial.prepare("chat", file, "--tokenizer", model)


def untrained_chat_model(trial: Trial, model: Path, finetune: Config | None = None) -> Path:
    return trial.untrained(tuning(trial, model, prepared_chats(trial, model, 4), {}, finetune))


def chats(trial: Trial, finetune: Config | None = None) -> Contest:
    model, steps, size = chat_model(trial), trial.steps(), trial.samples("batch", 2, 4, 6)
    data = prepared_chats(trial, model, steps * size)
    config = tuning(trial, model, data, {"steps": steps, "batch_size": size}, finetune)
    peer = "PEFT" if finetune else "transformers"
    if finetune and "quantize" in finetune:
        peer += " on the rounded weights, unpacked"
    settings = {f"{peer}, a chat a pass": {"most_tokens": 0}, f"{peer}, padded": {"most_tokens": 1 << 20}}
    ours, theirs = trial.train(config), with_same_start(trial, config)
    return Contest(ours, trial.peers("pytorch_chats.timed", settings, config=theirs, warmup=trial.warmup))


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
    "chats": chats,
    "lora": partial(chats, finetune=LORA),
    **{f"lora-{kind}": partial(chats, finetune=LORA | {"quantize": kind}) for kind in ("q8_0", "q4_0")},
    "dpo": dpo,
    "dpo-lora": partial(dpo, finetune=LORA),
}
