"""A job that would not continue the same experiment, or whose ranks disagree, is refused at the start."""

import errno
import json
import shutil
import signal

import h5py
import numpy as np
import pytest

from interruptions import (
    ENDLESS,
    QUICK_END,
    TWO_RANKS,
    BackgroundJob,
    contents,
    file_fault,
    killed_after,
    resume,
)


def results(run):
    """All that a refused job must leave alone."""
    return {
        path: data
        for path, data in contents(run.output).items()
        if path.name not in ("status.json", ".owner")
    }


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("model.n_layer=1", ["model.n_layer", "2", "1"]),
        ("model.resid_pdrop=0.25", ["model.resid_pdrop", "0.25"]),
        ("model.activation_function=relu", ["model.activation_function", "gelu_new", "relu"]),
        ("seed=31", ["seed", "31"]),
        ("precision=bf16", ["precision", "fp32", "bf16"]),
        ("train.batch_size=9", ["train.batch_size", "7", "9"]),
        ("data.shuffle=true", ["data.shuffle"]),
        ("optimizer.betas=[0.9, 0.98]", ["optimizer.betas", "0.95", "0.98"]),
        ("optimizer.clip_norm=null", ["optimizer.clip_norm"]),
        ("train.steps=3", ["3", "4"]),
    ],
)
def test_a_changed_experiment_is_refused_with_the_difference(experiment, override, words):
    job = experiment("gpt2")
    run = killed_after(job, 4)
    before = results(run)
    job.attempt(override, output="run").failed("config", *words)
    assert results(run) == before


def test_a_changed_sequence_length_is_refused(experiment):
    job = experiment("stream")
    job.train("train.steps=2", output="run")
    job.attempt("data.seq_len=11", output="run").failed("config", "data.seq_len", "19", "11")


def test_a_model_folder_whose_config_changed_is_refused(experiment):
    job = experiment("llama")
    job.train("train.steps=2", output="run")
    job.write_model(job.model | {"rope_theta": 500.0})
    job.attempt(output="run").failed("config", "rope_theta", "100", "500")


def test_other_initial_weights_are_refused_but_none_are_needed(experiment):
    job = experiment("gpt2")
    run = killed_after(job, 4)
    job.write_model(weights={name: values * 1.01 for name, values in job.weights.items()})
    job.attempt(output="run").failed("data", "model.from", "weights")
    job.config["model"] = job.model
    job.assert_matches_pytorch(resume(job, run))


def test_the_initial_weights_may_move_and_have_another_spelling(experiment):
    job = experiment("gpt2")
    run = resume(job, killed_after(job, 2), "train.steps=6", "model.from=./model/")
    assert json.loads(job.attempt(verb="eval", output=run.output.name).succeeded().stdout)["eval_loss"] > 0
    (job.folder / "model").rename(job.folder / "other")
    job.assert_matches_pytorch(resume(job, run, "model.from=other"))


@pytest.mark.parametrize("kind", ["small", "large", "large and prepared", "prepared and edited"])
def test_a_finished_run_notices_one_corrected_label(experiment, kind):
    """It is between the samples that are probed. Large data is not read whole."""
    job = experiment("gpt2")
    rows = 2000 if kind == "small" else 300_000
    inputs, labels = np.zeros((rows, 2), np.float32), np.arange(rows, dtype=np.uint8) % 2
    job.config = {
        "device": "cpu",
        "model": {"model_type": "mlp", "num_labels": 2, "hidden_sizes": [4]},
        "data": {"train": "table.h5"},
        "train": {"steps": 1, "batch_size": 4},
    }

    def attempt():
        if kind.endswith("edited") and labels[1] == 0:
            with h5py.File(job.folder / "table.h5", "r+") as file:
                file["labels"][1] = 0
        elif "prepared" in kind:
            np.save(job.folder / "inputs.npy", inputs)
            np.save(job.folder / "labels.npy", labels)
            job.command("prepare", "npy", "inputs.npy", "labels.npy", "-o", "table.h5").succeeded()
        else:
            job.write_data("table.h5", {"inputs": inputs, "labels": labels})
        return job.attempt(output="run")

    attempt().succeeded()
    attempt().succeeded()
    labels[1] = 0
    attempt().failed("data", "has changed", "samples" if kind == "small" else "/labels")


@pytest.mark.parametrize("kind", ["cosine", "linear", "wsd", "one_cycle"])
def test_a_run_is_not_extended_at_a_rate_of_zero(experiment, kind):
    job = experiment("gpt2")
    job.config["schedule"] = {"type": kind}
    run = job.train("train.steps=5", output="run")
    before = contents(run.output)
    job.attempt("train.steps=9", output="run").failed("config", "train.steps", "schedule.decay_steps=9")
    job.command("train", "run/config.yaml", "train.steps=9").failed("config", "schedule.decay_steps=9")
    assert contents(run.output) == before
    assert min(job.train("train.steps=9", "schedule.decay_steps=9", output="run")["lr"][5:8]) > 0


