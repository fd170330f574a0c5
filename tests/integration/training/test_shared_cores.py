"""Runs that compete for their cores."""

import os
import resource
import subprocess

import pytest

from harness import ONE_HOST, TIME_LIMIT_S, Run, assert_same_weights

STEPS = 100


@pytest.mark.alone
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs hardware: two CPUs")
@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="this kernel does not count waits")
def test_side_by_side_they_sleep_at_barriers_and_keep_their_bits(experiment):
    job = experiment("gpt2")
    job.use_constant_rate(1e-3)
    job.config["train"] = {"steps": STEPS, "batch_size": 32}
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    threads = {"OMP_NUM_THREADS": "2"}

    def sleeps_of(*outputs, env):
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_nvcsw
        lines = [["taskset", "-c", cpus, *job.invocation(output=output)[0]] for output in outputs]
        options = {"cwd": job.folder, "env": os.environ | ONE_HOST | env, "stdout": subprocess.DEVNULL}
        runs = [subprocess.Popen(line, **options) for line in lines]
        assert [run.wait(TIME_LIMIT_S) for run in runs] == [0] * len(runs)
        return (resource.getrusage(resource.RUSAGE_CHILDREN).ru_nvcsw - before) / len(runs)

    # With this policy, a thread sleeps at every barrier. One that spins hardly ever does.
    always = sleeps_of("passive", env=threads | {"OMP_WAIT_POLICY": "passive"})
    assert sleeps_of("a", "b", env=threads) > always / 4
    weights = [Run(job.folder / name, 0, "", "", 0).weights() for name in ("passive", "a")]
    assert_same_weights(*weights)
