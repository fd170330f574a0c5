"""A chat template, and what small made-up chats reveal of it: the spelling it reads and how a turn ends."""

import copy
import os
import re
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import Any

from chat_message import Json, Refusal, arguments_of, as_text, function_of, with_function

# Stands in for a part of a message, to show where a template puts that.
PROBE = "LockstepProbe7c1e09d4"
OTHER_TEMPLATE = "Give --chat-template a template that does"

QUESTION: Json = {"role": "user", "content": "LockstepQuestion"}
ANSWER: Json = {"role": "assistant", "content": PROBE}
FUNCTION: Json = {"name": "lockstep", "arguments": {"key": PROBE}}
CALL: Json = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"type": "function", "id": "lockstep1", "function": FUNCTION}],
}
RESULT: Json = {"role": "tool", "name": "lockstep", "tool_call_id": "lockstep1", "content": "LockstepResult"}


class TemplateFailure(Refusal):
    pass


class ChatTemplate:
    def __init__(self, tokenizer: Any, source: str, options: Json) -> None:
        """`options` are apply_chat_template's, such as tools, since some templates fail without any."""
        self.tokenizer, self.source, self.options = tokenizer, source, options
        added = [token for token in tokenizer.added_tokens_decoder.values() if token.content.strip()]
        self.added = {token.content for token in added}
        self.special = {token.content for token in added if token.special}
        self.has_markers = bool(re.search(r"\{%[-+]?\s*generation\s*[-+]?%\}", source))

        self.reads_parts = self.reads_text_arguments = False
        self.no_content: str | None = ""
        self.find_spelling()
        # Unlike `options`, this is shared with the copies, so the template is probed once.
        self.ending = TurnEnding(self)

    def find_spelling(self) -> None:
        def shows_probe(*messages: Json) -> bool:
            text = self.try_to_render(list(messages))
            return PROBE in text and repr(FUNCTION["arguments"]) not in text

        for self.reads_parts in (False, True, False):  # noqa: B020  # the last is the default
            if shows_probe(QUESTION, ANSWER):
                break
        for self.reads_text_arguments, self.no_content in (*product((False, True), ("", None)), (False, "")):
            if shows_probe(QUESTION, CALL):
                break

    def given(self, options: Json) -> "ChatTemplate":
        template = copy.copy(self)
        template.options = options
        return template

    def spelled(self, message: Json) -> Json:
        if self.reads_parts:
            message = message | {"content": [{"type": "text", "text": message["content"]}]}
        if "tool_calls" not in message:
            return message

        def spelled_call(call: Json) -> Json:
            arguments = arguments_of(call)
            text = as_text(function_of(call).get("arguments") or arguments)
            return with_function(call, arguments=text if self.reads_text_arguments else arguments)

        calls = [spelled_call(call) for call in message["tool_calls"]]
        return message | {"content": message["content"] or self.no_content, "tool_calls": calls}

    def apply(self, messages: list[Json], **options: Any) -> Any:
        spelled = [self.spelled(message) for message in messages]
        try:
            return self.tokenizer.apply_chat_template(
                spelled, chat_template=self.source, **self.options, **options
            )
        except ImportError:
            raise
        except Exception as error:  # a template can raise anything
            raise TemplateFailure(
                f"the chat template fails: {str(error) or repr(error)}\n"
                "Correct or remove the chat, or give --chat-template a template that takes it."
            ) from error

    def render(self, messages: list[Json]) -> str:
        return str(self.apply(messages, tokenize=False))

    def prompt(self, history: list[Json]) -> str:
        """What serving gives the model."""
        return str(self.apply(history, tokenize=False, add_generation_prompt=True))

    def try_to_render(self, messages: list[Json]) -> str:
        with suppress(TemplateFailure):
            return self.render(messages)
        return ""


class TurnEnding:
    """Makes each answer end with a token at which generation can stop."""

    def __init__(self, template: ChatTemplate) -> None:
        self.template = template

    def after_probe(self, *messages: Json) -> str:
        return self.template.try_to_render([QUESTION, *messages]).rpartition(PROBE)[2]

    def tokens_in(self, text: str) -> list[tuple[int, str]]:
        """The special tokens with their places, or else the added ones."""
        for tokens in (self.template.special, self.template.added):
            if found := sorted((text.find(token), token) for token in tokens if token in text):
                return found
        return []

    def opener_in(self, following: str) -> str | None:
        """The special token with which a text starts."""
        return max(filter(following.lstrip().startswith, self.template.special), key=len, default=None)

    @cached_property
    def closing(self) -> str:
        """What the template writes after the text of a chat's last answer."""
        return self.after_probe(ANSWER)

    @cached_property
    def ending(self) -> str:
        """What the model writes in place of that."""
        template, following = self.template, self.after_probe(ANSWER, QUESTION)
        if found := self.tokens_in(self.closing):
            # What only the last turn has, such as an end of the whole text, is not the turn's.
            shared = self.tokens_in(os.path.commonprefix([self.closing, following]))
            always_prompts = template.render([QUESTION]) == template.prompt([QUESTION])
            place, token = shared[-1] if shared and not always_prompts else found[0]
            return self.closing[:place] + token
        if self.closing.strip():
            raise Refusal(
                f"the chat template ends a turn with {self.closing.strip()!r}, which is no special token "
                "of the tokenizer, so the model would never stop\n"
                "Give --chat-template a template that ends turns with {{ eos_token }}."
            )
        # Some models stop where they would begin the next speaker's turn.
        if opener := self.opener_in(following):
            return following[: following.find(opener)] + opener
        if template.tokenizer.eos_token:
            return str(template.tokenizer.eos_token)
        raise Refusal(
            "the chat template ends a turn with no special token, and the tokenizer has no end-of-text "
            f"token, so the model would never stop\n{OTHER_TEMPLATE} end turns with a special token."
        )

    @cached_property
    def ending_of_calls(self) -> str:
        """For calls that the template leaves open."""
        following = self.after_probe(CALL, RESULT).removeprefix(self.after_probe(CALL))
        opener = None if self.closing.strip() else self.opener_in(following)
        return following[: following.find(opener)] + opener if opener else self.ending

    def ended(self, turn: str, calls_tools: bool) -> str:
        """`turn` is all that the template writes after the prompt."""
        ending, is_closed = self.ending, bool(self.closing.strip())
        if is_closed and turn.endswith(self.closing):
            return turn.removesuffix(self.closing) + ending
        if is_closed and turn.rstrip().endswith(tuple(self.template.special)):
            return turn.rstrip()
        return turn.removesuffix(self.closing) + (self.ending_of_calls if calls_tools else ending)
