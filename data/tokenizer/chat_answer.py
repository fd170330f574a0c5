"""What the model must write after a prompt, for an answer to be served."""

import re

from chat_message import (
    CLOSE_THOUGHT,
    OPEN_THOUGHT,
    Json,
    Refusal,
    missing_part,
    split_reasoning,
    with_reasoning,
)
from chat_template import ANSWER, OTHER_TEMPLATE, PROBE, ChatTemplate


def dropped(part: str, number: int) -> Refusal:
    return Refusal(
        f"the chat template drops {part} of message {number}\n"
        f"{OTHER_TEMPLATE} write it, or remove it from the data."
    )


class Answer:
    def __init__(self, template: ChatTemplate, history: list[Json], message: Json, number: int) -> None:
        """`number` is the message's, from 1, for refusals."""
        self.template, self.history, self.message, self.number = template, history, message, number
        self.prompt = template.prompt(history)
        self.reasoning, self.content = split_reasoning(message)
        self.is_thinking = self.prompt.rstrip().endswith(OPEN_THOUGHT)

    def completion(self) -> str:
        """With every part of the message, and the token that ends the turn."""
        turn = self.rendered_turn()
        if turn is None:
            turn = self.assembled_turn()
        if part := missing_part(self.message, turn):
            raise dropped(part, self.number)
        return self.template.ending.ended(turn, "tool_calls" in self.message)

    def after_prompt(self, message: Json) -> str | None:
        """The template's text for a last message, unless that opens otherwise than the prompt does."""
        prompt, text = self.prompt, self.template.render([*self.history, message])
        if not text.startswith(prompt):
            # The answer may have changed what comes before it, as by moving the system prompt.
            *earlier, last = self.history
            history = [*earlier, last | {"content": last["content"] + PROBE}]
            _, found, prompt = self.template.prompt(history).rpartition(PROBE)
            text = self.template.render([*history, message]).rpartition(PROBE)[2]
            if not found or not text.startswith(prompt):
                return None
        return text[len(prompt) :]

    def rendered_turn(self) -> str | None:
        spellings = [self.message]
        if self.reasoning:
            spellings.append(with_reasoning(self.message, self.reasoning, self.content))
        for message in spellings:
            turn = self.after_prompt(message)
            if turn is not None and not missing_part(self.message, turn) and not self.doubles_tags(turn):
                return turn
        return None

    def doubles_tags(self, turn: str) -> bool:
        """Whether the template has put its own tags for reasoning beside those in the message."""
        closings = self.message["content"].count(CLOSE_THOUGHT)
        reopens = self.is_thinking and turn.lstrip().startswith(OPEN_THOUGHT)
        return closings > 0 and (reopens or turn.count(CLOSE_THOUGHT) > closings)

    def assembled_turn(self) -> str:
        """For templates that write no reasoning, or that open a past turn otherwise than a new one."""
        bare = with_reasoning(self.message, "", self.content)
        lead = self.template.render([*self.history, ANSWER]).rpartition(PROBE)[0]
        text = self.template.render([*self.history, bare])
        following = self.after_prompt(bare)
        if following is not None and not self.is_thinking:
            body = following
        elif lead and text.startswith(lead.rstrip()):
            body = text.removeprefix(lead if text.startswith(lead) else lead.rstrip())
        else:
            raise Refusal(
                f"the chat template opens message {self.number} otherwise than its generation prompt does\n"
                f"{OTHER_TEMPLATE} open both alike."
            )
        if not self.is_thinking and not self.reasoning.strip():
            return body
        if not self.is_thinking and (following is None or self.prompt.rstrip().endswith(CLOSE_THOUGHT)):
            raise Refusal(
                f"the generation prompt leaves no room for the reasoning of message {self.number}\n"
                'Turn thinking on, with --chat-template or with "chat_template_kwargs" in the record, '
                "or remove the reasoning."
            )
        if not self.is_thinking and CLOSE_THOUGHT not in self.template.source:
            raise dropped("the reasoning", self.number)
        return self.thought() + body

    def thought(self) -> str:
        """The reasoning in its tags, less what the prompt has of them."""
        is_tagged = self.content != self.message["content"]
        text = self.reasoning + CLOSE_THOUGHT if is_tagged else f"\n{self.reasoning}\n{CLOSE_THOUGHT}\n\n"
        if not self.is_thinking:
            return OPEN_THOUGHT + text
        return re.sub(r"^\n", "", text) if self.prompt.endswith("\n") else text
