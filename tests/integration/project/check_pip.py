"""What scripts/check-pip runs. CI has no time for it, since pip builds the program each time."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from test_recipes import QUICKLY, TINY_LLAMA, download, last_evaluation, read, repeat_sample

import cases
from harness import ONE_HOST, ROOT
from preparing import small_tokenizer

OVERRIDES = shlex.join(["train.steps=150", *QUICKLY, "device=cpu"])
FROM_PYTHON = """
import lockstep
config = {"output": "runs/python", "device": "cpu", "model": {"from": "SmolLM2-135M-Instruct"},
          "data": {"train": "train.h5"}, "train": {"steps": 3, "batch_size": 4}, "optimizer": {"lr": 1e-3}}
print([line["step"] for line in lockstep.train(config, ranks=2).metrics("loss")])
"""


def output_of(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def git_url(_pip, _folder):
    commit = output_of("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    return f"git+{ROOT.as_uri()}@{commit}"


def wheel(pip, folder):
    """Its sources and its build are gone by the time that it is installed."""
    output_of("git", "clone", "--quiet", ROOT, folder / "clone")
    output_of(pip, "wheel", "--no-deps", "--wheel-dir", folder, folder / "clone")
    shutil.rmtree(folder / "clone")
    (file,) = folder.glob("lockstep-*-py3-none-linux_*.whl")
    return file


def on_two_ranks(command):
    command = re.sub(r"^lockstep (plan|eval|train) .*", rf"\g<0> {OVERRIDES}", command)
    command = command.replace("lockstep train", "lockstep launch -n 2").replace("--ranks 1", "--ranks 2")
    return command.replace("lockstep eval", "mpirun --oversubscribe -n 2 lockstep eval")


@pytest.mark.parametrize("source", [git_url, wheel])
def test_the_chat_recipe_runs_on_two_ranks(source, tmp_path):
    venv, commands, folder = tmp_path / "an environment", tmp_path / "commands", tmp_path / "work"
    output_of(sys.executable, "-m", "venv", venv)
    output_of(venv / "bin/pip", "install", "--no-compile", source(venv / "bin/pip", tmp_path))
    assert (venv / "share/lockstep/examples/chat-finetune.yaml").exists()

    # The environment is not activated, and the PATH's own Python is of no use.
    commands.mkdir()
    (commands / "lockstep").symlink_to(venv / "bin/lockstep")
    (commands / "python3").symlink_to("/bin/false")
    env = os.environ | ONE_HOST | {"PATH": f"{commands}:{os.environ['PATH']}"}
    env.pop("LOCKSTEP_PYTHON", None)

    recipe = read("chat")
    recipe.set_up(folder)
    config = TINY_LLAMA | {"model_type": "llama", "tie_word_embeddings": False, "eos_token_id": 1}
    cases.write_model(download(recipe), config, cases.initial_weights(config))
    small_tokenizer().save_pretrained(download(recipe))
    repeat_sample(recipe, "chats.jsonl")
    for step in recipe.steps:
        if not step.is_download:
            printed = output_of("bash", "-euc", on_two_ranks(step.code), cwd=folder, env=env, input="")
            recipe.outputs.append((step.code, printed))

    assert "2 data" in recipe.output("lockstep train")
    before = json.loads(recipe.output("lockstep eval"))["eval_loss"]
    assert last_evaluation(folder / "runs/chat-finetune")["eval_loss"] < before / 2
    assert recipe.output('--prompt "When do you open?"').strip() == "We open at nine."
    assert (folder / "my-adapter/adapter_config.json").exists()

    assert output_of(venv / "bin/python", "-c", FROM_PYTHON, cwd=folder, env=env).endswith("[1, 2, 3]\n")
    line = [commands / "lockstep", "track", "runs/python", "--to", "wandb"]
    refusal = subprocess.run(line, cwd=folder, env=env, capture_output=True, text=True).stderr
    assert f"{venv}/bin/python' -m pip install wandb" in refusal
