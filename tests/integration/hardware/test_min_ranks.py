"""`launch --min-ranks`: which hosts it leaves out, and on what layout it goes on.

A script stands in for mpirun here. test_hosts.py and test_slurm.py have jobs that really lose a host.
"""

import json
import os
import re

import pytest

from harness import command_line
from interruptions import BITWISE

# Addresses, so that no name is looked up. Nothing is sent to them.
A, B, C, D = (f"198.51.100.{number}" for number in range(1, 5))

# Each attempt runs the next line of `attempts`, and the one after the last succeeds.
MPIRUN = r"""#!/bin/bash
words="$*"
[[ $* =~ --host\ ([^ ]*) ]] && hosts=${BASH_REMATCH[1]}
if [[ $* == *" probe "* ]]; then
  [[ -e ${hosts%:*}.down ]] && echo "ssh: no route to host" >&2 && exit 255
  exec echo "ready for ranks: ${words##*--device=} 1 90 $MEMORY"
fi
echo "$hosts${words##*output=run}" >> started
killed() {
  printf '%s\n' ---------- "mpirun noticed that process rank $1 on node x" ---------- >&2
  exit 137
}
lost() { touch "$1.down"; exit 1; }
failed() {
  mkdir -p run
  echo '{"version": 1, "state": "failed", "step": 1, "micro_batch_size": 2, "error": {"recoverable": true,
    "category": "'"$2"'", "rank": '"$3"', "message": "'"$4"'"}}' > new && mv new run/status.json
  exit "$1"
}
eval "$(sed -n "$(wc -l < started)p" attempts)"
"""


@pytest.fixture
def job(experiment):
    job = experiment("gpt2")
    job.invocation()  # writes experiment.yaml
    (job.folder / "bin").mkdir()
    (job.folder / "bin/mpirun").write_text(MPIRUN)
    (job.folder / "bin/mpirun").chmod(0o755)
    return job


def launch(job, attempts, *arguments, ranks=6, least=2, mpirun=("-H", f"{A}:2,{B}:2,{C}:2"), memory=2**40):
    (job.folder / "attempts").write_text("\n".join(attempts))
    options = ("-n", str(ranks), f"--min-ranks={least}", "experiment.yaml")
    line = command_line("launch", *options, *arguments, "output=run", "--", *mpirun)
    return job.execute(line, "run", {"PATH": f"{job.folder}/bin:{os.environ['PATH']}", "MEMORY": str(memory)})


def started(job):
    """For each attempt, its hosts and the overrides that `launch` added."""
    return (job.folder / "started").read_text().splitlines()


def peak(job, ranks, *overrides):
    run = job.command("plan", "experiment.yaml", "output=run", f"--ranks={ranks}", "--json", *overrides)
    return json.loads(run.succeeded().stdout)["peak_bytes"]


def test_hosts_that_cannot_be_reached_are_left_out_and_use_up_no_restarts(job):
    run = launch(job, [f"lost {B}", f"lost {A}"], "--max-restarts=0", "parallel.tensor=2").succeeded()
    assert started(job) == [f"{A}:2,{B}:2,{C}:2", f"{A}:2,{C}:2", f"{C}:2"]
    assert f"leaving out {B}, which cannot run ranks: ssh: no route to host" in run.stderr
    assert "going on with 4 of 6 ranks, as 2 data x 2 tensor" in run.stderr


def test_a_host_stays_after_one_kill_and_goes_after_two(job):
    launch(job, ["killed 2", "failed 7 distributed 3 'rank 3 on x does not respond'"]).succeeded()
    assert started(job) == [f"{A}:2,{B}:2,{C}:2", f"{A}:2,{B}:2,{C}:2", f"{A}:2,{C}:2"]


@pytest.mark.parametrize(
    ("attempt", "least"),
    [("killed 2", 6), ("failed 7 distributed 2 'MPI_Wait failed'", 2)],
    ids=["it is needed", "its rank only noticed"],
)
def test_a_host_that_may_be_sound_stays(job, attempt, least):
    launch(job, [attempt] * 2, least=least).succeeded()
    assert started(job) == [f"{A}:2,{B}:2,{C}:2"] * 3


