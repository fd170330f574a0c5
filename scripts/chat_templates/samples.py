"""A chat of each kind. Every part is a word that occurs nowhere else."""

from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass
class Sample:
    messages: list[Json]
    answers: dict[int, list[str]]  # for the place of each answer, the words that must carry loss
    context: list[str]  # the words that some prompt must hold
    options: Json = field(default_factory=dict)


def said(role: str, content: str, **more: Any) -> Json:
    return {"role": role, "content": content, **more}


def talk(turns: int, reasoning: str = "") -> Sample:
    """The reasoning is in tags if `reasoning` is "tags", and otherwise under that key."""
    sample = Sample([], {}, [])
    for turn in range(turns):
        question, answer, thought = f"Ask{turn}q", f"Reply{turn}r", f"Ponder{turn}p"
        message = said("assistant", answer)
        if reasoning == "tags":
            message["content"] = f"<think>\n{thought}\n</think>\n\n{answer}"
        elif reasoning:
            message[reasoning] = thought
        sample.messages += [said("user", question), message]
        sample.answers[2 * turn + 1] = [thought, answer] if reasoning else [answer]
        sample.context.append(question)
    return sample


def with_system(sample: Sample) -> Sample:
    answers = {place + 1: words for place, words in sample.answers.items()}
    return Sample([said("system", "Behave7s"), *sample.messages], answers, ["Behave7s", *sample.context])


def tool_use() -> Sample:
    """As OpenAI's API spells it, with the arguments in a string."""
    city = {"city": {"type": "string", "description": "Which"}}
    parameters = {"type": "object", "properties": city, "required": ["city"]}
    tool = {"name": "forecast7f", "description": "Describe7d", "parameters": parameters}
    call = {"name": "forecast7f", "arguments": '{"city": "Oslo7c"}'}
    messages = [
        said("user", "Ask0q"),
        said("assistant", "", tool_calls=[{"type": "function", "id": "call00001", "function": call}]),
        said("tool", "Sleet7t", name="forecast7f", tool_call_id="call00001"),
        said("assistant", "Reply0r"),
        said("user", "Ask1q"),
        said("assistant", "Reply1r"),
    ]
    answers = {1: ["forecast7f", "Oslo7c"], 3: ["Reply0r"], 5: ["Reply1r"]}
    context = ["Describe7d", "Ask0q", "Sleet7t", "Ask1q"]
    return Sample(messages, answers, context, {"tools": [{"type": "function", "function": tool}]})


SAMPLES = {
    "plain": talk(1),
    "system prompt": with_system(talk(2)),
    "12 turns": talk(12),
    "tool call": tool_use(),
    "reasoning in tags": talk(2, "tags"),
    "reasoning_content": talk(2, "reasoning_content"),
}
