"""How the readers in Python talk to python_reader.cpp.

Standard input is a socket. A request is a line of JSON. Each of its replies is such a line too, followed by
as many bytes as that says.
"""

import json
import sys
from collections.abc import Callable, Iterable
from typing import Any

Reply = tuple[dict[str, Any], bytes]


def cause_of(error: Exception) -> str:
    return (str(error) or type(error).__name__).encode(errors="replace").decode()


def serve(answer: Callable[..., Iterable[Reply]]) -> None:
    """`answer` takes the keys of a request."""
    requests = sys.stdin.buffer
    with open(requests.fileno(), "wb", closefd=False) as replies:

        def send(facts: dict[str, Any], content: bytes = b"") -> None:
            replies.write(json.dumps(facts | {"bytes": len(content)}).encode() + b"\n")
            replies.write(content)
            replies.flush()

        for line in requests:
            try:
                for reply in answer(**json.loads(line)):
                    send(*reply)
            except ImportError as error:
                send({"missing": cause_of(error)})
            except Exception as error:
                send({"error": cause_of(error)})
