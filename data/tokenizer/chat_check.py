"""Refuses a chat of which the template drops a part.

A short text, such as "4", may occur in a prompt by chance, and a long one may be escaped. So each part gets a
word of its own, and the chat is rendered once more.
"""

from chat_answer import Answer, dropped
from chat_message import (
    CLOSE_THOUGHT,
    REASONING_KEYS,
    Json,
    Refusal,
    arguments_of,
    as_text,
    function_of,
    with_function,
)
from chat_template import OTHER_TEMPLATE, ChatTemplate, TemplateFailure


class Marks:
    def __init__(self) -> None:
        self.refusals: dict[str, Refusal] = {}

    def new(self, refusal: Refusal) -> str:
        mark = f"LockstepMark{len(self.refusals)}x"
        self.refusals[mark] = refusal
        return mark

    def on_message(self, message: Json, number: int) -> Json:
        """Not on reasoning, which serving may drop from the history."""
        marked = dict(message)
        if message["content"].strip():
            marked["content"] += self.new(dropped(f"the {message['role']}'s text", number))
        if "tool_calls" in message:
            marked["tool_calls"] = [
                with_function(
                    call,
                    name=function_of(call)["name"] + self.new(dropped("a tool call", number)),
                    arguments=arguments_of(call) | {"mark": self.new(dropped("a call's arguments", number))},
                )
                for call in message["tool_calls"]
            ]
        return marked

    def on_answer(self, message: Json, number: int) -> Json:
        marked = self.on_message(message, number)
        for key in REASONING_KEYS:
            if as_text(message.get(key, "")).strip():
                marked[key] = as_text(message[key]) + "LockstepReasoning"
        thought, found, rest = marked["content"].partition(CLOSE_THOUGHT)
        if found and thought.replace("<think>", "").strip():
            marked["content"] = thought + "LockstepReasoning" + found + rest
        return marked

    def on_options(self, options: Json) -> Json:
        def new(name: str) -> str:
            advice = f"{OTHER_TEMPLATE} write them, or describe them in the system prompt instead."
            return self.new(Refusal(f'the chat template drops the record\'s "{name}"\n{advice}'))

        marked = dict(options)
        if tools := options.get("tools"):
            marked["tools"] = [
                with_function(tool, name=function_of(tool)["name"] + new("tools"))
                if "name" in function_of(tool)
                else tool
                for tool in tools
            ]
        if documents := options.get("documents"):
            marked["documents"] = [
                document | {"text": document.get("text", "") + new("documents")} for document in documents
            ]
        return marked

    def require_in(self, text: str) -> None:
        for mark, refusal in self.refusals.items():
            if mark not in text:
                raise refusal


def check_nothing_vanishes(template: ChatTemplate, messages: list[Json], answers: list[int]) -> None:
    """Each message must reach the prompt of the next of the `answers`, or be that answer."""
    for previous, index in zip([-1, *answers], answers, strict=False):
        in_prompt, in_answer = Marks(), Marks()
        news = [in_prompt.on_message(messages[place], place + 1) for place in range(previous + 1, index)]
        message = in_answer.on_answer(messages[index], index + 1)
        if previous < 0:
            answer = Answer(template.given(in_prompt.on_options(template.options)), news, message, index + 1)
        else:
            # Leaving out the middle of the chat keeps the work linear.
            try:
                answer = Answer(
                    template, [*messages[: answers[0]], messages[previous], *news], message, index + 1
                )
            except TemplateFailure:
                answer = Answer(template, messages[: previous + 1] + news, message, index + 1)
        completion = answer.completion()
        in_answer.require_in(completion)
        in_prompt.require_in(answer.prompt)


def check_no_control_tokens(template: ChatTemplate, messages: list[Json]) -> None:
    """Rows take a token's name in a message as that token, which some tokenizers do not."""
    if not getattr(template.tokenizer, "sanitize_control_tokens", False):
        return
    served, plain = (
        template.apply(messages, return_dict=True, sanitize_control_tokens=choice)["input_ids"]
        for choice in (True, False)
    )
    if served != plain:
        raise Refusal(
            "a message spells out a special token, which this tokenizer serves as plain text\n"
            "Remove it, or turn off sanitize_control_tokens in tokenizer_config.json."
        )
