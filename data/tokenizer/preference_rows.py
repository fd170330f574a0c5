"""Turns pairs of a chosen and a rejected answer into the rows of tokens that TRL's DPOTrainer trains on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from chat_answer import dropped
from chat_check import check_no_control_tokens, check_nothing_vanishes
from chat_message import Json, Refusal, missing_part, parts_of
from chat_rows import ChatEncoder

EQUAL, EMPTY = "whose two answers are equal", "with an empty answer"
NO_PROMPT = 'the pair has no prompt\nPut it under "prompt", or at the start of both answers.'


class Useless(Exception):
    """Why a pair teaches nothing."""


@dataclass
class PairTexts:
    texts: list[str]  # the prompt alone, and followed by either answer
    end: int  # the token that ends an answer
    is_plain: bool = False


def shared_length(*sequences: Sequence[Any]) -> int:
    differing = (
        place for place, items in enumerate(zip(*sequences, strict=False)) if items[1:] != items[:-1]
    )
    return next(differing, min(map(len, sequences)))


def implicit_prompt_length(chosen: Sequence[Any], rejected: Sequence[Any]) -> int:
    """Neither answer is left with nothing, and a space stays with the word after it."""
    length, shorter = shared_length(chosen, rejected), min(len(chosen), len(rejected))
    if length == shorter:
        return max(shorter - 1, 0)
    return length - 1 if length and chosen[length - 1] == " " else length


class PreferenceEncoder:
    def __init__(self, chats: ChatEncoder) -> None:
        self.chats, self.tokenizer = chats, chats.tokenizer

    def spell(self, chosen: Any, rejected: Any, prompt: str | None = None) -> PairTexts:
        if chosen == rejected:
            raise Useless(EQUAL)
        return (
            self.plain(prompt, chosen, rejected) if isinstance(chosen, str) else self.chat(chosen, rejected)
        )

    def plain(self, prompt: str | None, *answers: str) -> PairTexts:
        end = self.tokenizer.eos_token
        if not end:
            raise Refusal("the tokenizer has no end-of-text token, with which to end an answer")
        if prompt is None:
            prompt = answers[0][: implicit_prompt_length(*answers)]
            answers = tuple(answer[len(prompt) :] for answer in answers)
        if not all(answer.removesuffix(end).strip() for answer in answers):
            raise Useless(EMPTY)
        if not prompt:
            raise Refusal(NO_PROMPT)
        wholes = [prompt + answer.removesuffix(end) + end for answer in answers]
        return PairTexts([prompt, *wholes], self.tokenizer.eos_token_id, is_plain=True)

    def chat(self, *sides: Json) -> PairTexts:
        chats = [side["messages"] for side in sides]
        start = min(side.get("prompt_messages", implicit_prompt_length(*chats)) for side in sides)
        if any("prompt_messages" not in side and side["messages"][start]["role"] == "user" for side in sides):
            if chats[0][start] == chats[1][start]:
                raise Useless(EMPTY)
            raise Refusal(
                f"the two chats differ in message {start + 1}, before their answers\nGive both one prompt."
            )
        if not start:
            raise Refusal(NO_PROMPT)
        template = self.chats.template_for(sides[0]["options"])
        texts = [template.prompt(chats[0][:start])]
        for messages in chats:
            turns = [place for place in range(start, len(messages)) if messages[place]["role"] == "assistant"]
            if not any(text.strip() for place in turns for _, text in parts_of(messages[place])):
                raise Useless(EMPTY)
            check_nothing_vanishes(template, messages, turns)
            check_no_control_tokens(template, messages)
            texts.append(template.render(messages))
            if part := missing_part(messages[turns[-1]], texts[-1]):
                raise dropped(part, turns[-1] + 1)
        return PairTexts(texts, self.chats.encode(template.ending.ending)[-1])

    def rows(self, pairs: list[PairTexts]) -> list[Json]:
        start = self.tokenizer.bos_token
        texts = [
            (text, pair.is_plain and not (start and text.startswith(start)))
            for pair in pairs
            for text in pair.texts
        ]
        ids: dict[int, list[int]] = {}
        for is_framed in {is_framed for _, is_framed in texts}:
            places = [place for place, text in enumerate(texts) if text[1] == is_framed]
            batch = self.chats.encoder.encodings([texts[place][0] for place in places], is_framed=is_framed)
            ids.update(zip(places, (encoding.ids for encoding in batch), strict=True))
        return [
            masked(ids[3 * index], ids[3 * index + 1], ids[3 * index + 2], pair.end)
            for index, pair in enumerate(pairs)
        ]


def masked(prompt: list[int], chosen: list[int], rejected: list[int], end: int) -> Json:
    """A token that spans the end of the prompt belongs to the answers."""
    if chosen == rejected:
        return {"useless": EQUAL}
    start = shared_length(prompt, chosen, rejected)
    if start == min(len(chosen), len(rejected)):
        return {"useless": EMPTY}
    rows = [{"ids": ids, "mask": [0] * start + [1] * (len(ids) - start)} for ids in (chosen, rejected)]
    return {"rows": rows, "ends": [end]}
