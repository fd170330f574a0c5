import os
import sys
import tempfile
from pathlib import Path

# If pyarrow came first, it would load the system's libstdc++, which is too old for conda's PyTorch.
import h5py  # noqa: F401
import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "reference"))
pytest.register_assert_rewrite("harness", "interruptions")


@pytest.fixture(scope="session", autouse=True)
def core_of_its_own():
    """Keeps each worker of pytest-xdist to one core. A rank that waits yields its core, and would lose a
    whole time slice to another worker's process at each collective."""
    from harness import sharing_cores

    worker = os.environ.get("PYTEST_XDIST_WORKER")
    if worker is None:
        yield
        return
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[int(worker.removeprefix("gw")) % len(cores)]])
    with tempfile.TemporaryDirectory(prefix="mpi-", ignore_cleanup_errors=True) as folder:
        os.environ |= sharing_cores(folder)
        yield


@pytest.fixture(scope="session", autouse=True)
def cache_of_its_own(tmp_path_factory):
    """Keeps the tests' tokenizers out of the user's cache."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def experiment(tmp_path_factory):
    """Sets up a reference case, by name, in a folder of its own."""
    from harness import Experiment

    return lambda name: Experiment(name, tmp_path_factory.mktemp("experiment"))
