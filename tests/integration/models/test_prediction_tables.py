"""`lockstep predict` on a run's folder, and its CSV files."""

import csv
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from harness import FP32_TOLERANCE, Layout
from tasks import Task


def predicted(job, *arguments, **options):
    """The header and the rows."""
    job.command("predict", *arguments, "-o", "out/table.csv", **options).succeeded()
    with (job.folder / "out/table.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert [row[0] for row in rows] == [str(sample) for sample in range(len(rows))]
    return header, np.array(rows, object)


def test_a_moved_run_predicts_pytorch_s_classes_on_another_layout(tmp_path):
    job = Task("bert_classifier", tmp_path)
    job.train(output="run", layout=Layout(tensor=2))
    (tmp_path / "run").rename(tmp_path / "moved: #1")
    header, rows = predicted(job, "moved: #1")

    shares = np.exp(job.expected["predictions"])
    shares /= shares.sum(1, keepdims=True)
    assert header[:3] == ["sample", "predicted_class", "probability"]
    assert [f"probability_{name}" for name in rows[:, 1]] == [header[3 + i] for i in shares.argmax(1)]
    assert_allclose(rows[:, 2:].astype(float), np.c_[shares.max(1), shares], atol=FP32_TOLERANCE)


def test_values_from_several_ranks_are_in_order(tmp_path):
    job = Task("mlp_regressor", tmp_path)
    job.train(output="run")
    header, rows = predicted(job, "run", "train.micro_batch_size=2", ranks=2)

    expected = np.array(job.expected["predictions"])
    assert header == ["sample", "predicted_value"]
    assert_allclose(rows[:, 1:].astype(float), expected, atol=10 * FP32_TOLERANCE)


def test_labels_are_those_with_a_positive_logit(tmp_path):
    job = Task("mlp_multi_label", tmp_path)
    job.train("train.steps=1", output="run")
    logits = job.predict(output="run")["predictions"]
    header, rows = predicted(job, "run")

    assert header[1:3] == ["predicted_labels", "probability_0"]
    assert list(rows[:, 1]) == ["|".join(map(str, np.flatnonzero(row > 0))) for row in logits]
    assert_allclose(rows[:, 2:].astype(float), 1 / (1 + np.exp(-logits)), atol=1e-6)


def test_the_names_of_classes_stay_text(experiment):
    job = experiment("llama")
    cells = {
        "=1+1": "'=1+1",
        "@x": "'@x",
        "-a": "'-a",
        "+b": "'+b",
        'a "b",\nc': 'a "b",\nc',
        "größe": "größe",
    }
    with (job.folder / "table.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*"abcdef", "label"])
        writer.writerows([*row, name] for row, name in zip(np.eye(6), cells, strict=True))
    job.command("prepare", "csv", "table.csv", "--label", "label", "-o", "table.h5").succeeded()
    job.config = {"device": "cpu", "model": {"model_type": "mlp", "hidden_sizes": [16]}}
    job.config |= {"data": {"train": "table.h5"}, "train": {"steps": 40, "batch_size": 6}}
    job.train("optimizer.lr=0.05", output="run")

    for _ in range(2):  # it replaces its own table
        header, rows = predicted(job, "run", "data.eval=table.h5")
    assert list(rows[:, 1]) == list(cells.values())
    assert set(header[3:]) == {f"probability_{name}" for name in cells}
    assert (job.folder / "out/table.csv").read_bytes().startswith("\ufeff".encode())


@pytest.mark.parametrize("text", ["text,label\n", "sample,predicted_class,probability,my_notes\n"])
def test_a_user_s_table_is_never_replaced(experiment, text):
    job = experiment("llama")
    (job.folder / "mine.csv").write_text(text)
    job.attempt("-o", "mine.csv", verb="predict").failed("config", "mine.csv", "not a table that lockstep")
    assert (job.folder / "mine.csv").read_text() == text


def test_a_bad_request_leaves_no_table(experiment):
    job = experiment("llama")
    job.attempt("-o", "out.csv", verb="predict").failed("config", "language model", ".h5")
    job.command("predict", "model", "-o", "out.csv").failed("config", "not that of a run", "model.from")
    assert not list(job.folder.glob("*out.csv*"))


def test_eval_takes_a_run_too(experiment):
    job = experiment("llama_lora")
    run = job.train("train.steps=1", output="run")
    printed = json.loads(job.command("eval", "run").succeeded().stdout)
    assert_allclose(printed["eval_loss"], run["eval_loss"][-1], atol=FP32_TOLERANCE)
