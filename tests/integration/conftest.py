import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "reference"))
pytest.register_assert_rewrite("harness", "interruptions")


@pytest.fixture
def experiment(tmp_path_factory):
    """Sets up a reference case, by name, in a folder of its own."""
    from harness import Experiment

    return lambda name: Experiment(name, tmp_path_factory.mktemp("experiment"))
