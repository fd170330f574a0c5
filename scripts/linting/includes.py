"""What each file includes, found by reading it. That is far quicker than asking the preprocessor."""

import re
from functools import cache
from pathlib import Path

# One of our headers, or the name of another's.
Header = Path | str

DIRECTIVE = re.compile(r'^ *# *(?!pragma once)(?:include *[<"](.+?)[>"])?', re.MULTILINE)


class Includes:
    def __init__(self, root: Path, folders: list[Path]) -> None:
        self.folders = folders
        self.root = root
        self.directives = cache(self.read_directives)
        self.find = cache(self.look_up)

    def look_up(self, name: str, beside: Path) -> Header:
        found = (folder / name for folder in (beside, *self.folders) if (folder / name).is_file())
        path = next(found, Path("/")).resolve()
        return path if path.is_relative_to(self.root) else name

    def read_directives(self, file: Path) -> list[Header | None]:
        """With None for each that is not an #include."""
        return [
            self.find(name, file.parent) if name else None for name in DIRECTIVE.findall(file.read_text())
        ]

    def closure(self, file: Path, only_certain: bool) -> set[Header]:
        found: set[Header] = set()
        unread = [file]
        while unread:
            for header in self.directives(unread.pop()):
                if header is None and only_certain:
                    break
                if header is not None and header not in found:
                    found.add(header)
                    unread += [header] if isinstance(header, Path) else []
        return found - {file}

    def ours(self, file: Path) -> set[Path]:
        """All of our headers that it may include, directly or not."""
        return {header for header in self.closure(file, only_certain=False) if isinstance(header, Path)}

    def certain(self, file: Path) -> frozenset[Header]:
        """The headers that it includes, directly or not, ahead of any #if or #define that may matter."""
        return frozenset(self.closure(file, only_certain=True))
