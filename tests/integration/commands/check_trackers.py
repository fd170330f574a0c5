"""What scripts/check-trackers runs: `lockstep track` against servers on loopback. CI has no time for it.

MLflow's server is the real one. W&B's cannot be installed, so its real client talks to a mock.
"""

import gzip
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

import pytest

from harness import TIME_LIMIT_S
from interruptions import file_fault, killed_after, resume, wait_for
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

LONGER = ("train.steps=300", "train.eval_every=10", "checkpoint.every=100")


def killed_at_step_200(job):
    """Its checkpoint is of step 100."""
    job.use_constant_rate(1e-3)
    run = job.attempt(*LONGER, output="run", env=file_fault("^rename .*/step-200$", signal=9))
    assert run.checkpoints() == [100] and len(run["loss"]) >= 200
    return run


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def mlflow_server(folder, port):
    def answers():
        assert server.poll() is None
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
            return True

    line = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    line.append(f"--backend-store-uri=sqlite:///{folder}/mlflow.db")
    # Its background jobs and its catalogue of models are of no use here, and the latter would be downloaded.
    env = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
    server = subprocess.Popen(line, cwd=folder, env=env, start_new_session=True)
    try:
        wait_for(answers)
        yield
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_mlflow_through_a_killed_job_a_killed_track_and_a_killed_server(experiment):
    job, port = experiment("gpt2"), free_port()
    uri = f"http://127.0.0.1:{port}"
    run = job.folder / "run"

    def held_steps():
        return [len(mlflow_curves(uri, found).get("loss", [])) for found in mlflow_runs(uri)]

    with mlflow_server(job.folder, port), tracking(run, "mlflow", "--wait", MLFLOW_TRACKING_URI=uri):
        killed = killed_at_step_200(job)
        wait_for(lambda: held_steps() == [len(killed["loss"])])
        assert "already sending" in track(run, "mlflow", code=8, MLFLOW_TRACKING_URI=uri)

    assert "does not answer" in track(run, "mlflow", "--no-follow", code=8, MLFLOW_TRACKING_URI=uri)
    with tracking(run, "mlflow", MLFLOW_TRACKING_URI=uri) as process:
        wait_for(lambda: "does not answer" in process.log.read_text())
        resume(job, killed, *LONGER)
        with mlflow_server(job.folder, port):
            assert_ends(process)
            track(run, "mlflow", MLFLOW_TRACKING_URI=uri)
            (tracked,) = mlflow_runs(uri)
            assert_holds_the_curves(mlflow_curves(uri, tracked), run)
            assert (tracked.info.status, tracked.data.params["train.steps"]) == ("FINISHED", "300")


def test_mlflow_takes_any_source_and_a_failure(tmp_path):
    (run := tmp_path / "run").mkdir()
    line = {"step": 501, "loss": None, "lr": 0.1, "time": 1e9, "loss_by_source": {"web": 2, "c++": 3}}
    (run / "metrics.jsonl").write_text(json.dumps(line) + "\n")
    error = {"message": "the loss is NaN", "recoverable": False}
    (run / "status.json").write_text(json.dumps({"state": "failed", "error": error}))
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    for _ in range(2):
        track(run, "mlflow", "--project", "it's mine", "--name", "a 'b'", MLFLOW_TRACKING_URI=uri)
    (tracked,) = mlflow_runs(uri, "it's mine")
    assert mlflow_curves(uri, tracked)["loss_by_source/c__"] == [(501, 3)]
    assert (tracked.info.run_name, tracked.info.status) == ("a 'b'", "FAILED")
    assert tracked.data.tags["lockstep.detail"] == "the loss is NaN"
    assert "refuses" in track(run, "mlflow", code=2, MLFLOW_TRACKING_URI="no-such-scheme://x")


def has_read_step(run, step):
    record = run / "tracking/wandb.steps"
    return record.exists() and record.stat().st_size >= 24 * step


def test_wandb_offline_through_a_killed_job_and_a_killed_track(experiment):
    job = experiment("gpt2")
    killed = killed_at_step_200(job)
    run = killed.output
    with tracking(run, "wandb"):
        wait_for(lambda: has_read_step(run, 200))
    with tracking(run, "wandb") as process:
        wait_for(lambda: "wandb:" in process.log.read_text())
        resume(job, killed, *LONGER)
        assert_ends(process)
    ((rows, _, summary),) = wandb_offline(run)
    assert_holds_the_curves(curves_of(rows, "_step"), run)
    assert summary["state"] == "finished"


