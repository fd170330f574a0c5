"""Where pip has put the program, and the environment that tells it which Python is its own."""

import os
import sys
from importlib.resources import files

PROGRAM = str(files("lockstep") / "bin" / "lockstep")
EMPTY_CONFIG = str(files("lockstep") / "empty.yaml")


def environment() -> dict[str, str]:
    return os.environ | {"LOCKSTEP_PYTHON": os.environ.get("LOCKSTEP_PYTHON") or sys.executable}
