"""Shares records among forks of this process, since chat templates run in Python and so on one core."""

import os
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any

MOST_PROCESSES = 8
# Fewer records are done before a fork has paid for itself.
FEWEST_RECORDS = 128


class Workers:
    def __init__(self, work: Callable[[list[str]], list[Any]]) -> None:
        self.work = work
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

    def __call__(self, records: list[str]) -> list[Any]:
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        if len(records) < FEWEST_RECORDS:
            return self.work(records)
        while len(self.links) + 1 < min(len(os.sched_getaffinity(0)), MOST_PROCESSES):
            self.fork()
        step = len(self.links) + 1
        for first, link in enumerate(self.links, 1):
            link.send(records[first::step])
        results: list[Any] = [None] * len(records)
        try:
            results[::step] = self.work(records[::step])
        finally:
            replies = [link.recv() for link in self.links]
        for first, reply in enumerate(replies, 1):
            # What has failed is done again here, which raises its error.
            results[first::step] = reply or self.work(records[first::step])
        return results
