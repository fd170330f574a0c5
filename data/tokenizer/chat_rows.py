"""Turns a chat into rows of tokens, in which each answer follows exactly the prompt that serving gives it."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from chat_answer import Answer
from chat_check import check_no_control_tokens, check_nothing_vanishes
from chat_message import Json, Refusal, split_reasoning
from chat_template import ChatTemplate
from text_encoder import TextEncoder, direct_backend

# Up to so many answers, every prompt is rendered and encoded in full.
FEW_ANSWERS = 4
# How many characters before a border can decide whether a token spans it.
CONTEXT = 64


@dataclass
class Row:
    ids: list[int] = field(default_factory=list)
    answers: dict[int, range] = field(default_factory=dict)  # the places of their tokens, by message
    text: str = ""  # what the tokens spell

    def add_answer(self, ids: list[int], message: int) -> None:
        self.answers[message] = range(len(self.ids), len(self.ids) + len(ids))
        self.ids += ids


class ChatEncoder:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.encoder = TextEncoder(lambda: tokenizer, lambda: direct_backend(tokenizer))
        self.added_ids = set(tokenizer.added_tokens_decoder)
        self.templates: dict[str, ChatTemplate] = {}

    def template_for(self, options: Json) -> ChatTemplate:
        source = self.tokenizer.get_chat_template(tools=options.get("tools"))
        if source not in self.templates:
            self.templates[source] = ChatTemplate(self.tokenizer, source, options)
        return self.templates[source].given(options)

    def has_probed_all(self) -> bool:
        """A template is probed with the options of the first chat that takes it."""
        given = self.tokenizer.chat_template
        return bool(self.templates) and (isinstance(given, str) or set(given.values()) <= set(self.templates))

    def prompt(self, history: list[Json], options: Json) -> list[int]:
        template = self.template_for(options)
        return list(template.apply(history, add_generation_prompt=True, return_dict=True)["input_ids"])

    def chat(self, messages: list[Json], answers: list[int], options: Json) -> Json:
        """`answers` are the places of the messages that carry loss."""
        template = self.template_for(options)
        check_nothing_vanishes(template, messages, answers)
        check_no_control_tokens(template, messages[: answers[-1] + 1])
        joined = self.joined_row(template, messages, answers) if len(answers) > FEW_ANSWERS else None
        rows = [joined] if joined else self.rows(template, messages, answers)
        ends = {row.ids[places[-1]] for row in rows for places in row.answers.values()}
        if not ends <= self.added_ids:
            raise Refusal(
                "the tokenizer splits the token that ends a turn, so the model would never stop\n"
                "Give --chat-template a template that ends turns with {{ eos_token }}."
            )

        # What follows the last answer carries no loss, but makes an ordinary chat's row transformers' own.
        whole, last = template.try_to_render(messages), rows[-1]
        if whole.startswith(last.text) and whole != last.text:
            last.ids += self.encode_after(last.text, whole[len(last.text) :]) or []
        masks = [self.mask(template, messages, row) for row in rows]
        kept = [{"ids": row.ids, "mask": mask} for row, mask in zip(rows, masks, strict=True) if any(mask)]
        return {"rows": kept, "ends": sorted(ends)}

    def rows(self, template: ChatTemplate, messages: list[Json], answers: list[int]) -> list[Row]:
        """An answer shares the row of the one before if that row is the start of its prompt."""
        rows: list[Row] = []
        for index in answers:
            answer = Answer(template, messages[:index], messages[index], index + 1)
            ids, completion = self.encode(answer.prompt), answer.completion()
            if not ids:
                raise Refusal(f"message {index + 1} has an empty prompt\nPut a user's message before it.")
            if not rows or ids[: len(rows[-1].ids)] != rows[-1].ids:
                rows.append(Row())
            rows[-1].ids, rows[-1].text = ids, answer.prompt + completion
            rows[-1].add_answer(self.encode_completion(answer.prompt, completion), index)
        return rows

    def joined_row(self, template: ChatTemplate, messages: list[Json], answers: list[int]) -> Row | None:
        """The same in linear time, if one row holds the whole chat.

        Each turn is rendered after only the chat's start and the answer before it. The pieces must then
        add up to the real prompt of the last answer, token for token.
        """
        start = messages[: answers[0]]
        [row] = self.rows(template, messages, answers[:1])
        first_prompt, known = template.prompt(start), row.text
        with suppress(Refusal):
            for previous, index in zip(answers, answers[1:], strict=False):
                answer = Answer(template, start + messages[previous:index], messages[index], index + 1)
                if not answer.prompt.startswith(known):
                    return None
                completion = answer.completion()
                between = self.encode_after(known, answer.prompt[len(known) :])
                ids = self.encode_after(answer.prompt, completion)
                if between is None or not ids:
                    return None
                row.ids += between
                row.add_answer(ids, index)
                known = first_prompt + completion
            [last] = self.rows(template, messages, answers[-1:])
            row.text = last.text
            return row if row.ids == last.ids and last.answers.items() <= row.answers.items() else None
        return None

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self.encoder.encodings([text])[0].ids
        return ids

    def encode_after(self, before: str, text: str) -> list[int] | None:
        """The tokens that `text` adds, unless it changes those before it."""
        first, both = self.encode(before[-CONTEXT:]), self.encode(before[-CONTEXT:] + text)
        return both[len(first) :] if both[: len(first)] == first else None

    def encode_completion(self, prompt: str, completion: str) -> list[int]:
        if ids := self.encode_after(prompt, completion):
            return ids
        # A token would span the border, but serving fixes the prompt's tokens. The completion is encoded
        # after something else, since some tokenizers put a space before a text of its own.
        context, decode = prompt[-CONTEXT:], self.tokenizer.decode
        choices = [
            self.encode_after(other, completion) for other in ("\n", self.tokenizer.eos_token or "", "")
        ]
        wanted = decode(self.encode(context + completion))
        return max(filter(None, choices), key=lambda ids: decode(self.encode(context) + ids) == wanted)

    def mask(self, template: ChatTemplate, messages: list[Json], row: Row) -> list[int]:
        """Generation markers can leave out a whole answer or its reasoning, but nothing else."""
        marked, last = [1] * len(row.ids), max(row.answers)
        if template.has_markers:
            theirs = template.apply(messages[: last + 1], return_dict=True, return_assistant_tokens_mask=True)
            if theirs["input_ids"][: row.answers[last][-1]] == row.ids[: row.answers[last][-1]]:
                marked[: len(theirs["assistant_masks"])] = theirs["assistant_masks"]
        mask = [0] * len(row.ids)
        for index, places in row.answers.items():
            first = next((place for place in places if marked[place]), places.stop)
            if places.start < first < places.stop:
                reasoning = split_reasoning(messages[index])[0].strip()
                if not reasoning or reasoning not in self.tokenizer.decode(row.ids[places.start : first]):
                    first = places.start
            mask[first : places.stop] = [1] * (places.stop - first)
        return mask
