"""A run in MLflow. It is found by a tag, so it is never made twice, even if an answer is lost."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from run_files import Json, Line, Status, flattened
from sent_record import SentRecord
from tracker import Failure, Unreachable

END_STATES = {"finished": "FINISHED", "failed": "FAILED"}
MAX_VALUE_LENGTH = 6000


@contextmanager
def mlflow_errors() -> Iterator[None]:
    from mlflow.exceptions import InvalidUrlException, MlflowException

    try:
        yield
    except MlflowException as error:
        code = error.get_http_status_code()
        if (code >= 500 or code == 429) and not isinstance(error, InvalidUrlException):
            raise Unreachable(error.message) from error
        raise Failure("config", f"MLflow refuses the run: {error.message}") from error


def allowed_name(key: str) -> str:
    """MLflow takes a name as a path, with few kinds of character."""
    return "/".join(re.sub(r"[^\w.\- ]|^\.*$", "_", part) for part in key.split("/"))


class MlflowRun:
    @staticmethod
    def default_project() -> str:
        return os.environ.get("MLFLOW_EXPERIMENT_NAME") or "lockstep"

    @mlflow_errors()
    def __init__(self, record: SentRecord, name: str) -> None:
        from mlflow import MlflowClient

        # Its own retries take minutes without a word, and send again without asking what has arrived.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        self.client = MlflowClient()
        run = self.find_or_create(record, name)
        self.id = run.info.run_id
        self.params: dict[str, str] = dict(run.data.params)
        self.tags: dict[str, str] = dict(run.data.tags)
        self.last_steps: dict[str, int] = {metric.key: metric.step for metric in run.data.to_proto().metrics}
        self.client.update_run(self.id, status="RUNNING")
        self.set_tags({"lockstep.state": "running", "lockstep.detail": ""})

    def find_or_create(self, record: SentRecord, name: str) -> Any:
        found = self.client.get_experiment_by_name(record.project)
        experiment = found.experiment_id if found else self.client.create_experiment(record.project)
        for run in self.client.search_runs([experiment], f"tags.`lockstep.id` = '{record.id}'"):
            return run
        return self.client.create_run(experiment, tags={"lockstep.id": record.id}, run_name=name)

    def set_tags(self, tags: dict[str, str]) -> None:
        for key, value in tags.items():
            if self.tags.get(key, "") != value:
                self.client.set_tag(self.id, key, value)
                self.tags[key] = value

    @mlflow_errors()
    def send(self, lines: Sequence[Line]) -> bool:
        from mlflow.entities import Metric

        metrics = []
        for line in lines:
            for key, value in line.values.items():
                name = allowed_name(key)
                if line.step > self.last_steps.get(name, -1):
                    self.last_steps[name] = line.step
                    metrics.append(Metric(name, value, int(line.time * 1000), line.step))
        if metrics:
            self.client.log_batch(self.id, metrics=metrics, synchronous=True)
        return bool(metrics)

    @mlflow_errors()
    def set_config(self, config: Json) -> None:
        from mlflow.entities import Param

        texts = {
            allowed_name(key): (value if isinstance(value, str) else json.dumps(value))[:MAX_VALUE_LENGTH]
            for key, value in flattened(config, ".")
        }
        new = {key: text for key, text in texts.items() if key not in self.params}
        self.client.log_batch(self.id, params=[Param(*pair) for pair in new.items()], synchronous=True)
        self.params |= new
        # A parameter can never change.
        changed = (key for key in texts if texts[key] != self.params[key] or f"latest.{key}" in self.tags)
        self.set_tags({f"latest.{key}": texts[key] for key in changed})

    @mlflow_errors()
    def close(self, status: Status) -> None:
        self.set_tags({"lockstep.state": status.state, "lockstep.detail": status.detail[:MAX_VALUE_LENGTH]})
        if status.state != "running":
            self.client.set_terminated(self.id, END_STATES.get(status.state, "KILLED"))
