"""What `track` needs of a tracker, and how it fails."""

from collections.abc import Sequence
from typing import Protocol

from run_files import Json, Line, Status

EXIT_CODES = {"config": 2, "data": 3, "io": 8}


class Failure(Exception):
    def __init__(self, category: str, message: str) -> None:
        super().__init__(message)
        self.category = category


class Unreachable(Exception):
    """The tracker may answer later."""


class TrackedRun(Protocol):
    """Opening one makes it in the tracker, or asks how far it has got."""

    def send(self, lines: Sequence[Line]) -> bool:
        """Sends what the tracker lacks of these, and says whether there was any."""

    def set_config(self, config: Json) -> None: ...

    def close(self, status: Status) -> None: ...
