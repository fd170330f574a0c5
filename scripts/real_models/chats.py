"""Chats whose answers follow a pattern that no published model knows."""

import json
import random

Chat = list[dict[str, str]]

PARTS = ["bolt", "gasket", "hinge", "lever", "pulley", "rivet", "spring", "valve"]


def make_chats(count: int) -> list[Chat]:
    """No two are the same."""
    chance = random.Random(1)
    chats = []
    for number in chance.sample(range(100, 1000), count):
        part = chance.choice(PARTS)
        question = f"Where is {part} {number}?"
        answer = f"Stock report: {part} {number} is in aisle {part[0].upper()}. Over and out."
        chats.append([{"role": "user", "content": question}, {"role": "assistant", "content": answer}])
    return chats


def as_jsonl(chats: list[Chat]) -> str:
    return "".join(json.dumps({"messages": chat}) + "\n" for chat in chats)
