"""Checks rows against transformers' prompts, with none of Lockstep's code."""

import copy
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, product
from typing import Any

from samples import Json, Sample

# trl has only the templates, so their tokens are told by their looks.
SPECIAL = r"<[|｜][^<>\s]+>|<\w+\|>|<(?:start|end)_of_\w+>|\[/?[A-Z_]{4,}\]"
ADDED = ["<think>", "</think>", "<tool_call>", "</tool_call>", "</assistant>"]


def tokenizer_for(template: str) -> Any:
    """Bytes, the template's tokens, and merges of white space that can span the end of a prompt."""
    import tokenizers
    import transformers

    library: Any = tokenizers
    symbols = [*sorted(library.pre_tokenizers.ByteLevel.alphabet()), "ĊĊ", "ĠR"]
    model = library.models.BPE({symbol: id for id, symbol in enumerate(symbols)}, [("Ċ", "Ċ"), ("Ġ", "R")])
    backend = library.Tokenizer(model)
    backend.pre_tokenizer = library.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.decoder = library.decoders.ByteLevel()
    backend.add_special_tokens(sorted(set(re.findall(SPECIAL, template))))
    backend.add_tokens(ADDED)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def spellings(history: list[Json]) -> Iterator[list[Json]]:
    """Some templates read only lists of parts, and some only arguments in a string."""
    for has_parts, has_objects in product((False, True), (True, False)):
        messages = copy.deepcopy(history)
        for message in messages:
            if has_parts:
                message["content"] = [{"type": "text", "text": message["content"]}]
            for call in message.get("tool_calls", ()) if has_objects else ():
                call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        yield messages


def served_prompt(tokenizer: Any, history: list[Json], options: Json) -> list[int]:
    for messages in spellings(history):
        with suppress(Exception):  # a template can raise anything
            encoded = tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_dict=True, **options
            )
            if "Ask0q" in tokenizer.decode(encoded["input_ids"]):
                return list(encoded["input_ids"])
    return []


def fault_in(rows: list[Json], sample: Sample, tokenizer: Any) -> str | None:
    prompts = []
    for place, words in sample.answers.items():
        prompt = served_prompt(tokenizer, sample.messages[:place], sample.options)
        prompts.append(tokenizer.decode(prompt))
        answers = [ids for row in rows for ids in trained_after(prompt, row)]
        if len(answers) != 1:
            return f"{len(answers)} rows train message {place + 1} after its prompt"
        text = tokenizer.decode(answers[0])
        if any(text.count(word) == 0 for word in words) or '\\"city' in text:
            return f"message {place + 1} is trained as {text!r}"
        if answers[0][-1] not in tokenizer.added_tokens_decoder:
            return f"message {place + 1} ends with no token to stop at: {text!r}"
    trained = [tokenizer.decode(ids) for row in rows for ids in runs_of(row)]
    for word in sample.context:
        if not any(word in prompt for prompt in prompts):
            return f"no prompt has {word}"
        if any(word in text for text in trained):
            return f"{word} carries loss"
    return None


def runs_of(row: Json) -> list[list[int]]:
    groups = groupby(zip(row["ids"], row["mask"], strict=True), key=lambda pair: pair[1])
    return [[id for id, _ in group] for has_loss, group in groups if has_loss]


def trained_after(prompt: list[int], row: Json) -> list[list[int]]:
    """The first run with loss after the prompt, if the row starts with that and no question lies between."""
    rest = {key: values[len(prompt) :] for key, values in row.items()}
    starts_with_prompt = bool(prompt) and row["ids"][: len(prompt)] == prompt
    return runs_of(rest)[:1] if starts_with_prompt and rest["mask"][:1] == [1] else []
