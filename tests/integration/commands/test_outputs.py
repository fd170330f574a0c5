"""A command replaces only what it wrote itself, never an input, and a finished run stays as it is."""

import json
import os
import random
import shutil
import signal
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import cases
from generation_cases import MODELS, PROMPTS, weights
from harness import assert_same_weights
from interruptions import TWO_RANKS, contents, file_fault, killed_after, resume
from tasks import Task


def everything_in(folder):
    """Links as links, and each file with the time of its last change."""
    paths = (Path(top, name) for top, folders, files in os.walk(folder) for name in folders + files)
    return {
        path: path.readlink()
        if path.is_symlink()
        else path.is_dir() or (path.read_bytes(), path.stat().st_mtime_ns)
        for path in paths
    }


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    """A user's folder, with a finished run. Its files are the user's, or the output of some other command."""
    job = Task("bert_classifier", tmp_path_factory.mktemp("experiment"))
    job.write_tokenizer()
    job.train("train.steps=1", output="run")
    for name in ("a.txt", "b.txt", "notes/config.yaml", "notes/model/weights.pt", "old/metrics.jsonl"):
        (job.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (job.folder / name).write_text("the user wrote this\n")
    (job.folder / "table.csv").write_text("x,y\n1,0\n2,1\n")
    (job.folder / "page.html").write_text("<!DOCTYPE html><title>Mine</title>")
    np.save(job.folder / "array.npy", np.ones((2, 2), np.float32))
    job.command("prepare", "text", "a.txt", "-o", "amended.h5").succeeded()
    with h5py.File(job.folder / "amended.h5", "r+") as file:
        file["annotations"] = [1, 2]
    return job


def spelling(draw, folder, name, links):
    """Some path that leads to `name`."""
    link = links / f"link-{draw.getrandbits(32)}"
    way = draw.choice(
        ["plain", "dotted", "absolute", "detour", "missing", "link", "linked folder", "hard link"]
    )
    if way == "hard link" and (folder / name).is_file():
        link.hardlink_to(folder / name)
        return link
    if way.startswith("link"):
        link.symlink_to(folder / name if way == "link" else folder)
        return link if way == "link" else link / name
    prefixes = {"dotted": ".//", "absolute": f"{folder}/", "detour": "notes/../", "missing": "nowhere/../"}
    return prefixes.get(way, "") + name


FILES = [
    *(
        "a.txt",
        "b.txt",
        "table.csv",
        "array.npy",
        "page.html",
        "experiment.yaml",
        "train.h5",
        "eval.h5",
        "amended.h5",
    ),
    *(
        "model/model.safetensors",
        "model/config.json",
        "run/config.yaml",
        "run/metrics.jsonl",
        "run/status.json",
    ),
    *("run/model/model.safetensors", "run/checkpoints/step-1/manifest.json", "run/checkpoints/step-1/new.h5"),
]
FOLDERS = ["notes", "old", ".", "model", "run/model", "run/checkpoints", "run/checkpoints/step-1"]
COMMANDS = {
    "prepare text": (FILES, "prepare text a.txt -o {}"),
    "prepare held out": (FILES, "prepare text a.txt -o new.h5 --eval-output {}"),
    "prepare sentences": (FILES, "prepare sentences a.txt --tokenizer bytes -o {}"),
    "prepare csv": (FILES, "prepare csv table.csv -o {}"),
    "prepare npy": (FILES, "prepare npy array.npy -o {}"),
    "report": (FILES, "report run -o {}"),
    "init": (FILES, "init {}"),
    "predict": (FILES, "predict experiment.yaml output=run -o {}"),
    "embed": (FILES, "embed model a.txt -o {}"),
    "export": (FILES + FOLDERS, "export run {}"),
    "train": (FOLDERS, "train experiment.yaml output={}"),
    "launch": (FOLDERS, "launch -n 1 experiment.yaml output={}"),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_no_spelling_of_an_output_changes_what_is_the_user_s(workplace, command, tmp_path):
    targets, line = COMMANDS[command]
    draw = random.Random(command)
    starts_mpi = command in ("predict", "embed", "train")
    for name in draw.sample(targets, 7) if starts_mpi else targets:
        output = spelling(draw, workplace.folder, name, tmp_path)
        before = everything_in(workplace.folder), everything_in(tmp_path)
        run = workplace.command(*(word.format(output) for word in line.split()))
        assert run.code == 2, (output, run.stderr)
        assert (everything_in(workplace.folder), everything_in(tmp_path)) == before, output


def test_a_command_replaces_its_own_kind_of_output_through_a_link_and_no_other_kind(workplace, tmp_path):
    lines = {
        "data.h5": ["prepare", "text", "a.txt"],
        "predictions.h5": ["predict", "experiment.yaml", "output=run"],
        "report.html": ["report", "run"],
    }
    for name, line in lines.items():
        (tmp_path / f"link-{name}").symlink_to(name)
        for _ in range(2):
            workplace.command(*line, "-o", tmp_path / f"link-{name}").succeeded()
        assert (tmp_path / f"link-{name}").is_symlink()
        assert (tmp_path / name).stat().st_size > 0
    workplace.command(*lines["data.h5"], "-o", tmp_path / "predictions.h5").failed("config", "prepare wrote")
    workplace.command(*lines["predictions.h5"], "-o", tmp_path / "data.h5").failed(
        "config", "predict or embed"
    )


def test_predictions_do_not_join_the_files_that_a_pattern_reads(workplace):
    line = ("predict", "experiment.yaml", "output=run", "data.train=shards/*.h5", "-o", "./shards/a.h5")
    workplace.command(*line).failed("config", "shards/*.h5")


def test_init_does_not_replace_a_namesake_of_its_schema(workplace, tmp_path):
    (tmp_path / "lockstep.schema.json").write_text("{}")
    workplace.command("init", tmp_path / "new.yaml").failed("config", "lockstep.schema.json")
    assert contents(tmp_path) == {Path("lockstep.schema.json"): b"{}"}


def test_a_run_may_share_a_folder_with_files_of_other_names(experiment):
    job = experiment("gpt2")
    (job.folder / "model").rename(job.folder / "base")
    job.assert_matches_pytorch(job.train("model.from=base", output="."))


def test_a_finished_run_stays_as_it_is(experiment):
    job = experiment("gpt2")
    run = job.train(output="run")
    (run.output / "model/README.md").write_text("Mine")
    before = everything_in(run.output)
    assert "had finished" in job.train(output="run", layout=TWO_RANKS).stdout
    job.attempt("optimizer.lr=0.5", output="run").failed("config", "has finished", "optimizer.lr")
    job.attempt("seed=3", output="run").failed("config", "seed")
    job.attempt("data.train=missing.h5", output="run").failed("data", "missing.h5")
    assert everything_in(run.output) == before

    shutil.rmtree(run.output / "checkpoints")
    before = everything_in(run.output)
    job.attempt("model.resid_pdrop=0.5", output="run").failed("config", "has finished", "no checkpoint")
    assert everything_in(run.output) == before


def test_one_run_does_not_write_into_another_or_over_files_beside_copied_checkpoints(experiment):
    job = experiment("gpt2")
    run, other = job.train("train.steps=1"), job.train("train.steps=2")
    before = everything_in(run.output)
    job.command("export", other.output, run.output / "model", "--force").failed("config", "another run")
    (job.folder / "linked").mkdir()
    (job.folder / "linked/checkpoints").symlink_to(run.output / "checkpoints")
    job.attempt(output="linked").failed("config", "link to those of")
    assert everything_in(run.output) == before
    job.command("export", run.output, run.output / "model", "--force", "--dtype", "bf16").succeeded()

    shutil.copytree(run.output / "checkpoints", job.folder / "copied/checkpoints")
    shutil.copytree(job.folder / "model", job.folder / "copied/model")
    job.attempt(output="copied").failed("config", "`model`")


def test_a_longer_run_replaces_its_model_and_keeps_what_the_user_put_beside_it(experiment):
    job = experiment("gpt2")
    run = job.train("train.steps=6")
    (run.output / "model/README.md").write_text("Mine")
    job.assert_matches_pytorch(resume(job, run))
    assert (run.output / "model/README.md").read_text() == "Mine"


@pytest.mark.parametrize("has_finished", [True, False])
def test_a_run_does_not_replace_another_model_that_the_user_put_in_it(experiment, has_finished):
    job = experiment("gpt2")
    run = job.train("train.steps=2", output="run") if has_finished else killed_after(job, 2)
    mine = shutil.copytree(job.folder / "model", job.folder / "mine")
    shutil.rmtree(run.output / "model", ignore_errors=True)
    (run.output / "model").symlink_to(mine)
    job.attempt(output="run").failed("config", "run/model is not a model that this run wrote")
    assert contents(mine) == contents(job.folder / "model")

    (run.output / "model").unlink()
    job.command("export", "run", "run/model", "--dtype", "bf16").succeeded()
    job.train(output="run")


def test_a_rerun_with_other_settings_removes_no_checkpoint(experiment):
    job = experiment("llama")
    job.config["checkpoint"] = {"every": 1, "keep": 1}
    run = job.train("checkpoint.keep=100", "train.steps=5", "train.eval_every=0")
    assert resume(job, run, "train.steps=8", "train.eval_every=0").checkpoints() == [1, 2, 3, 4, 5, 8]

    job.use_constant_rate(0.03)
    run = job.train("train.steps=30", "checkpoint.every=5", "train.eval_every=5")
    best = min(run.metrics("eval_loss"), key=lambda line: line["eval_loss"])["step"]
    assert best < 30
    assert resume(job, run, "train.steps=32", "data.eval=train.h5").checkpoints() == [best, 32]


def test_checkpoints_may_be_a_link_to_another_disk(experiment):
    job = experiment("gpt2")
    (job.folder / "run").mkdir()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as disk:
        assert Path(disk).stat().st_dev != job.folder.stat().st_dev
        (job.folder / "run/checkpoints").symlink_to(f"{disk}/saved")
        job.attempt(output="run").failed("config", "link to no folder")
        Path(disk, "saved").mkdir()
        job.train("train.steps=6", "checkpoint.every=1", output="run", layout=TWO_RANKS)
        assert sorted(path.name for path in Path(disk).glob("saved/step-*")) == ["step-4", "step-5", "step-6"]
        shutil.copytree(job.folder / "run", job.folder / "copy", symlinks=True)
        job.attempt(output="copy").failed("config", "link to those of", "run")
        Path(disk, "saved/step-6/manifest.json").write_text("")
        job.assert_matches_pytorch(job.train(output="run"))


def test_checkpoints_come_every_15_minutes_by_default_and_take_no_memory_on_a_cpu(experiment):
    job = experiment("gpt2")
    assert 'interval: "15m"' in (job.train("train.steps=1").output / "config.yaml").read_text()
    plan = job.command("plan", "experiment.yaml", "output=run", "--ranks", "1", "--json").succeeded()
    assert json.loads(plan.stdout)["snapshot_bytes"] == 0


def test_no_more_than_an_interval_passes_without_a_checkpoint(experiment):
    """Each step takes at least 0.05 s, once the batches that were read ahead are used up."""
    job = experiment("gpt2")
    job.config["train"]["eval_every"] = 0
    job.config["train"]["steps"] = 20
    slow = file_fault("^read .*/train.h5", delay_ms=9)  # a rank reads two datasets of three rows or four
    run = job.train("checkpoint.interval=0.2s", "checkpoint.keep=100", layout=TWO_RANKS, env=slow)
    assert run.checkpoints()[0] < 10
    assert max(np.diff(run.checkpoints())) <= 4 + 1  # the host sees a step end after it has begun the next
    assert_same_weights(run.weights(), job.train("checkpoint.interval=none", layout=TWO_RANKS).weights())


def test_checkpoints_by_the_clock_do_not_push_out_those_by_steps(experiment):
    job = experiment("gpt2")
    del job.config["data"]["eval"], job.config["train"]["eval_every"]
    job.config["checkpoint"] = {"interval": "0.000001s", "every": 4, "keep": 2}
    kill = file_fault("^rename .*/checkpoints/step-12$", signal=signal.SIGKILL.value)
    run = job.attempt(output="run", env=kill)
    assert run.checkpoints() == [4, 8, 11]
    assert resume(job, run).checkpoints() == [8, 12]


def test_generate_takes_the_newest_weights_of_a_run_that_has_gone_on(experiment):
    job = experiment("llama")
    job.write_model(MODELS["llama"], weights(MODELS["llama"]))
    job.use_constant_rate(0.03)
    job.config["finetune"] = {"lora": {"rank": 4}}

    def tokens(model):
        options = (
            "--tokenizer",
            "bytes",
            "--device",
            "cpu",
            "--max-tokens",
            "8",
            "--json",
            "--prompt",
            PROMPTS[4],
        )
        return json.loads(job.command("generate", model, *options).succeeded().stdout)["tokens"]

    job.train("train.steps=1", output="run")
    killed_after(job, cases.TRAIN["steps"] - 1)
    job.command("export", "run", "newest").succeeded()
    assert tokens("run") == tokens("newest") != tokens("run/model")