def test_wandb_offline_gets_an_evaluation_that_a_stop_put_off_and_syncs(experiment, wandb_server):
    job = experiment("gpt2")
    killed = killed_after(job, 5)
    run = killed.output
    lines = (run / "metrics.jsonl").read_text().splitlines(keepends=True)
    (run / "metrics.jsonl").write_text("".join(lines[:6]))
    (run / "status.json").write_text(json.dumps(killed.status() | {"state": "stopped", "reason": "signal"}))
    with tracking(run, "wandb") as process:
        wait_for(lambda: process.poll() or "Waiting for it" in process.log.read_text())
        job.train(output="run")
        assert_ends(process)
    (before, _, stopped), (after, _, _) = wandb_offline(run)
    assert (len(before), stopped["state"]) == (5, "stopped")
    assert_holds_the_curves(curves_of(before + after, "_step"), run)

    sync = [sys.executable, "-m", "wandb", "sync", *run.glob("tracking/wandb/offline-run-*")]
    subprocess.run(sync, env=os.environ | wandb_server.env, cwd=job.folder, check=True, timeout=TIME_LIMIT_S)
    assert_holds_the_curves(curves_of(map(json.loads, wandb_server.rows.values()), "_step"), run)


class MockWandb(BaseHTTPRequestHandler):
    """Keeps one run's history, and tells a client that resumes it how far it goes."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        reply = {"data": self.answer(request)} if "query" in request else self.store(request)
        self.send_response(503 if self.server.is_down else 200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def store(self, request):
        if not self.server.is_down:
            history = request.get("files", {}).get("wandb-history.jsonl", {"offset": 0, "content": []})
            self.server.rows |= dict(enumerate(history["content"], history["offset"]))
            self.server.exit_code = request.get("exitcode", self.server.exit_code)
        return {}

    def answer(self, request):
        rows, query = list(self.server.rows.values()), request["query"]
        project = {"name": "lockstep", "entity": {"name": "me"}}
        bucket = {"id": "1", "name": (request.get("variables") or {}).get("name"), "project": project}
        if "RunResumeStatus" in query:
            held = {
                "historyLineCount": len(rows),
                "historyTail": json.dumps(rows[-1:]),
                "eventsLineCount": 0,
                "logLineCount": 0,
                "eventsTail": "[]",
                "summaryMetrics": "{}",
                "config": "{}",
                "wandbConfig": '{"t": 1}',
            }
            return {"model": project | {"bucket": bucket | held if rows else None}}
        if "upsertBucket" in query:
            return {"upsertBucket": {"bucket": bucket}}
        if "createRunFiles" in query:
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}
        return {"viewer": {"id": "1", "entity": "me", "username": "me", "teams": {"edges": []}}}

    def log_message(self, *_):
        pass


@pytest.fixture
def wandb_server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockWandb) as server:
        server.rows, server.exit_code, server.is_down = {}, None, False
        server.env = {
            "WANDB_MODE": "online",
            "WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}",
            "WANDB_API_KEY": "0" * 40,
            "WANDB_INIT_TIMEOUT": "3",
            "HOME": tmp_path,
        }
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_wandb_online_goes_on_from_what_the_server_holds(experiment, wandb_server):
    job = experiment("gpt2")
    killed = killed_at_step_200(job)
    env = wandb_server.env
    with tracking(killed.output, "wandb", **env) as process:
        wait_for(lambda: process.poll() or len(wandb_server.rows) >= 200)
        assert process.poll() is None, process.log.read_text()
    resume(job, killed, *LONGER)
    nobody = env | {"WANDB_BASE_URL": f"http://127.0.0.1:{free_port()}"}
    assert "does not answer" in track(killed.output, "wandb", "--no-follow", code=8, **nobody)
    wandb_server.is_down = True
    with tracking(killed.output, "wandb", **env) as process:
        wait_for(lambda: process.poll() or "does not answer" in process.log.read_text())
        wandb_server.is_down = False
        assert_ends(process)
    assert_holds_the_curves(curves_of(map(json.loads, wandb_server.rows.values()), "_step"), killed.output)
    assert wandb_server.exit_code == 0
