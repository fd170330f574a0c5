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


def make_pairs(count: int) -> str:
    """As JSONL. The rejected answer names another aisle."""
    chance = random.Random(2)
    lines = []
    for question, answer in make_chats(count):
        text = answer["content"]
        right = text.split("aisle ")[1][0]
        wrong = chance.choice([part[0].upper() for part in PARTS if part[0].upper() != right])
        rejected = answer | {"content": text.replace(f"aisle {right}", f"aisle {wrong}")}
        lines.append(json.dumps({"prompt": [question], "chosen": [answer], "rejected": [rejected]}) + "\n")
    return "".join(lines)


def as_jsonl(chats: list[Chat]) -> str:
    return "".join(json.dumps({"messages": chat}) + "\n" for chat in chats)
