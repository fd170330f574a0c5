"""A trained model keeps what it knows of its data: tokenizer, columns, classes, normalisation and shape."""

import json
import shutil

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose

from harness import FP32_TOLERANCE
from preparing import read

ROWS = np.random.default_rng(1).normal([50, -3, 0], [20, 0.1, 1], (30, 3))


def prepare(job, name, rows, classes, columns="abcd"):
    lines = [",".join([*map(str, row), classes[i % len(classes)]]) for i, row in enumerate(rows)]
    header = ",".join([*columns[: rows.shape[1]], "kind"])
    (job.folder / f"{name}.csv").write_text("\n".join([header, *lines]))
    job.command("prepare", "csv", f"{name}.csv", "--label", "kind", "-o", f"{name}.h5").succeeded()


@pytest.fixture
def job(experiment):
    job = experiment("gpt2")
    prepare(job, "table", ROWS, "xyz")
    job.config = {
        "device": "cpu",
        "model": {"model_type": "mlp"},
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


@pytest.mark.parametrize("key", ["mean", "scale"])
def test_another_normalisation_is_refused(job, key):
    run = predict(job, "data.standardize=false", f"data.{key}=2")
    run.failed("config", f"data.{key} is 2", "was trained with another")


def test_columns_and_classes_in_another_order_are_matched_by_name_in_every_command(job):
    weights = job.run.weights()
    logits = (ROWS - ROWS.mean(0)) / ROWS.std(0) @ weights["layers.0.weight"].T + weights["layers.0.bias"]
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(ROWS)), 1 + np.arange(len(ROWS)) % 2]
    expected = pytest.approx(losses.mean(), abs=FP32_TOLERANCE)
    prepare(job, "other", ROWS[:, [2, 0, 1]], "yz", columns="cAb")
    other = ("data.eval=other.h5", "data.standardize=false")

    assert job.evaluate(*other, "data.train=null", output="run")["eval_loss"] == expected
    shutil.rmtree(job.run.output / "checkpoints")
    predict(job, *other).succeeded()
    assert_allclose(read(job.folder / "out.h5", "predictions"), logits, rtol=0, atol=FP32_TOLERANCE)

    job.config["model"] = {"from": "run/model"}
    tuned = job.train(*other, "data.train=other.h5", "train={steps: 1, batch_size: 30}")
    assert tuned["loss"][0] == expected
    config = json.loads((tuned.output / "model/config.json").read_text())
    assert (config["input_columns"], config["label2id"]) == ([*"abc"], {"x": 0, "y": 1, "z": 2})


def test_other_columns_and_classes_are_refused(job):
    prepare(job, "wide", np.ones((4, 4)), "xyz")
    predict(job, "data.eval=wide.h5").failed("data", 'wide.h5 has the column "d", unlike run/checkpoints')
    prepare(job, "other", ROWS, "wxy")
    words = ('other.h5 has the class "w"', '"x", "y", "z"')
    job.attempt("data.eval=other.h5", verb="eval", output="run").failed("data", *words)
    job.attempt("data.train=[table.h5, other.h5]", "--ranks=1", verb="plan").failed("data", *words)


def test_a_table_of_another_width_is_refused(job):
    job.train("data.standardize=false", output="plain")
    job.write_data("wide.h5", {"inputs": np.ones((4, 4))})
    predict(job, "data.eval=wide.h5", output="plain").failed("data", "[4]", "model.input_shape is [3]")


