"""Runs `lockstep track`, and reads back what the trackers hold with their own tools."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from contextlib import contextmanager

from harness import BIN, TIME_LIMIT_S

# Nothing may leave this host, and no setting of the user's may choose another tracker.
for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
    del os.environ[name]
os.environ |= {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "offline",
}


@contextmanager
def tracking(run, to, *options, **env):
    """A `lockstep track` in the background, whose messages go to the file `log`."""
    log = run.with_name(f"{to}.log")
    with log.open("w") as file:
        process = subprocess.Popen(
            [BIN / "lockstep", "track", run, "--to", to, *options],
            env=os.environ | {"LOCKSTEP_PYTHON": sys.executable} | env,
            cwd=run.parent,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
        )
    process.log = log
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def assert_ends(process, code=0):
    assert process.wait(TIME_LIMIT_S) == code, process.log.read_text()


def track(run, to, *options, code=0, **env):
    with tracking(run, to, *options, **env) as process:
        assert_ends(process, code)
    return process.log.read_text()


def curves_of(rows, step="step"):
    """The steps and values of each key."""
    curves = defaultdict(list)
    for row in rows:
        for key, value in row.items():
            if key not in ("step", "time") and not key.startswith("_"):
                for inner, leaf in value.items() if isinstance(value, dict) else [("", value)]:
                    curves[f"{key}/{inner}".rstrip("/")].append((row[step], leaf))
    return curves


def assert_holds_the_curves(curves, run):
    """A step that was done twice keeps the timings of its first time, and only a restart's is `resumed`."""
    expected = curves_of(map(json.loads, (run / "metrics.jsonl").read_text().splitlines()))
    for key in ("loss", "grad_norm", "lr", "eval_loss", "eval_samples"):
        assert curves[key] == expected[key] != [], key
    assert [step for step, _ in curves["step_s"]] == [step for step, _ in expected["loss"]]


def mlflow_runs(uri, experiment="lockstep"):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    found = client.get_experiment_by_name(experiment)
    return client.search_runs([found.experiment_id], order_by=["start_time"]) if found else []


def mlflow_curves(uri, run):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    histories = {key: client.get_metric_history(run.info.run_id, key) for key in run.data.metrics}
    return {key: sorted((point.step, point.value) for point in points) for key, points in histories.items()}


def wandb_offline(run):
    """The rows, config and summary in each of the folders that `wandb sync` would upload."""
    from wandb.proto.wandb_internal_pb2 import Record

    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    for file in sorted(run.glob("tracking/wandb/offline-run-*/*.wandb")):
        records = [Record.FromString(body) for body in leveldb_log(file.read_bytes())]
        config, summary = {}, {}
        for record in records:
            config |= values(record.config.update)
            summary |= values(record.summary.update)
        yield [values(r.history.item) for r in records if r.HasField("history")], config, summary


def leveldb_log(data, block=32768, header=7):
    """W&B's file is such a log, after a header of its own."""
    at, body = header, b""
    while at + header <= len(data):
        if -at % block in range(1, header):
            at += -at % block
            continue
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        body += data[at + header : at + header + length]
        at += header + length
        if kind in (1, 4):  # a whole record, or its last part
            yield body
            body = b""
