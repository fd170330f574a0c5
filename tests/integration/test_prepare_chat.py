"""`lockstep prepare chat`, and the masks that its child process finds in all manner of templates."""

import json
import runpy
from itertools import groupby

import pytest

from harness import ROOT
from preparing import CHATML, attributes, prepare, read, small_tokenizer

Server = runpy.run_path(str(ROOT / "data/tokenizer_child.py"))["Server"]


def chat(*contents, system=None):
    turns = [
        {"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(contents)
    ]
    return [{"role": "system", "content": system}, *turns] if system else turns


def trained_texts(tokenizer, ids, mask):
    runs = groupby(zip(ids, mask, strict=True), key=lambda pair: pair[1])
    return [tokenizer.decode([id for id, _ in run]) for trained, run in runs if trained]


def test_chats_get_transformers_ids_in_every_spelling(tmp_path):
    tokenizer = small_tokenizer()
    tokenizer.save_pretrained(tmp_path / "model")
    plain = chat("Hi", "Hello", "Zwölf?", "Hi", system="Be brief")
    speakers = {"system": "system", "user": "human", "assistant": "gpt"}
    records = [
        {"messages": plain},
        {"conversations": [{"from": speakers[m["role"]], "value": m["content"]} for m in plain]},
        {"system": "Be brief", "messages": plain[1:], "tools": None},
        {
            "messages": [
                {"role": m["role"].title(), "content": [{"type": "text", "text": m["content"]}]}
                for m in plain
            ]
        },
        {"prompt": plain[:-1], "completion": plain[-1:]},
        {
            "system": "Be brief",
            "history": [["Hi", "Hello"]],
            "instruction": "Zwölf?",
            "input": "",
            "output": "Hi",
        },
        {"messages": chat("Unanswered")},
        *({"prompt": "Hi " * length, "completion": "{{ 1/0 }}"} for length in range(300)),
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    split = ("--eval-output", "val.h5", "--eval-fraction", "0.001")
    run = prepare(tmp_path, "chat", "a.jsonl", "-o", "a.h5", "--tokenizer", "model", *split).succeeded()
    assert "1 of 307" in run.logged("warning")[0] and "line 7" in run.logged("warning")[0]

    chats = [plain] * 6 + [chat("Hi " * length, "{{ 1/0 }}") for length in range(300)]
    rows, masks = (
        [*read(tmp_path / "val.h5", name), *read(tmp_path / "a.h5", name)] for name in ("tokens", "loss_mask")
    )
    for messages, ids, mask in zip(chats, rows, masks, strict=True):
        assert list(ids) == tokenizer.apply_chat_template(messages, return_dict=True)["input_ids"]
        assert list(ids).count(tokenizer.bos_token_id) == 1
        answers = [m["content"] + "<|im_end|>" for m in messages if m["role"] == "assistant"]
        assert trained_texts(tokenizer, ids, mask) == answers
    facts = attributes(tmp_path / "a.h5")
    assert (facts["mask"], facts["longest_row"], masks[0].dtype) == ("loss_mask", len(rows[-1]), "uint8")


def test_a_template_s_refusal_names_the_line(tmp_path):
    small_tokenizer().save_pretrained(tmp_path / "model")
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
    (tmp_path / "own.jinja").write_text(refusal + CHATML)
    records = [{"messages": chat("a", "b")}, {"messages": chat("a", "b", system="c")}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    run = prepare(
        tmp_path, "chat", "a.jsonl", "-o", "a.h5", "--tokenizer", "model", "--chat-template", "own.jinja"
    )
    run.failed("data", "a.jsonl, line 2", "No system role")


def test_a_tokenizer_without_a_template_is_refused(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"messages": chat("a", "b")}))
    prepare(tmp_path, "chat", "a.jsonl", "-o", "a.h5", "--tokenizer", "bytes").failed(
        "config", "--chat-template"
    )


def turns(user, assistant, prompt="", end=""):
    return (
        "{% for m in messages %}{% if m.role == 'assistant' %}"
        + assistant
        + "{% elif m.role == 'user' %}"
        + user
        + "{% endif %}{% endfor %}{% if add_generation_prompt %}"
        + prompt
        + "{% else %}"
        + end
        + "{% endif %}"
    )


USER = "<|im_start|>user\n{{ m.content }}<|im_end|>\n"
OPENING = "<|im_start|>assistant\n"
THINKING = "{% if loop.last %}<think></think>{% endif %}{{ m.content }}<|im_end|>\n"
MOVING_SYSTEM = (
    "[{% if loop.index >= messages|length - 1 %}{{ messages[0].content }}{% endif %}{{ m.content }}]"
)
ENDED = ["user<|im_end|>", "Hi<|im_end|>"]

TEMPLATES = {
    "chatml": (CHATML, ENDED),
    "no-generation-prompt": (turns(USER, OPENING + "{{ m.content }}<|im_end|>\n"), ENDED),
    "ends-the-whole-chat": (turns(USER, OPENING + "{{ m.content }}<|im_end|>\n", OPENING, "</s>"), ENDED),
    "thinks-in-the-last-turn": (
        turns(USER, OPENING + THINKING, OPENING),
        [ENDED[0], "<think></think>" + ENDED[1]],
    ),
    "no-special-tokens": (turns("Q:{{ m.content }}\n", "A:{{ m.content }}\n", "A:"), ["user\n", "Hi\n"]),
    # The end-of-text token is also the padding token.
    "moves-the-system-prompt": (turns(MOVING_SYSTEM, "{{ m.content }}</s>"), ["user</s>", "Hi</s>"]),
    "markers-around-the-end": (
        turns(USER, OPENING + "{% generation %}{{ m.content }}<|im_end|>\n{% endgeneration %}", OPENING),
        [text + "\n" for text in ENDED],
    ),
    "markers-before-the-end": (
        turns(USER, OPENING + "{% generation %}{{ m.content }}{% endgeneration %}<|im_end|>\n", OPENING),
        ENDED,
    ),
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_loss_is_on_the_assistant_s_turns_and_their_ends(name):
    tokenizer = small_tokenizer()
    tokenizer.chat_template, expected = TEMPLATES[name]
    messages = chat("Hi", "user", "Hi", "Hi", system="Hello")  # each answer also occurs elsewhere
    encoded = Server(tokenizer).chat(messages)
    assert encoded["ids"] == tokenizer.apply_chat_template(messages, return_dict=True)["input_ids"]
    assert trained_texts(tokenizer, encoded["ids"], encoded["mask"]) == expected


@pytest.mark.parametrize("content", ["", "{{ m.content }}"])
def test_calls_of_tools_carry_loss_and_their_results_do_not(content):
    tokenizer = small_tokenizer()
    body = (
        "{% if m.tool_calls %}"
        + content
        + "<s>{{ m.tool_calls[0].name }}{% else %}{{ m.content }}{% endif %}"
    )
    tokenizer.chat_template = CHATML.replace("{{ m.content }}", body)
    call = {"role": "assistant", "content": "", "tool_calls": [{"name": "clock"}]}
    messages = [
        *chat("Time?"),
        call,
        {"role": "tool", "content": "12"},
        {"role": "assistant", "content": "Noon"},
    ]
    encoded = Server(tokenizer).chat(messages)
    assert trained_texts(tokenizer, encoded["ids"], encoded["mask"]) == [
        "<s>clock<|im_end|>",
        "Noon<|im_end|>",
    ]
