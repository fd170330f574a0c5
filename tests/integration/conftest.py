import os
import sys
import tempfile
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "reference"))
pytest.register_assert_rewrite("harness", "interruptions")


@pytest.fixture(scope="session", autouse=True)
def core_of_its_own():
    """Keeps each worker of pytest-xdist to one core. A rank that waits yields its core, and would lose a
    whole time slice to another worker's process at each collective."""
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    if worker is None:
        yield
        return
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[int(worker.removeprefix("gw")) % len(cores)]])
    # Two mpiruns race to make and remove the folder that they would share.
    with tempfile.TemporaryDirectory(prefix="mpi-", ignore_cleanup_errors=True) as folder:
        os.environ |= {
            "OMPI_MCA_orte_tmpdir_base": folder,
            "OMPI_MCA_hwloc_base_binding_policy": "none",
            "OMPI_MCA_mpi_yield_when_idle": "1",
            "PRTE_MCA_prte_tmpdir_base": folder,  # Open MPI 5 has other names
            "PRTE_MCA_hwloc_default_binding_policy": "none",
        }
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Before -m selects: what runs on a stand-in for a cluster waits for its daemons by the clock."""
    for item in items:
        if {"hosts", "cluster"} & set(item.fixturenames):
            item.add_marker(pytest.mark.alone)


@pytest.fixture
def experiment(tmp_path_factory):
    """Sets up a reference case, by name, in a folder of its own."""
    from harness import Experiment

    return lambda name: Experiment(name, tmp_path_factory.mktemp("experiment"))
