"""`lockstep doctor`. tests/tools/doctor_test.cpp plants wrong results for it."""

import os
import re

import pytest

from harness import command_line, needs_emulator


@pytest.fixture
def job(experiment):
    return experiment("gpt2")


def test_alone_it_checks_all_but_the_links(job):
    run = job.command("doctor", "--device", "cpu").succeeded()
    for words in (
        "Open MPI v",
        "HDF5 ",
        "oneDNN ",
        "CPU, 1 thread",
        "agree",
        "not measured",
        "All checks pass",
    ):
        assert words in run.stdout


@pytest.mark.parametrize("emulated", [False, pytest.param(True, marks=needs_emulator)])
def test_under_mpirun_it_lists_each_rank_and_measures_the_links(job, emulated):
    device = "cuda" if emulated else "cpu"
    run = job.command("doctor", "--device", device, ranks=2, emulated=emulated).succeeded()
    assert re.findall(r"(?m)^  (\d) on ", run.stdout) == ["0", "1"]
    assert ("Emulated GPU" in run.stdout) == emulated
    milliseconds, rate = map(float, re.search(r"32.00 MiB in (\S+) ms.* (\S+) GB/s", run.stdout).groups())
    assert rate == pytest.approx(2**25 / milliseconds / 1e6, abs=0.01)  # of two ranks, each sends as much
    assert run.stdout.count("All checks pass") == 1


def test_too_many_threads_get_advice(job):
    run = job.command(
        "doctor", "--device", "cpu", env={"OMP_NUM_THREADS": str(os.cpu_count() + 1)}
    ).succeeded()
    assert any("lower OMP_NUM_THREADS" in warning for warning in run.logged("warning"))


@pytest.mark.parametrize("setting", [{"OMP_THREAD_LIMIT": "1"}, {"OMP_DYNAMIC": "true"}], ids=str)
def test_openmp_settings_that_withhold_threads_hang_no_kernel(job, setting):
    job.command("doctor", "--device", "cpu", env={"OMP_NUM_THREADS": "3"} | setting).succeeded()


def test_sums_are_right_under_an_mpi_without_shared_windows(job):
    job.command("doctor", "--device", "cpu", ranks=2, env={"OMPI_MCA_osc": "^sm"}).succeeded()


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs hardware: a second CPU to leave idle")
def test_a_narrow_binding_gets_advice(job):
    line = [
        "taskset",
        "--cpu-list",
        str(min(os.sched_getaffinity(0))),
        *command_line("doctor", "--device", "cpu"),
    ]
    assert any("--bind-to none" in warning for warning in job.execute(line).succeeded().logged("warning"))


@needs_emulator
def test_a_missing_gpu_fails_after_the_versions(job):
    run = job.command("doctor", "--device", "cuda", emulated=True, env={"LOCKSTEP_EMULATED_GPUS": "0"})
    assert "NCCL" in run.failed("device", "no GPU can be used", "--device cpu").stdout


@needs_emulator
def test_a_gpu_that_faults_is_named(job):
    faults = {"LOCKSTEP_EMULATED_FAULT": "illegal_address:rank=1:launch=20"}
    run = job.command("doctor", "--device", "cuda", ranks=2, emulated=True, env=faults)
    run.failed("device", "1 of 2 ranks", "On rank 1", "suspect the hardware")
