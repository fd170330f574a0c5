"""`lockstep track`, which copies a run folder's metrics to a tracker. The build embeds it and its modules.

The last argument is the request of track.h, as JSON.
"""

import fcntl
import importlib
import json
import os
import shlex
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from run_files import Json, MetricsReader, Status, read_config, read_status
from sent_record import SentRecord
from to_mlflow import MlflowRun
from to_wandb import WandbRun
from tracker import EXIT_CODES, Failure, TrackedRun, Unreachable

TRACKERS: dict[str, type[MlflowRun | WandbRun]] = {"mlflow": MlflowRun, "wandb": WandbRun}
STOPPED = 75
POLL_S = 1.0
LONGEST_PAUSE_S = 60
RETRIES_WITHOUT_FOLLOWING = 2
PATIENCE_S = 5  # for a job that was started at the same moment to claim its folder


def tell(label: str, message: str) -> None:
    lines = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in message.splitlines())
    print(f"{label}: " + "\n  ".join(lines), file=sys.stderr, flush=True)


class StopRequest:
    """The first signal lets the tracker's run be closed, and a second ends the process."""

    def __init__(self) -> None:
        self.is_made = False
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle)

    def handle(self, number: int, _frame: object) -> None:
        self.is_made = True
        signal.signal(number, signal.SIG_DFL)

    def sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while not self.is_made and time.monotonic() < end:
            time.sleep(0.1)


class Follower:
    def __init__(self, run: Path, record: SentRecord, open_run: Callable[[], TrackedRun]) -> None:
        self.run, self.record, self.open_run = run, record, open_run
        self.reader = MetricsReader(run)
        self.tracked: TrackedRun | None = None
        self.config: Json = {}
        self.closed_as: Status | None = None
        self.status = Status()

    def catch_up(self, stop: StopRequest) -> None:
        """Sends all that the folder holds now. Between two jobs, it leaves the tracker's run closed."""
        self.status = read_status(self.run)  # first, so that no line of a job that has ended is missed
        while not stop.is_made:
            lines = self.reader.read()
            if not lines and self.reader.is_at_end and self.status == self.closed_as:
                return
            if self.tracked is None:
                self.tracked, self.config, self.closed_as = self.open_run(), {}, None
            step = self.record.first_contradiction(lines)
            has_ended = self.status.state == "finished" and self.reader.is_at_end
            if step is None and has_ended and self.reader.step < self.record.last_step:
                step = self.reader.step
            if step is not None:
                self.start_anew(step)
                continue
            self.record.add(lines)
            # A config is not sent along with repeated steps, which may yet prove to be another training's.
            if self.tracked.send(lines):
                self.send_config(self.tracked)
            if self.reader.is_at_end:
                if self.status.state != "running":
                    self.close(self.status)
                return
        self.status = Status()  # the tracker does not have its end

    def send_config(self, tracked: TrackedRun) -> None:
        if (config := read_config(self.run)) != self.config:
            tracked.set_config(config)
            self.config = config

    def start_anew(self, step: int) -> None:
        tell(
            "note", f"from step {step} on, the run differs from what was sent, so it goes to a new run there"
        )
        if self.tracked is not None:
            self.tracked.close(Status("replaced", f"from step {step} on, it was trained again differently"))
        self.record.start_anew(self.record.project)
        self.disconnect()

    def close(self, status: Status) -> None:
        if self.tracked is not None:
            if status.state != "running":
                self.send_config(self.tracked)
            self.tracked.close(status)
            self.tracked, self.closed_as = None, status

    def disconnect(self) -> None:
        """The next connection asks the tracker what it holds."""
        self.tracked, self.closed_as = None, None
        self.reader.rewind()


def follow(follower: Follower, stop: StopRequest, keeps_following: bool) -> int:
    failures = damaged = 0
    told = Status()
    while not stop.is_made:
        try:
            follower.catch_up(stop)
            if not keeps_following:
                follower.close(follower.status)
        except Unreachable as error:
            follower.disconnect()
            if not keeps_following and failures == RETRIES_WITHOUT_FOLLOWING:
                raise Failure("io", f"the tracker does not answer: {error}") from error
            if failures == 0:
                tell("warning", f"the tracker does not answer, and will be tried again: {error}")
            stop.sleep(min(2**failures, LONGEST_PAUSE_S))
            failures += 1
            continue
        if failures:
            tell("note", "the tracker answers again")
            failures = 0
        if len(follower.reader.damaged) > damaged:
            damaged = len(follower.reader.damaged)
            tell("warning", f"{follower.reader.file} has damaged lines, which are left out: {damaged}")
        status = follower.status
        if not stop.is_made and not (keeps_following and status.may_go_on):
            print(f"Tracked up to step {follower.reader.step}. The run's state is {status.state}.")
            return 0
        if status.state not in ("running", told.state):
            tell("note", f"the job has {status.state}. Waiting for it to start again; Ctrl-C ends this")
        told = status
        stop.sleep(POLL_S)
    with suppress(Unreachable):
        follower.close(Status())
    return STOPPED


def import_client(name: str) -> None:
    try:
        importlib.import_module(name)
    except ImportError as error:
        raise Failure(
            "config",
            f"{sys.executable} lacks a package to track the run: {error}\n"
            f"Run `{shlex.quote(sys.executable)} -m pip install {name}`, "
            "or set LOCKSTEP_PYTHON to a Python that has it.",
        ) from error


def wait_for_run(run: Path, request: Json, stop: StopRequest) -> None:
    deadline = time.monotonic() + PATIENCE_S
    if request["waits"] and not (run / "status.json").exists():
        tell("note", f"waiting for a job to start in {run}")
    while not stop.is_made and not (run / "status.json").exists():
        is_starting = (run / ".lock").exists() or time.monotonic() < deadline
        if not request["waits"] and not (request["follows"] and is_starting):
            raise Failure(
                "data",
                f"{run} is not a run: it has no status.json\n"
                "Give the folder that a config names as its output, and --wait if its job has yet to start.",
            )
        stop.sleep(0.2)


def claim(lock: BinaryIO, run: Path) -> None:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        raise Failure("io", f"another `lockstep track` is already sending {run} there") from error
    except OSError:
        pass  # some cluster file systems have no locks


def track(request: Json) -> int:
    run, to = Path(request["run"]), request["to"]
    stop = StopRequest()
    import_client(to)
    wait_for_run(run, request, stop)
    if stop.is_made:
        return STOPPED
    try:
        read_status(run)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Failure("data", f"{run} is not a run: no job wrote its status.json") from error
    folder = run / "tracking"
    folder.mkdir(exist_ok=True)
    with (folder / f"{to}.lock").open("ab") as lock:
        claim(lock, run)
        try:
            record = SentRecord(folder, to, request["project"] or None, TRACKERS[to].default_project())
        except (ValueError, KeyError, TypeError) as error:
            raise Failure(
                "data", f"{folder / to}.json is damaged\nRemove it to start a new run there."
            ) from error
        name = request["name"] or os.path.basename(os.path.abspath(run))
        return follow(Follower(run, record, partial(TRACKERS[to], record, name)), stop, request["follows"])


def main() -> None:
    try:
        sys.exit(track(json.loads(sys.argv[-1])))
    except (Failure, OSError) as error:
        category = error.category if isinstance(error, Failure) else "io"
        tell(f"error[{category}]", str(error))
        sys.exit(EXIT_CODES[category])
