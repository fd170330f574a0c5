"""`lockstep track`, with a local store of MLflow's and W&B offline. scripts/check-trackers adds servers.

A client takes seconds to import, so the rules of following are tested in this process, on a list.
"""

import json
import math
import signal
import sys
from types import SimpleNamespace

import pytest

from harness import ROOT
from interruptions import killed_after, resume, wait_for
from tracking import (
    assert_ends,
    assert_holds_the_curves,
    curves_of,
    mlflow_curves,
    mlflow_runs,
    track,
    tracking,
    wandb_offline,
)

sys.path.append(str(ROOT / "tools/track"))
from follow import Follower, follow  # noqa: E402
from run_files import MetricsReader  # noqa: E402
from sent_record import SentRecord  # noqa: E402
from to_mlflow import allowed_name  # noqa: E402
from tracker import Failure, Unreachable  # noqa: E402


def test_both_trackers_hold_the_curves_of_a_run_that_was_killed_and_resumed(experiment):
    job = experiment("gpt2")
    killed = killed_after(job, 5)  # step 6 is logged, and will be done again
    run, store = killed.output, (job.folder / "store").as_uri()
    with tracking(run, "mlflow", MLFLOW_TRACKING_URI=store) as mlflow:
        with tracking(run, "wandb") as wandb:
            wait_for(lambda: wandb.poll() or list(run.glob("tracking/wandb/offline-run-*/*.wandb")))
            wandb.send_signal(signal.SIGTERM)
            assert_ends(wandb, 75)
        wait_for(lambda: mlflow.poll() or list(job.folder.glob("store/*/*/params/train.steps")))
        resume(job, killed, "train.steps=14")
        track(run, "wandb")
        assert_ends(mlflow)

    (tracked,) = mlflow_runs(store)
    assert_holds_the_curves(mlflow_curves(store, tracked), run)
    assert (tracked.info.run_name, tracked.info.status) == ("run", "FINISHED")
    assert tracked.data.params["optimizer.betas"] == "[0.9, 0.95]"
    assert (tracked.data.params["train.steps"], tracked.data.tags["latest.train.steps"]) == ("12", "14")

    (before, _, _), (after, config, summary) = wandb_offline(run)
    assert_holds_the_curves(curves_of(before + after, "_step"), run)
    assert (config["train"]["steps"], config["optimizer"]["eps"], summary["state"]) == (14, 1e-5, "finished")


@pytest.mark.parametrize("to", ["mlflow", "wandb"])
def test_a_missing_client_is_named_with_its_install_command(to, tmp_path):
    bare = tmp_path / "python"
    bare.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S -E "$@"\n')
    bare.chmod(0o755)
    assert f"-m pip install {to}`" in track(tmp_path / "run", to, code=2, LOCKSTEP_PYTHON=bare)
    assert f"`pip install {to}`" in track(tmp_path / "run", to, code=2, LOCKSTEP_PYTHON="no-such-python")


def test_a_folder_that_is_no_run_is_refused_and_left_as_it_is(tmp_path):
    (folder := tmp_path / "folder").mkdir()
    (tmp_path / "mlflow.py").touch()  # it imports sooner than the real one
    assert "is not a run" in track(folder, "mlflow", "--no-follow", code=3, PYTHONPATH=tmp_path)
    assert list(folder.iterdir()) == []


def steps(first, last, *, time=0, loss=1.0, lr=0.1, resumed=False):
    lines = [{"step": n, "loss": loss / n, "lr": lr, "time": time + n} for n in range(first, last + 1)]
    return [lines[0] | {"resumed": True}, *lines[1:]] if resumed else lines


class Scene:
    """A run folder that the test writes, and a tracker that keeps its runs in `runs`."""

    def __init__(self, folder):
        self.folder, self.runs, self.outages = folder, {}, 0

    def write(self, lines, state="running", end="", **status):
        (self.folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines) + end)
        (self.folder / "status.json").write_text(json.dumps({"state": state} | status))

    def follow(self, *events, keeps_following=True):
        """Each event happens during a pause. After the last, it is as if Ctrl-C were pressed."""
        record, events = SentRecord(self.folder, "list", None, "project"), list(events)
        stop = SimpleNamespace(is_made=False)
        stop.sleep = lambda _: events.pop(0)() if events else setattr(stop, "is_made", True)
        return follow(Follower(self.folder, record, lambda: self.open(record.id)), stop, keeps_following)

    def open(self, id):
        run = self.runs.setdefault(id, SimpleNamespace(losses={}, states=[]))

        def send(lines):
            for line in lines:
                if self.outages and line.step == 3:
                    self.outages -= 1
                    raise Unreachable("down")
                run.losses.setdefault(line.step, line.values["loss"])

        return SimpleNamespace(send=send, close=lambda status: run.states.append(status.state))

    def outcome(self):
        return [(list(run.losses), run.states) for run in self.runs.values()]


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


