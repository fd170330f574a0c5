"""Writes seeded chats whose lengths in tokens are log-normal, as those of real collections are."""

import functools
import json
import math
import random
from pathlib import Path
from statistics import NormalDist
from typing import Any

# Each is one token in the tokenizers of today's models.
TEXT = """
the of and to in is that it for on with as was at by this be from or have an they which one you had not but
what all were when we there can your said each she do how their if will up other about out many then them
these so some her would make like him into time has look two more write go see number no way could people my
than first water been call who its now find long down day did get come made may part over new sound take only
little work know place year live me back give most very after thing our just name good sentence man think say
"""
WORDS = TEXT.split()
TOKENS_A_TURN = 600
"""A chat has one more question and answer for each so many."""

Chat = list[dict[str, str]]


def chat_lengths(count: int, median: int, longest: int) -> list[int]:
    """Evenly spaced quantiles, so that the median and the longest do not depend on luck."""
    scores = [NormalDist().inv_cdf((index + 0.5) / count) for index in range(count)]
    sigma = math.log(longest / median) / (scores[-1] or 1)
    return [round(median * math.exp(sigma * score)) for score in scores]


def chat_of(sizes: list[int], chance: random.Random) -> Chat:
    """Messages of so many words, from the user and the assistant in turn."""
    return [
        {"role": ("user", "assistant")[index % 2], "content": " ".join(chance.choices(WORDS, k=size))}
        for index, size in enumerate(sizes)
    ]


def shuffled_lengths(count: int, median: int, longest: int, chance: random.Random) -> list[int]:
    return [max(1, length) for length in chance.sample(chat_lengths(count, median, longest), count)]


def write_pairs(path: Path, count: int, median: int, longest: int, chance: random.Random) -> None:
    """Prompts with a chosen and a rejected answer. The three lengths, in words, are independent."""
    lengths = [shuffled_lengths(count, median, longest, chance) for _ in range(3)]
    with path.open("w") as file:
        for asked, first, second in zip(*lengths, strict=True):
            prompt, chosen, _, rejected = chat_of([asked, first, 0, second], chance)
            print(json.dumps({"prompt": [prompt], "chosen": [chosen], "rejected": [rejected]}), file=file)


def write_chats(path: Path, tokenizer: Any, lengths: list[int], seed: int, first: int) -> None:
    """The `first` shortest come first, for a cheap warm-up. A chat is never shorter than its template."""
    chance = random.Random(seed)

    @functools.cache
    def least_tokens(turns: int) -> int:
        text = tokenizer.apply_chat_template(chat_of([1, 1] * turns, chance), tokenize=False)
        return len(tokenizer.encode(text, add_special_tokens=False))

    ordered = sorted(lengths)
    with path.open("w") as file:
        for length in ordered[:first] + chance.sample(ordered[first:], len(ordered) - first):
            turns = 1 + length // TOKENS_A_TURN
            sizes = [1, 1] * turns
            # On average an answer is twice as long as its question.
            weights = [chance.uniform(0.5, 1.5) * share for share in (1, 2) * turns]
            for index in chance.choices(range(len(sizes)), weights, k=max(0, length - least_tokens(turns))):
                sizes[index] += 1
            print(json.dumps({"messages": chat_of(sizes, chance)}), file=file)
