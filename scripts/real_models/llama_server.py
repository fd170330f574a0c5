"""llama.cpp's server, on loopback."""

import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from program import Failure, Json

HOST = "127.0.0.1"
SECONDS_TO_START = 120
# By default it rounds keys and values to FP16.
EXACT = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
GREEDY: Json = {"temperature": 0, "cache_prompt": False}


@dataclass(frozen=True)
class LlamaServer:
    port: int

    def ask(self, path: str, request: Json | None = None) -> Any:
        with closing(HTTPConnection(HOST, self.port, timeout=600)) as connection:
            connection.request("POST" if request else "GET", path, json.dumps(request) if request else None)
            response = connection.getresponse()
            if response.status != 200:
                raise Failure(f"llama-server answered {path} with {response.read()!r}")
            return json.load(response)

    def encode(self, text: str, add_special: bool = True) -> list[int]:
        return list(self.ask("/tokenize", {"content": text, "add_special": add_special})["tokens"])

    def encode_chat(self, messages: list[Json]) -> list[int]:
        return self.encode(self.ask("/apply-template", {"messages": messages})["prompt"])

    def complete(self, prompt: list[int], count: int, **options: Any) -> Json:
        request = GREEDY | {"prompt": prompt, "n_predict": count, "return_tokens": True} | options
        return dict(self.ask("/completion", request))

    def forced(self, prompt: list[int], token: int, **options: Any) -> Json:
        """One step, which gives this token."""
        return self.complete(prompt, 1, logit_bias=[[token, 1000]], **options)


@contextmanager
def serving(program: str, model: Path, context: int) -> Iterator[LlamaServer]:
    with socket.create_server((HOST, 0)) as probe:
        server = LlamaServer(probe.getsockname()[1])
    command = [program, "--model", str(model), "--host", HOST, "--port", str(server.port), "--offline"]
    command += ["--ctx-size", str(context), "--parallel", "1", "--threads", "1", *EXACT]
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            deadline = time.monotonic() + SECONDS_TO_START
            while process.poll() is None and time.monotonic() < deadline:
                with suppress(ConnectionError, Failure):
                    server.ask("/health")
                    break
                time.sleep(0.1)
            else:
                log.seek(0)
                raise Failure(f"llama-server did not start:\n{log.read().decode(errors='replace')[-2000:]}")
            yield server
        finally:
            process.kill()
