"""A job that would not continue the same experiment, or whose ranks disagree, is refused at the start."""

import shutil

import numpy as np
import pytest

from interruptions import (
    ENDLESS,
    QUICK_END,
    TWO_RANKS,
    BackgroundJob,
    contents,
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
    (job.folder / "model").rename(job.folder / "other")
    job.attempt("model.from=other", output="run").failed("config", "model.from", "other")
    job.config["model"] = job.model
    job.assert_matches_pytorch(resume(job, run))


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


def test_a_second_job_cannot_take_a_live_jobs_folder(experiment):
    job = experiment("gpt2")
    job.config["train"]["eval_every"] = 0
    slow = "train.batch_size=256"
    with BackgroundJob(job, ENDLESS, slow, output="run") as first:
        first.await_step(1)
        second = job.attempt(ENDLESS, slow, output="./run/", layout=TWO_RANKS, env=QUICK_END)
        assert second.failed("io", "run").status()["state"] == "running"
        (first.output / "STOP").touch()
        run = first.end().stopped("stop_file")
    assert run.checkpoints() == [len(run["loss"])]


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
