"""The package that pip installs, laid out around the built program. scripts/check-pip tries pip itself."""

import importlib
import os
import shutil
import sys
from pathlib import Path

import pytest

from harness import BIN, ONE_HOST, ROOT
from interruptions import wait_for


@pytest.fixture(scope="module")
def lockstep(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    shutil.copytree(ROOT / "python/lockstep", site / "lockstep")
    (site / "lockstep/bin").symlink_to(BIN)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        yield importlib.import_module("lockstep")


@pytest.fixture
def job(experiment, monkeypatch):
    job = experiment("gpt2")
    monkeypatch.chdir(job.folder)
    for name, value in ONE_HOST.items():
        monkeypatch.setenv(name, value)
    return job


def test_a_dict_trains_on_two_ranks_as_its_file_would(lockstep, job, capfd):
    output = Path('runs/it\'s "a" 🙂: $x #1')
    run = lockstep.train(job.config | {"output": output, "finetune": None}, ranks=2)
    assert "2 data" in capfd.readouterr().out
    assert (run.path, run.status()["state"]) == (job.folder / output, "finished")
    assert (run.model / "config.json").exists()
    assert [line["step"] for line in run.metrics("eval_loss")] == [6, 12]
    job.assert_matches_pytorch(job.execute(["true"], output))

    with (run.path / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 13, "lo')
    assert len(lockstep.Run(output).metrics()) == 14


def test_a_job_can_be_watched_and_stopped(lockstep, job):
    job.config["train"]["steps"] = 10_000_000
    with lockstep.start(job.config | {"output": "run"}) as started:
        wait_for(lambda: started.metrics() or not started.is_running())
        started.stop()
    assert started.status()["state"] == "stopped"
    assert started.metrics("loss")[-1]["step"] == started.status()["step"]


def test_the_programs_refusal_is_an_exception(lockstep, job, capfd):
    with pytest.raises(lockstep.Error) as raised:
        lockstep.train(job.config | {"output": "run", "optimiser": {"lr": 1}})
    assert raised.value.exit_code == 2
    assert "optimiser" in capfd.readouterr().err


def test_the_command_uses_its_own_python_and_not_that_of_the_path(lockstep, job):
    (job.folder / "python3").symlink_to("/bin/false")
    (job.folder / "wandb.py").write_text("raise ImportError('it is left out')")
    env = {
        "PATH": f"{job.folder}:{os.environ['PATH']}",
        "PYTHONPATH": f"{job.folder}:{Path(lockstep.__file__).parents[1]}",
        "LOCKSTEP_PYTHON": "",
    }
    done = job.execute([sys.executable, "-m", "lockstep", "track", "run", "--to", "wandb"], env=env)
    done.failed("config", sys.executable, "it is left out")
