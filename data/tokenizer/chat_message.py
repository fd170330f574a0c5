"""The parts of a message in transformers' spelling: its text, its reasoning and its calls of tools."""

import json
import re
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
OPEN_THOUGHT, CLOSE_THOUGHT = "<think>", "</think>"


class Refusal(Exception):
    """Why a chat cannot be trained as it would be served, and on a second line what to do."""


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def function_of(call: Json) -> Json:
    """Of a call or a tool. Either may come without OpenAI's wrapping."""
    function: Json = call.get("function", call)
    return function


def with_function(call: Json, **changes: Any) -> Json:
    return call | ({"function": call["function"] | changes} if "function" in call else changes)


def arguments_of(call: Json) -> Json:
    """OpenAI's data has them as JSON in a string."""
    arguments = function_of(call).get("arguments") or {}
    try:
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        parsed = None
    if not isinstance(parsed, dict):
        raise Refusal(
            f"a call's arguments are not a JSON object: {as_text(arguments)[:60]}\n"
            "Correct or remove the chat."
        )
    return parsed


def split_reasoning(message: Json) -> tuple[str, str]:
    """An answer's reasoning, under a key of its own or in tags, and the rest of its text."""
    for key in REASONING_KEYS:
        if message.get(key):
            return as_text(message[key]), message["content"]
    thought, found, rest = message["content"].partition(CLOSE_THOUGHT)
    return (thought.lstrip().removeprefix(OPEN_THOUGHT), rest) if found else ("", thought)


def with_reasoning(message: Json, reasoning: str, content: str) -> Json:
    """Under all the keys that templates read, or under none if it is empty."""
    others = {key: value for key, value in message.items() if key not in REASONING_KEYS}
    return others | dict.fromkeys(REASONING_KEYS if reasoning else (), reasoning) | {"content": content}


def parts_of(message: Json) -> Iterator[tuple[str, str]]:
    """What the model must write for an answer: a name and a text for each part."""
    reasoning, content = split_reasoning(message)
    yield "the reasoning", reasoning
    yield "the text", content
    for call in message.get("tool_calls", ()):
        yield "a tool call", function_of(call)["name"]
        # Templates escape values in many ways, but leave plain words alone.
        for value in arguments_of(call).values():
            if isinstance(value, str) and value.isascii() and value.isalnum():
                yield "an argument of a call", value


def missing_part(message: Json, text: str) -> str | None:
    """The name of a part of the answer that the text lacks. Templates may trim parts, or quote them."""

    def squeezed(words: str) -> str:
        return re.sub(r"\s+", "", words)

    for name, part in parts_of(message):
        forms = (part, json.dumps(part, ensure_ascii=False)[1:-1])
        if part not in text and not any(squeezed(form) in squeezed(text) for form in forms):
            return name
    return None
