"""A trained model keeps what it knows of its data: the normalisation, the shape and the classes' names."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from harness import FP32_TOLERANCE
from preparing import read

ROWS = np.random.default_rng(1).normal([50, -3, 0], [20, 0.1, 1], (30, 3))


def prepare(job, name, rows, classes):
    lines = [",".join([*map(str, row), classes[i % len(classes)]]) for i, row in enumerate(rows)]
    header = ",".join([*"abcd"[: rows.shape[1]], "kind"])
    (job.folder / f"{name}.csv").write_text("\n".join([header, *lines]))
    job.command("prepare", "csv", f"{name}.csv", "--label", "kind", "-o", f"{name}.h5").succeeded()


@pytest.fixture
def job(experiment):
    job = experiment("gpt2")
    prepare(job, "table", ROWS, "xyz")
    job.config = {
        "device": "cpu",
        "model": {"model_type": "mlp", "num_labels": 3},
        "data": {"train": "table.h5", "eval": "table.h5", "standardize": True},
        "train": {"steps": 3, "batch_size": 10},
    }
    job.run = job.train(output="run")
    return job


def predict(job, *overrides, output="run", file="out.h5"):
    return job.attempt(*overrides, "-o", file, verb="predict", output=output)


@pytest.mark.parametrize(
    ("overrides", "output"),
    [
        (["data.train=other.h5"], "run"),
        (["data.standardize=false"], "run"),
        (["data.train=null", "model.from=run/model"], "elsewhere"),
    ],
)
def test_predictions_are_normalised_as_the_training_data_was(job, overrides, output):
    prepare(job, "other", ROWS[:6] * 3, "xyz")
    predict(job, "data.eval=other.h5", *overrides, output=output).succeeded()
    weights = job.run.weights()
    inputs = (ROWS[:6] * 3 - ROWS.mean(0)) / ROWS.std(0)
    expected = inputs @ weights["layers.0.weight"].T + weights["layers.0.bias"]
    assert_allclose(read(job.folder / "out.h5", "predictions"), expected, rtol=0, atol=FP32_TOLERANCE)


def test_another_normalisation_gets_a_warning(job):
    run = predict(job, "data.standardize=false", "data.mean=1").succeeded()
    assert "not what the model was trained with" in run.logged("warning")[0]


def test_classes_that_are_numbered_otherwise_are_refused(job):
    prepare(job, "other", ROWS[:6], "yz")
    words = ("class 0 is 'y' in other.h5, but 'x'", "--classes")
    job.attempt("data.eval=other.h5").failed("data", *words)
    job.attempt("data.eval=other.h5", verb="eval", output="run").failed("data", *words)


def test_a_table_of_another_width_is_refused(job):
    job.train("data.standardize=false", output="plain")
    prepare(job, "wide", np.ones((4, 4)), "xyz")
    predict(job, "data.eval=wide.h5", output="plain").failed("data", "[4]", "model.input_shape is [3]")


def test_a_head_that_was_never_trained_does_not_predict(job):
    run = predict(job, "model={from: run/model, num_labels: 4}", output="mistyped")
    run.failed("data", "layers.0.weight", "random")
    assert not (job.folder / "out.h5").exists()


@pytest.mark.parametrize("overrides", [["data.eval=ta*.h5"], ["data.train=ta*.h5", "data.eval=other.h5"]])
def test_predictions_do_not_replace_a_file_that_a_glob_names(job, overrides):
    prepare(job, "other", ROWS[:6], "xyz")
    predict(job, *overrides, file="table.h5").failed("config", "would replace", "table.h5")


def test_a_classifiers_export_starts_a_regressor_with_one_output(job):
    job.config["model"] = {"from": "run/model", "task": "regression"}
    run = job.train()
    assert run.weights()["layers.0.weight"].shape == (1, 3)
    assert json.loads((run.output / "model/config.json").read_text())["problem_type"] == "regression"


def test_a_plateau_does_not_compare_losses_on_different_data(job):
    """At this rate nothing improves, so each evaluation cuts it, but for the first on each data set."""
    prepare(job, "harder", ROWS * 100, "xyz")
    plateau = (
        "schedule={type: plateau, patience: 0, factor: 0.5}",
        "train.eval_every=1",
        "optimizer.lr=1e-9",
    )
    job.train(*plateau, output="plateau")
    run = job.train(*plateau, "train.steps=6", "data.eval=harder.h5", output="plateau")
    assert_allclose(run["lr"], 1e-9 * 0.5 ** np.array([0, 0, 1, 2, 2, 3]), rtol=1e-6)


@pytest.mark.parametrize("override", ["data.eval=other.h5", "data.train=[table.h5, other.h5]"])
def test_tables_with_their_columns_in_another_order_are_refused(job, override):
    def prepare_other(header):
        rows = (job.folder / "table.csv").read_text().splitlines()[1:]
        (job.folder / "other.csv").write_text("\n".join([header, *rows]))
        job.command("prepare", "csv", "other.csv", "--label", "kind", "-o", "other.h5").succeeded()

    prepare_other("a,c,b,kind")
    job.attempt(override).failed("data", 'other.h5 has the column "c" where table.h5 has "b"')
    prepare_other("A,B,C,kind")
    job.train(override)
