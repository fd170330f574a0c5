"""Shares records among forks of this process, since chat templates run in Python and so on one core."""

import os
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

MOST_PROCESSES = 8
# Less work is done before a fork has paid for itself.
FEWEST_RECORDS = 128
FEWEST_CHARACTERS = 1 << 17


class Workers:
    def __init__(self, work: Callable[[list[str]], list[Any]], is_settled: Callable[[], bool]) -> None:
        """`is_settled` tells whether a record's result can no longer depend on those before it."""
        self.work, self.is_settled = work, is_settled
        self.links: list[Connection] = []

    def fork(self) -> None:
        ours, theirs = Pipe()
        if os.fork():
            theirs.close()
            self.links.append(ours)
            return
        # A worker ends when its link does, so it must hold no other end.
        try:
            for link in (ours, *self.links):
                link.close()
            os.close(0)
            while True:
                records = theirs.recv()
                try:
                    theirs.send(self.work(records))
                except Exception:
                    theirs.send(None)
        finally:
            os._exit(0)

    def reply_of(self, link: Connection) -> Any:
        try:
            return link.recv()
        except (EOFError, OSError):
            self.links.remove(link)
            return None

    def __call__(self, records: list[str]) -> list[Any]:
        first = [] if self.is_settled() else self.work(records[:1])
        rest = records[len(first) :]
        if not rest:
            return first
        is_much = len(rest) >= FEWEST_RECORDS or sum(map(len, rest)) >= FEWEST_CHARACTERS
        return first + (self.shared(rest) if is_much and self.is_settled() else self.work(rest))

    def shared(self, records: list[str]) -> list[Any]:
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        while len(self.links) + 1 < min(len(os.sched_getaffinity(0)), MOST_PROCESSES):
            self.fork()
        step = len(self.links) + 1
        for first, link in enumerate(self.links, 1):
            with suppress(OSError):
                link.send(records[first::step])
        results: list[Any] = [None] * len(records)
        try:
            results[::step] = self.work(records[::step])
        finally:
            replies = [self.reply_of(link) for link in list(self.links)]
        for first, reply in enumerate(replies, 1):
            # What has failed is done again here, which raises its error.
            results[first::step] = reply or self.work(records[first::step])
        return results
