"""`lockstep report`."""

import json
import os
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

OLD_RUN = Path(__file__).parents[1] / "fixtures/version-1/reported"


class Page(HTMLParser):
    """Its text, and the elements and attributes under each figure's caption, or under "" before any."""

    def __init__(self, file):
        super().__init__()
        self.text, self.figures, self.open_tag = [], {"": []}, ""
        self.feed(file.read_text())

    def handle_starttag(self, tag, attributes):
        self.open_tag = tag
        list(self.figures.values())[-1].append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text.append(data.strip())
        if self.open_tag == "figcaption":
            self.figures[data] = []

    def lines(self, figure, tag="polyline"):
        lists = (found["points"] for name, found in self.figures[figure] if name == tag)
        return [np.array([point.split(",") for point in text.split()], float) for text in lists]

    def marks(self, figure, kind):
        return [found for _, found in self.figures[figure] if found.get("class") == kind]


@pytest.fixture
def job(experiment):
    return experiment("gpt2")


def report(job, *runs):
    job.command("report", *runs, "-o", "page.html").succeeded()
    return Page(job.folder / "page.html")


def write_metrics(folder, lines):
    folder.mkdir()
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def test_runs_are_compared_and_a_restart_is_marked(job):
    job.train("train.steps=4", output="a")
    runs = job.train(output="a"), job.train("optimizer.lr=1e-3", output="b")
    page = report(job, "a", "b")
    assert {"Loss", "Gradient norm", "Learning rate", "Tokens a second"} < page.figures.keys()

    # Both lines are the losses on one scale, whose values grow upwards.
    drawn, losses = np.concatenate(page.lines("Loss")), runs[0]["loss"] + runs[1]["loss"]
    slope, offset = np.polyfit(losses, drawn[:, 1], 1)
    assert slope < 0
    assert_allclose(drawn[:, 1], slope * np.array(losses) + offset, atol=0.1)
    (restart,) = page.marks("Loss", "restart")
    assert restart["d"].startswith(f"M{drawn[4, 0]:.1f} ")
    assert {"optimizer.lr", "0.005", "0.001", "finished at step 12"} < set(page.text)
    assert "optimizer.eps" not in page.text


def test_names_stay_text_and_the_page_needs_nothing_else(job):
    name, data = "<script>", "\"><img src=x onerror='alert(1)'>&amp;.h5"
    job.write_data(data, job.files["train.h5"])
    job.train("train.steps=2", output=name)
    job.config["data"]["train"] = data
    job.attempt("optimizer.lr=1e30", "faults.on_nonfinite=stop", output="failed").failed("numerical")
    page = report(job, name, "failed")
    assert name in page.text
    assert any("onerror='alert(1)'>&amp;.h5" in text for text in page.text)
    assert any(text.startswith("error[numerical]") for text in page.text)
    elements = [element for found in page.figures.values() for element in found]
    assert not {tag for tag, _ in elements} & {"script", "img", "link", "a", "iframe"}
    assert not {key for _, found in elements for key in found} & {"src", "href", "onerror"}


def test_a_long_run_gives_a_small_page_that_keeps_a_spike(job):
    losses = [1.0] * 100_000
    losses[54_321], losses[70_000] = 9.0, None
    write_metrics(job.folder / "long", ({"step": i, "loss": loss} for i, loss in enumerate(losses, 1)))
    page = report(job, "long")
    assert (job.folder / "page.html").stat().st_size < 30_000
    (band,) = page.lines("Loss", "polygon")
    assert np.ptp(band[:, 1]) > 200
    assert len(page.marks("Loss", "broken")) == 1


@pytest.mark.parametrize(
    "losses",
    [[], [2.5], [None, None], [0, 0], [-3, 1e38], [1e-300, 1e300], [5, 5.0000001], [1e-9, 1]],
    ids=str,
)
def test_odd_curves_stay_inside_their_chart(job, losses):
    write_metrics(job.folder / "odd", ({"step": i, "loss": loss} for i, loss in enumerate(losses, 1)))
    with (job.folder / "odd/metrics.jsonl").open("a") as file:
        file.write('{"step": 9, "lo')
    page = report(job, "odd")
    assert f"unknown at step {len(losses)}" in page.text
    for line in page.lines("Loss") if losses else []:
        assert ((line >= 0) & (line <= 560)).all()


def test_a_version_1_run_folder_is_reported(job):
    page = report(job, OLD_RUN)
    assert "failed at step 3" in page.text
    assert any(text.startswith("error[numerical]") for text in page.text)
    assert len(page.marks("Loss", "restart")) == 1


def test_what_is_no_run_is_refused(job):
    job.command("report", "model").failed("data", "model is not a run")
    job.command("report", *["model"] * 13).failed("config", "at most 12")


def test_the_page_replaces_no_record_and_gets_its_folder(job):
    write_metrics(job.folder / "run", [{"step": 1, "loss": 2}])
    job.command("report", "run", "-o", "run/metrics.jsonl").failed("config", "would replace")
    job.command("report", "run", "-o", "run").failed("config", "a folder")
    os.mkfifo(job.folder / "pipe")
    job.command("report", "run", "-o", "pipe").failed("config", "regular file")
    job.command("report", "run", "-o", "new/page.html").succeeded()
    assert "unknown at step 1" in Page(job.folder / "new/page.html").text


def test_a_run_that_failed_before_its_first_step_shows_why(job):
    shutil.copytree(OLD_RUN, job.folder / "run", ignore=shutil.ignore_patterns("metrics.jsonl"))
    assert any(text.startswith("error[numerical]") for text in report(job, "run").text)


def test_damaged_records_are_named_and_the_rest_is_shown(job):
    write_metrics(job.folder / "run", [{"step": 1, "loss": 2}, "noise", {"step": 3, "loss": 1}])
    (job.folder / "run/config.yaml").write_text("model: [")
    metrics, config = job.command("report", "run").succeeded().logged("warning")
    assert "metrics.jsonl" in metrics
    assert "config.yaml" in config
    assert len(Page(job.folder / "report.html").lines("Loss")[0]) == 2
