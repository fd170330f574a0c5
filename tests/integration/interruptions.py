"""Ways to interrupt a job, and what must hold once it has carried on."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from harness import BIN, DROPOUT, ONE_HOST, TIME_LIMIT_S, Layout, Run, assert_same_bits

TWO_RANKS = Layout(data=2)
ENDLESS = "train.steps=10000000"
BITWISE = ("train.bitwise=true", "train.micro_batch_size=1")
FOR_EVER_MS = 1_000_000_000

# For a job that is made to hang. It is long enough that a busy machine alone does not look like a hang.
TIMEOUT_S = 4
TIMEOUT = f"faults.timeout={TIMEOUT_S}s"

# mpirun otherwise takes two seconds to end a job that has lost a rank.
QUICK_END = {"OMPI_MCA_odls_base_sigkill_timeout": "0"}


def wait_for(condition):
    deadline = time.monotonic() + TIME_LIMIT_S
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def file_fault(match, once=None, **settings):
    """The environment that plants a fault from tests/faults/file_faults.cpp; `once` is first and last."""
    settings |= {"match": match} | ({"first": once, "last": once} if once else {})
    variables = {f"FILE_FAULT_{name.upper()}": str(value) for name, value in settings.items()}
    library = BIN / "libfile_faults.so"
    assert library.exists()
    return variables | QUICK_END | {"LD_PRELOAD": str(library)}


def with_randomness(job):
    """Turns on dropout and shuffling, which a resumed run must take up where they were."""
    job.config["model"] |= {
        key.removeprefix("model."): float(value)
        for key, value in (setting.split("=") for setting in DROPOUT[job.model["model_type"]])
    }
    job.config["data"]["shuffle"] = True
    return job


def killed_after(job, step, *overrides, output="run", **options):
    """Trains until `step` has a checkpoint and the next step's is about to appear, where rank 0 is killed."""
    fault = file_fault(f"^rename .*/checkpoints/step-{step + 1}$", signal=signal.SIGKILL.value)
    run = job.attempt("checkpoint.every=1", *overrides, output=output, env=fault, **options)
    assert run.code in (-signal.SIGKILL, 128 + signal.SIGKILL), run.stderr
    assert run.checkpoints()[-1] == step
    return run


def copy_of(run, name):
    return replace(run, output=shutil.copytree(run.output, run.output.with_name(name)))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def resume(job, run, *overrides, after=None, **options):
    """Finishes `run`, and asserts that it carried on after that step, by default its newest checkpoint's."""
    after = run.checkpoints()[-1] if after is None else after
    before = run.metrics("loss")
    resumed = job.train(*overrides, output=run.output.name, **options)
    lines = resumed.metrics("loss")

    # A step that is done again has the same loss but another duration.
    assert [old["step"] for old, new in zip(before, lines, strict=False) if old == new] == steps_to(after)
    assert [line["step"] for line in lines] == steps_to(resumed.status()["step"])
    assert resumed.status()["state"] == "finished"
    return resumed


def assert_carries_on(job, run, *overrides, **options):
    """Ends an endless run a few steps later, with the bits of one that was never interrupted."""
    overrides = (*overrides, f"train.steps={len(run['loss']) + 3}")
    assert_same_bits(resume(job, run, *overrides, **options), job.train(*overrides, **options))


def steps_to(last):
    return list(range(1, last + 1))


class BackgroundJob:
    """A job in a session of its own, which tells its processes from all others even if they are orphaned."""

    def __init__(self, experiment, *overrides, **options):
        line, output, env = experiment.invocation(*overrides, **options)
        self.output = experiment.folder / output
        self.start = time.monotonic()
        self.logs = Path(tempfile.mkdtemp(dir=experiment.folder))
        with (self.logs / "stdout").open("w") as stdout, (self.logs / "stderr").open("w") as stderr:
            self.process = subprocess.Popen(
                line,
                cwd=experiment.folder,
                env=os.environ | ONE_HOST | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()

    def pids(self):
        pids = []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                state, _parent, _group, session = stat.read_text().rpartition(")")[2].split()[:4]
                if int(session) == self.process.pid and state != "Z":
                    pids.append(int(stat.parent.name))
        return pids

    def pid_of(self, rank):
        variable = f"OMPI_COMM_WORLD_RANK={rank}".encode()
        pids = self.pids()
        if len(pids) > 1:
            pids = [pid for pid in pids if variable in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")]
        (pid,) = pids
        return pid

    def signal_rank(self, rank, number):
        os.kill(self.pid_of(rank), number)

    def step(self):
        """The last one logged."""
        metrics = self.output / "metrics.jsonl"
        whole_lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
        return json.loads(whole_lines[-1])["step"] if whole_lines else 0

    def await_step(self, step):
        deadline = time.monotonic() + TIME_LIMIT_S
        while self.step() < step:
            assert self.process.poll() is None, (self.logs / "stderr").read_text()
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def end(self):
        """Waits for the job, which must leave no process."""
        code = self.process.wait(TIME_LIMIT_S)
        seconds = time.monotonic() - self.start
        # mpirun does not wait for the ranks that it has killed to die.
        wait_for(lambda: self.pids() == [])
        stdout, stderr = ((self.logs / name).read_text() for name in ("stdout", "stderr"))
        return Run(self.output, code, stdout, stderr, seconds)