def one_token_changed(tokens, mask):
    tokens[17, 3] = (tokens[17, 3] + 1) % 67
    return tokens, mask


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda tokens, mask: (tokens[:-1], mask[:-1]), ["30", "29"]),
        (lambda tokens, mask: (tokens[::-1], mask[::-1]), []),
        (lambda tokens, mask: (tokens, 1 - mask), []),
        (one_token_changed, ["sample 17"]),
    ],
    ids=["a row less", "reordered", "another mask", "one token"],
)
def test_changed_data_is_refused(experiment, change, words):
    job = experiment("gpt2")
    run = killed_after(job, 4)
    before = results(run)
    job.write_samples(*change(*job.files["train.h5"].values()))
    job.attempt(output="run").failed("data", "data.train", *words)
    assert results(run) == before


def test_what_does_not_change_the_experiment_may_change(experiment):
    job = experiment("gpt2")
    run = killed_after(job, 4)
    wider = {name: array.astype(np.int32) for name, array in job.files["train.h5"].items()}
    job.write_data("moved.h5", wider, compression="gzip")
    (job.folder / "train.h5").unlink()
    overrides = ["data.train=moved.h5", "model.transformers_version=9.9", "optimizer.lr=0.005"]
    overrides += ["train.micro_batch_size=2", "train.time_limit=1h", "checkpoint.keep=1"]
    job.assert_matches_pytorch(resume(job, run, *overrides, "faults.on_nonfinite=stop"))


def without_flock():
    return file_fault("^flock ", errno=errno.ENOLCK)


@pytest.mark.parametrize("has_flock", [True, False])
def test_a_second_job_cannot_take_a_live_jobs_folder(experiment, has_flock):
    job = experiment("gpt2")
    job.config["train"]["eval_every"] = 0
    slow, env = "train.batch_size=256", QUICK_END if has_flock else without_flock()
    with BackgroundJob(job, ENDLESS, slow, output="run", env=env) as first:
        first.await_step(1)
        second = job.attempt(ENDLESS, slow, output="./run/", layout=TWO_RANKS, env=env)
        assert second.failed("io", "another job", "run").status()["state"] == "running"
        (first.output / "STOP").touch()
        run = first.end().stopped("stop_file")
    assert run.checkpoints() == [len(run["loss"])]
    assert len((run.output / ".owner").read_text().splitlines()) == 1  # so the next job need not wait


def test_without_flock_a_job_that_stands_still_loses_its_folder_and_ends(experiment):
    job = experiment("gpt2")
    job.config["train"]["eval_every"] = 0
    with BackgroundJob(job, ENDLESS, output="run", env=without_flock()) as first:
        first.await_step(1)
        first.signal_rank(0, signal.SIGSTOP)
        second = job.train("train.steps=2", output="run", env=without_flock())
        saved = contents(second.output / "checkpoints")
        first.signal_rank(0, signal.SIGCONT)
        first.end().failed("io", "taken over")
    assert contents(second.output / "checkpoints") == saved
    assert second.status()["state"] == "finished"


def two_unlike_ranks(job, *overrides, folder=None):
    """Rank 1 gets the overrides, and works in the folder."""
    line, output, _ = job.invocation(output="run")
    second = ["-n", "1", "--wdir", folder or job.folder, *line, *overrides]
    return job.execute(["mpirun", "--oversubscribe", "-n", "1", *line, ":", *second], output, QUICK_END)


@pytest.mark.parametrize("override", ["optimizer.lr=0.004", "train.steps=13", "checkpoint.every=2"])
def test_ranks_with_differing_configs_are_refused(experiment, override):
    run = two_unlike_ranks(experiment("gpt2"), override)
    run.failed("config", "rank 1", override.partition("=")[0])
    assert not (run.output / "metrics.jsonl").exists()


@pytest.fixture
def job_and_twin(experiment, tmp_path):
    """The twin stands for another host's own disk, with copies of the inputs."""
    job = experiment("gpt2")
    job.invocation()
    return job, shutil.copytree(job.folder, tmp_path / "twin")


@pytest.mark.parametrize("has_namesake", [False, True])
def test_a_run_folder_that_a_rank_cannot_see_is_refused(job_and_twin, has_namesake):
    job, twin = job_and_twin
    if has_namesake:
        shutil.copytree(job.train("train.steps=2", output="run").output, twin / "run")
    two_unlike_ranks(job, folder=twin).failed("io", "rank 1", "run")


def test_ranks_may_have_copies_of_the_data_but_not_other_data(job_and_twin):
    job, twin = job_and_twin
    (job.folder / "run").mkdir()
    (twin / "run").symlink_to(job.folder / "run")
    tokens, mask = job.files["train.h5"].values()

    job.write_samples(tokens[::-1], mask)
    two_unlike_ranks(job, folder=twin).failed("config", "rank 1", "data")
    job.write_samples(tokens, mask)
    job.assert_matches_pytorch(two_unlike_ranks(job, folder=twin).succeeded())