def test_images_of_another_type_or_order_of_axes_are_refused(experiment):
    job, images = experiment("gpt2"), np.arange(120, dtype=np.uint8).reshape(2, 4, 5, 3)
    for name, inputs in {
        "bytes": images,
        "floats": images * 1.0,
        "turned": images.transpose(0, 3, 1, 2),
    }.items():
        job.write_data(f"{name}.h5", {"inputs": inputs, "labels": [0, 1]})
    job.config |= {"model": {"model_type": "mlp"}, "data": {"train": "bytes.h5"}}
    weights = job.train("train.steps=1", output="run").weights()
    job.attempt("data.eval=floats.h5", "--ranks=1", verb="plan").failed(
        "data", "uint8", "floats.h5", "bytes.h5"
    )
    predict(job, "data.eval=floats.h5").failed("data", "uint8", "data.scale")
    predict(job, "data.eval=turned.h5").failed("data", "[3, 4, 5]", "[4, 5, 3]")
    predict(job, "data.eval=floats.h5", f"data.scale={1 / 255}").succeeded()
    expected = images.reshape(2, -1) / 255 @ weights["layers.0.weight"].T + weights["layers.0.bias"]
    assert_allclose(read(job.folder / "out.h5", "predictions"), expected, rtol=0, atol=FP32_TOLERANCE)


def test_packed_numbers_are_unpacked_unless_that_may_have_been_done_by_hand(job):
    counts = np.round((ROWS - 7) / 0.01).astype(np.int16)
    job.write_data("packed.h5", {"inputs": counts, "labels": np.arange(len(ROWS)) % 3})
    with h5py.File(job.folder / "packed.h5", "r+") as file:
        file["inputs"].attrs.update(scale_factor=0.01, add_offset=7.0, _FillValue=np.int16(-32767))
    predict(job, "data.eval=packed.h5").succeeded()
    weights, inputs = job.run.weights(), (counts * 0.01 + 7 - ROWS.mean(0)) / ROWS.std(0)
    expected = inputs @ weights["layers.0.weight"].T + weights["layers.0.bias"]
    assert_allclose(read(job.folder / "out.h5", "predictions"), expected, rtol=0, atol=FP32_TOLERANCE)
    job.attempt("data.train=packed.h5", "data.scale=0.01", "--ranks=1", verb="plan").failed(
        "config", "data.unpack"
    )

    # An export that does not say may have been trained on the stored numbers.
    file = job.run.output / "model/config.json"
    config = json.loads(file.read_text())
    del config["input_normalization"]["unpack"]
    file.write_text(json.dumps(config))
    job.attempt("data.train=packed.h5", "model.from=run/model", "--ranks=1", verb="plan").failed(
        "config", "data.unpack"
    )


def test_a_model_trained_from_scratch_refuses_another_tokenizers_data(experiment):
    job = experiment("gpt2")
    (job.folder / "a.txt").write_text("to be or not to be, " * 9)
    for name in ("own.h5", "other.h5"):
        job.command("prepare", "text", "a.txt", "-o", name).succeeded()
    with h5py.File(job.folder / "other.h5", "r+") as file:
        file["tokens"].attrs["tokenizer"] = "0123456789abcdef"
    job.config |= {"model": job.model | {"vocab_size": 256}, "data": {"train": "own.h5", "seq_len": 8}}
    run = job.train("train.steps=1", output="run")
    words = ("another tokenizer", "other.h5 records 0123456789abcdef")
    job.attempt("data.eval=other.h5", verb="eval", output="run").failed("data", *words, "--tokenizer bytes")
    shutil.rmtree(run.output / "checkpoints")
    predict(job, "data.eval=other.h5").failed("data", *words, "--tokenizer run/model")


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


def test_labels_that_look_like_numbers_are_not_taken_for_other_classes(job):
    def prepare_counts(name, labels, *options):
        (job.folder / f"{name}.csv").write_text(
            "a,kind\n" + "".join(f"{i},{n}\n" for i, n in enumerate(labels))
        )
        job.command(
            "prepare", "csv", f"{name}.csv", "--label", "kind", "-o", f"{name}.h5", *options
        ).succeeded()

    prepare_counts("table", ["1", "2", "10+"], "--classes", "1,2,10+")
    job.train(output="counts")
    prepare_counts("few", ["1", "2"])
    job.attempt("data.eval=few.h5", verb="eval", output="counts").failed("data", "few.h5", "--classes")
    prepare_counts("few", ["1", "2"], "--classes", "1,2")
    job.evaluate("data.eval=few.h5", output="counts")
