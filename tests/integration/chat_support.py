"""Small chats, and small templates with the habits of published ones."""

from itertools import groupby

TOOLS = [{"type": "function", "function": {"name": "clock", "parameters": {}}}]


def chat(*contents, system=None):
    turns = [
        {"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(contents)
    ]
    return [{"role": "system", "content": system}, *turns] if system else turns


def call(content="", arguments='{"zone":"Oslo"}'):
    function = {"name": "clock", "arguments": arguments}
    return {
        "role": "assistant",
        "content": content,
        "tool_calls": [{"type": "function", "function": function}],
    }


def trained_texts(tokenizer, ids, mask):
    runs = groupby(zip(ids, mask, strict=True), key=lambda pair: pair[1])
    return [tokenizer.decode([id for id, _ in run]) for trained, run in runs if trained]


OTHER = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
OPENING = "<|im_start|>assistant\n"
TEXT, END = "{{ m.content }}", "<|im_end|>\n"
LISTS_TOOLS = "{% if tools %}{{ tools | tojson }}{% endif %}"
CALLS = (
    "{% for c in m.tool_calls or [] %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}"
)
AFTER_THOUGHT = "{{ m.content.split('</think>')[-1] }}"


def template(answer, prompt=OPENING, other=OTHER, start="", end=""):
    return (
        (start + "{% for m in messages %}{% if m.role == 'assistant' %}" + answer)
        + ("{% else %}" + other + "{% endif %}{% endfor %}")
        + ("{% if add_generation_prompt %}" + prompt + "{% else %}" + end + "{% endif %}")
    )


CHATML_MARKED = template(OPENING + "{% generation %}" + TEXT + END + "{% endgeneration %}")
CALLING = template(OPENING + TEXT + CALLS + END, start=LISTS_TOOLS)

# Like Qwen3's, it keeps reasoning only in the last turn.
THOUGHT = "m.reasoning_content or m.content.rpartition('</think>')[0].replace('<think>', '')"
REWRITING = template(
    OPENING
    + "{% if loop.last %}<think>{{ "
    + THOUGHT
    + " }}</think>{% endif %}"
    + AFTER_THOUGHT
    + CALLS
    + END,
    start=LISTS_TOOLS,
)
