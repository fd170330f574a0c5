"""Jobs on two hosts, and which GPU of its host a rank takes."""

import contextlib
import json
import os

import pytest

from clusters import MarkedJob, TwoHosts, environment_of
from harness import TIME_LIMIT_S, TWO_BY_TWO, assert_close, assert_same_bits, command_line, needs_emulator
from interruptions import BITWISE, ENDLESS, QUICK_END, TIMEOUT, file_fault, wait_for


@pytest.fixture
def hosts(tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield TwoHosts(tmp_path, cleanup)


@pytest.fixture
def job(experiment):
    job = experiment("gpt2")
    (job.folder / "experiment.yaml").write_text(json.dumps(job.config))
    return job


def start(job, hosts, launcher, *overrides, env=None):
    """Two ranks on each host."""
    arguments = ("experiment.yaml", "output=run", *TWO_BY_TWO.overrides, *overrides)
    hostfile = ("--hostfile", hosts.hostfile)
    if launcher == "launch":
        line = command_line("launch", "-n", "4", "--max-restarts", "0", *arguments, "--", *hostfile)
    else:
        options = ("-x", "OMP_NUM_THREADS", "--bind-to", "none")
        line = ["mpirun", "-n", "4", *hostfile, *options, *command_line("train", *arguments)]
    return MarkedJob(job, hosts.on_left(*line), env=hosts.env | (env or {}))


def test_two_hosts_train_as_one_does(job, hosts):
    with start(job, hosts, "mpirun") as launched:
        run = launched.end().succeeded()
    assert_same_bits(run, job.train(layout=TWO_BY_TWO))
    job.assert_matches_pytorch(run)


def test_a_tensor_group_must_stay_on_one_host(job, hosts):
    with start(job, hosts, "mpirun", "parallel.tensor=4") as launched:
        launched.end().failed("config", "parallel.tensor is 4", "different hosts")


def test_launch_passes_on_hosts_variables_and_signals(job, hosts):
    env = {"NCCL_SOCKET_IFNAME": "=wire, $x", "LD_LIBRARY_PATH": "/opt/nccl/lib", "UNRELATED": "1"}
    with start(job, hosts, "launch", ENDLESS, env=env) as launched:
        launched.await_step(2)
        ranks = launched.ranks()
        networks = [os.readlink(f"/proc/{ranks[rank]}/ns/net") for rank in range(4)]
        remote = environment_of(ranks[3])
        launched.process.terminate()
        launched.end().stopped("signal")

    assert networks[0] == networks[1] != networks[2] == networks[3]
    assert remote["NCCL_SOCKET_IFNAME"] == env["NCCL_SOCKET_IFNAME"]
    assert env["LD_LIBRARY_PATH"] in remote["LD_LIBRARY_PATH"]
    assert "UNRELATED" not in remote


@pytest.mark.parametrize("launcher", ["mpirun", "launch"])
def test_cutting_the_link_ends_every_rank(job, hosts, launcher):
    with start(job, hosts, launcher, ENDLESS, TIMEOUT) as launched:
        launched.await_step(2)
        hosts.cut()
        wait_for(lambda: not launched.ranks())
        # mpirun itself goes on waiting for its daemon on the other host.
        if launcher == "launch":
            assert launched.process.wait(TIME_LIMIT_S) == 7
        launched.await_message("error[")
        stderr = launched.stderr()

    assert stderr.count("error[distributed]") == 1
    assert "on right" in stderr
    assert "(faults.timeout)" in stderr, "the watchdog ended it, and not the network's own timeouts"
    assert json.loads((launched.output / "status.json").read_text())["error"]["category"] == "distributed"


def test_a_job_that_loses_a_host_for_good_ends_on_the_other_with_the_same_bits(job, hosts):
    overrides = (*BITWISE, "train.steps=8", "checkpoint.every=2")
    lost = job.folder / "lost"
    fault = file_fault("^rename .*/checkpoints/step-4$", until=lost)
    line = command_line(
        "launch", "-n", "4", "--min-ranks", "2", "experiment.yaml", "output=run", *overrides, TIMEOUT
    )
    line += ["parallel.zero=1", "--", "--hostfile", hosts.hostfile]
    with MarkedJob(job, hosts.on_left(*line), env=hosts.env | fault) as launched:
        wait_for((launched.output / "checkpoints/step-2").exists)
        hosts.switch_off_right(launched)
        lost.touch()
        run = launched.end().succeeded()

    assert "leaving out 192.0.2.2, which cannot run ranks" in run.stderr
    assert "going on with 2 of 4 ranks, as 2 data" in run.stderr
    assert "Resuming from" in run.stdout
    assert_same_bits(run, job.train(*overrides))


def train_on_gpus(job, setup):
    """Four ranks on one host, each after the shell command `setup`, which finds its number in $rank."""
    wrapper = ("sh", "-c", f'rank=$OMPI_COMM_WORLD_LOCAL_RANK; {setup}; exec "$@"', "sh")
    line = command_line(
        "train",
        "experiment.yaml",
        "output=run",
        "device=cuda",
        "precision=fp32",
        "train.steps=2",
        emulated=True,
    )
    return job.execute(["mpirun", "--oversubscribe", "-n", "4", *wrapper, *line], "run", QUICK_END)


@needs_emulator
@pytest.mark.parametrize(
    "apart",
    ["LOCKSTEP_EMULATED_FIRST_GPU", "NCCL_HOSTID"],
    ids=["--gpus-per-task", "one GPU, as if of four hosts"],
)
def test_ranks_that_each_see_only_their_own_gpu_take_it(job, apart):
    run = train_on_gpus(
        job, f"export LOCKSTEP_EMULATED_GPUS=1 CUDA_VISIBLE_DEVICES=0 {apart}=$rank"
    ).succeeded()
    assert_close(run, job.train("train.steps=2"))


@needs_emulator
def test_local_rank_3_with_one_visible_gpu_takes_device_0(job):
    run = train_on_gpus(job, "export LOCKSTEP_EMULATED_GPUS=$((rank == 3 ? 1 : 4))")
    run.failed("device", "ranks 0 and 3 have the same GPU")