def test_a_spare_host_of_a_hostfile_replaces_one_with_a_device_error(job):
    (job.folder / "hosts").write_text(f"# ours\n{A} slots=2\n\n{B}\n{B} max_slots=1 # again\n{C} slots = 2\n")
    run = launch(job, ["failed 6 device 1 'a wrong sum'"], ranks=4, mpirun=("--hostfile", "hosts"))
    assert started(job) == [f"{A}:2,{B}:2", f"{B}:2,{C}:2"]
    assert f"leaving out {A}, where rank 1 had a device error" in run.succeeded().stderr


def test_mpiruns_own_host_has_the_first_ranks(job):
    launch(job, ["failed 6 device 0 'a wrong sum'"], ranks=4, mpirun=("-H", f"{A}:2,127.0.0.1:2")).succeeded()
    assert started(job) == [f"127.0.0.1:2,{A}:2", f"{A}:2"]


def test_too_few_ranks_end_the_job(job):
    run = launch(job, [f"lost {C}"], least=5).failed(
        "distributed", "4 ranks", "--min-ranks is 5", f"Left out {C}"
    )
    assert run.status()["state"] == "failed"
    assert len(started(job)) == 1


def test_the_users_layout_is_kept_even_if_ranks_stay_idle(job):
    layout = ("parallel.tensor=2", "parallel.pipeline=2")
    launch(job, [f"lost {D}"], *layout, ranks=8, mpirun=("-H", f"{A},{B},{C},{D}")).succeeded()
    assert started(job) == [f"{A}:2,{B}:2,{C}:2,{D}:2", f"{A}:2,{B}:2"]


def test_a_layout_that_no_longer_divides_the_ranks_gives_way_to_one_that_trains(job):
    layout = ("parallel.tensor=2", "parallel.pipeline=2")
    launch(job, [f"lost {A}"], *layout, ranks=4, mpirun=("-H", f"{A}:2,{B}:2")).succeeded()
    hosts, *overrides = started(job)[1].split()
    assert hosts == f"{B}:2"
    assert overrides
    assert peak(job, 2, *layout, *overrides) > 0


def test_a_bitwise_job_keeps_its_groups(job):
    layout = (*BITWISE, "parallel.tensor=2", "parallel.pipeline=2")
    run = launch(job, [f"lost {A}"], *layout, ranks=4, mpirun=("-H", f"{A}:2,{B}:2"))
    run.failed("distributed", "no layout of at least 2", "train.bitwise")


def test_a_bitwise_job_saves_memory_by_zero_alone(job):
    on_gpus = (*BITWISE, "device=cuda")  # A CPU rank's reserve varies from process to process.
    sharded = peak(job, 4, *on_gpus, "parallel.zero=1")
    assert sharded < peak(job, 4, *on_gpus)
    launch(job, [f"lost {A}"], *on_gpus, memory=sharded).succeeded()
    assert re.fullmatch(rf"{B}:2,{C}:2 parallel.zero=[123]", started(job)[1])


def test_a_bitwise_job_never_gets_a_smaller_micro_batch(job):
    run = launch(job, ["failed 4 memory 0 'no room'"], "train.bitwise=true", "train.micro_batch_size=2")
    assert (run.code, len(started(job))) == (4, 1)


@pytest.mark.parametrize(
    ("least", "mpirun", "word"),
    [
        (7, ("-H", f"{A}:6"), "--min-ranks is 7"),
        (2, ("-H", f"{A}:six"), "six"),
        (2, ("-H", f"{A}:3,{B}:3"), "tensor groups"),
        (2, ("--hostfile", "absent"), "absent"),
        (2, ("-H", f"{A}:4,{B}:2", "--map-by", "node"), "--map-by"),
    ],
)
def test_a_mistake_is_refused_before_mpirun_starts(job, least, mpirun, word):
    launch(job, [], "parallel.tensor=2", least=least, mpirun=mpirun).failed("config", word)
    assert not (job.folder / "started").exists()
