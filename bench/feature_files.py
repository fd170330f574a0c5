"""Saving, resuming and exporting."""

import time
from functools import partial
from importlib.util import find_spec

from safetensors import safe_open

import trial_inputs as inputs
from feature_training import short_steps
from feature_tuning import LORA, untrained_chat_model
from peer import Config, Work, some_of
from trials import Contest, Feature, Side, Trial, Unavailable, command_side, metrics

STEPS = 3
"""Both sides save before the last of them."""
COMPARED = "model.layers.0.self_attn.v_proj.weight"
COMPARED_IN_GGUF = "blk.0.attn_v.weight"


def saving_run(trial: Trial) -> tuple[Config, Config]:
    """Lockstep's config, and the peer's."""
    config = short_steps(trial, STEPS)
    return config, config | {"model": {"from": trial.untrained(config) / "model"}}


def save(trial: Trial) -> Contest:
    """The time for which a save holds up training."""
    config, theirs = saving_run(trial)
    used = trial.lockstep("train", file := trial.written(config), f"checkpoint.every={STEPS - 1}")
    last = metrics(file.with_name("run"))[STEPS - 1]
    ours = Side("Lockstep", Work(last["checkpoint_stall_s"], [last["loss"]]), used)
    ways = {"torch.distributed.checkpoint.async_save": True, "torch.save": False}
    return Contest(
        ours,
        [
            trial.peer(
                name, "peer_files.save", config=theirs, path=trial.folder() / "saved", in_background=way
            )
            for name, way in ways.items()
        ],
    )


def resume(trial: Trial) -> Contest:
    """The time until the first step after a restart has ended."""
    config, theirs = saving_run(trial)
    trial.lockstep("train", file := trial.written(config), f"train.steps={STEPS - 1}")
    launched = time.time()
    used = trial.lockstep("train", file)
    last = metrics(file.with_name("run"))[STEPS - 1]
    ours = Side("Lockstep", Work(last["time"] - launched, [last["loss"]]), used)
    given = {"config": theirs, "path": trial.scratch / "saved"}
    trial.peer("torch.save", "peer_files.save", in_background=False, **given)
    return Contest(ours, [trial.peer("torch.load", "peer_files.resume", **given)])


def export(finetune: Config | None, trial: Trial) -> Contest:
    model, output = inputs.chat_model(trial), trial.folder()
    run, adapter = untrained_chat_model(trial, model, finetune), trial.folder() if finetune else None
    used = trial.lockstep("export", run, output)
    with safe_open(output / "model.safetensors", "numpy") as file:
        ours = command_side(used, some_of(file.get_tensor(COMPARED)))
    if adapter:
        trial.lockstep("export", run, adapter, "--adapter")
    name = "PEFT's merge_and_unload" if adapter else "save_pretrained"
    given = {"folder": model, "adapter": adapter, "output": trial.folder(), "compared": COMPARED}
    return Contest(ours, [trial.peer(name, "peer_files.export", **given)])


def export_gguf(kind: str, trial: Trial) -> Contest:
    if not find_spec("gguf"):
        raise Unavailable("it needs `pip install gguf`")
    from peer_gguf import stored

    run, output = untrained_chat_model(trial, inputs.chat_model_with_bpe(trial)), trial.scratch / "model.gguf"
    used = trial.lockstep("export", run, output, f"--quantize={kind}")
    given = {
        "folder": run / "model",
        "kind": kind,
        "output": trial.scratch / "peer.gguf",
        "compared": COMPARED,
    }
    peer = trial.peer("the package gguf, on the weights alone", "peer_gguf.export", **given)
    return Contest(command_side(used, stored(output, COMPARED_IN_GGUF)), [peer])


FEATURES: dict[str, Feature] = {
    "save": save,
    "resume": resume,
    "export": partial(export, None),
    "export-lora": partial(export, LORA),
    **{f"export-{kind}": partial(export_gguf, kind) for kind in ("q8_0", "q4_0")},
}