def test_it_follows_through_stops_and_recoverable_failures(scene):
    scene.write(steps(1, 2), "stopped", reason="time_limit")
    error = {"message": "a rank is lost", "recoverable": True}
    code = scene.follow(
        lambda: None,
        lambda: scene.write(steps(1, 4), "failed", error=error),
        lambda: scene.write(steps(1, 2)),
        lambda: scene.write(steps(1, 2) + steps(3, 5, time=9, resumed=True), "finished"),
    )
    assert (code, scene.outcome()) == (0, [([1, 2, 3, 4, 5], ["stopped", "failed", "finished"])])


@pytest.mark.parametrize(
    ("state", "status"),
    [("stopped", {"reason": "stop_file"}), ("failed", {"error": {"message": "NaN", "recoverable": False}})],
)
def test_it_ends_when_no_job_will_follow(scene, state, status):
    scene.write(steps(1, 2), state, **status)
    assert (scene.follow(), scene.outcome()) == (0, [([1, 2], [state])])


@pytest.mark.parametrize(
    ("again", "is_another"),
    [
        (steps(1, 5, time=9), False),
        (steps(1, 2) + steps(3, 5, time=9, loss=1.001, resumed=True), False),
        (steps(1, 2) + steps(3, 5, time=9, loss=1.1, resumed=True), True),
        (steps(1, 2) + steps(3, 5, time=9, lr=0.2, resumed=True), True),
        (steps(1, 1, time=9) + steps(2, 5, time=9, loss=1.001), True),
        (steps(1, 3, time=9), True),
    ],
    ids=["the same", "other rounding", "other losses", "other rate", "changed from the start", "shorter"],
)
@pytest.mark.parametrize("is_live", [True, False])
def test_steps_that_are_done_differently_go_to_a_new_run(scene, again, is_another, is_live):
    scene.write(steps(1, 4))
    if is_live:
        scene.follow(lambda: scene.write(again, "finished"))
    else:
        assert scene.follow() == 75
        scene.write(again, "finished")
        scene.follow()
    *earlier, last = scene.runs.values()
    assert [run.states[-1] for run in earlier] == (["replaced"] if is_another else [])
    assert last.losses == pytest.approx({line["step"]: line["loss"] for line in again}, rel=0.002)


def test_it_catches_up_after_an_outage(scene, capsys):
    scene.write(steps(1, 5), "finished")
    scene.outages = 4
    assert scene.follow(*[lambda: None] * 4) == 0
    assert scene.outcome() == [([1, 2, 3, 4, 5], ["finished"])]
    assert capsys.readouterr().err.count("does not answer") == 1
    scene.outages = 4
    with pytest.raises(Failure, match="does not answer"):
        scene.follow(*[lambda: None] * 4, keeps_following=False)


def test_a_branch_is_read_in_batches_without_its_damaged_or_unfinished_lines(scene, monkeypatch, capsys):
    monkeypatch.setattr(MetricsReader, "BATCH_BYTES", 20)
    scene.write([*steps(101, 102), "?", {"loss": 1}, *steps(103, 104)], end='{"step": 105, "loss": 1')
    assert scene.follow(keeps_following=False) == 0
    assert scene.outcome() == [([101, 102, 103, 104], ["running"])]
    assert "left out: 2" in capsys.readouterr().err


def test_nested_values_get_a_path_and_an_evaluation_gets_the_time_of_its_step(scene):
    by_source = {"web": 1.5, "c++/../x": None}
    scene.write([*steps(7, 7), {"step": 7, "eval_loss": 2, "eval_loss_by_source": by_source, "note": "text"}])
    _, line = MetricsReader(scene.folder).read()
    assert (line.step, line.time) == (7, 7)
    assert {allowed_name(key): value for key, value in line.values.items()} == pytest.approx(
        {"eval_loss": 2, "eval_loss_by_source/web": 1.5, "eval_loss_by_source/c__/_/x": math.nan}, nan_ok=True
    )
