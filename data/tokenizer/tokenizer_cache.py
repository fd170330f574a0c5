"""Keeps what transformers has made of a tokenizer's files, since importing it outlasts a short command."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

MOST_FILES = 32
DIGEST_BYTES = hashlib.sha256().digest_size


def installation_of(package: str) -> bytes:
    spec = find_spec(package)
    if not spec or not spec.origin:
        raise ImportError(f"No module named {package!r}")
    first = Path(spec.origin)
    return f"{first} {first.stat().st_mtime_ns}".encode() + first.read_bytes()


class TokenizerCache:
    """It works as if it were empty wherever it cannot read or write."""

    def __init__(self, sources: list[bytes]) -> None:
        """`sources` are all that the texts follow from, apart from the packages."""
        self.stem: Path | None = None
        with suppress(OSError, ImportError, RuntimeError, ValueError):
            parts = [*sources, installation_of("transformers"), installation_of("tokenizers")]
            key = hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()
            home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
            self.stem = home / "lockstep/tokenizers" / key

    def get(self, name: str, make: Callable[[], str]) -> str:
        if not self.stem:
            return make()
        file = self.stem.with_suffix(f".{name}")
        with suppress(OSError):
            stored = file.read_bytes()
            if hashlib.sha256(stored[DIGEST_BYTES:]).digest() == stored[:DIGEST_BYTES]:
                return stored[DIGEST_BYTES:].decode()
        text = make()
        with suppress(OSError):
            store(file, text.encode())
        return text


def store(file: Path, content: bytes) -> None:
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    for old in sorted(file.parent.iterdir(), key=os.path.getmtime)[: 1 - MOST_FILES]:
        old.unlink(missing_ok=True)
    with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as partial:
        partial.write(hashlib.sha256(content).digest() + content)
    os.replace(partial.name, file)
