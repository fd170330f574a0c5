"""The rows that the tokenizer's child process makes of chats, with all manner of templates."""

import functools
import json
import sys

import pytest

from chat_support import (
    AFTER_THOUGHT,
    CALLING,
    CALLS,
    CHATML_MARKED,
    END,
    LISTS_TOOLS,
    OPENING,
    REWRITING,
    TEXT,
    TOOLS,
    call,
    chat,
    template,
    trained_texts,
)
from harness import ROOT
from preparing import CHATML, small_tokenizer

sys.path.append(str(ROOT / "data/tokenizer"))
from chat_message import Refusal  # noqa: E402
from chat_rows import ChatEncoder  # noqa: E402
from tokenizer_child import check_round_trip, load  # noqa: E402

shared_tokenizer = functools.cache(small_tokenizer)


def answers_in(messages):
    return [place for place, message in enumerate(messages) if message["role"] == "assistant"]


def encode(source, messages, answers=None, style="byte-level", **options):
    tokenizer = shared_tokenizer(style)
    tokenizer.chat_template = source
    return tokenizer, ChatEncoder(tokenizer).chat(messages, answers or answers_in(messages), options)


def trained(source, messages, answers=None, served=None, style="byte-level", **options):
    """The texts with loss in each row, once it is checked that each follows transformers' prompt."""
    tokenizer, encoded = encode(source, messages, answers, style, **options)
    prompts, ends = [], set()
    for row in encoded["rows"]:
        ids, mask = row["ids"], [*row["mask"], 0]
        prompts += [ids[:place] for place in range(len(ids)) if mask[place] > mask[place - 1]]
        ends |= {ids[place] for place in range(len(ids)) if mask[place] > mask[place + 1]}
    apply = functools.partial(tokenizer.apply_chat_template, add_generation_prompt=True, **options)
    histories = [(served or messages)[:place] for place in answers or answers_in(messages)]
    assert prompts == [apply(history, return_dict=True)["input_ids"] for history in histories]
    assert set(encoded["ends"]) == ends <= set(tokenizer.added_tokens_decoder)
    return [trained_texts(tokenizer, row["ids"], row["mask"]) for row in encoded["rows"]]


# Like Mistral's, it shows the system prompt only in a last message from the user, and the tools before that.
MOVING = template(
    TEXT + CALLS + "</s>",
    prompt="",
    other="{% if m.role == 'user' %}"
    + "{% if m == messages | selectattr('role', 'eq', 'user') | list | last %}"
    + LISTS_TOOLS
    + "{% endif %}"
    + "[{% if loop.last and messages[0].role == 'system' %}{{ messages[0].content }}{% endif %}"
    + "{{ m.content }}]"
    + "{% elif m.role == 'tool' %}({{ m.content }}){% endif %}",
)
# Like R1's, it opens the reasoning in the prompt and never writes any.
FORGETTING = template(OPENING + AFTER_THOUGHT + END, prompt=OPENING + "<think>{{ '\\n' }}")
UNTHINKING = REWRITING.replace(
    "prompt %}" + OPENING, "prompt %}" + OPENING + "{% if not think %}<think></think>{% endif %}"
)

ENDED = ["user<|im_end|>", "Hi<|im_end|>"]
PLAIN = {
    "chatml": (CHATML, [ENDED]),
    "ends-the-whole-chat": (template(OPENING + TEXT + END, end="</s>"), [ENDED]),
    "always-prompts": (template(OPENING + TEXT + END, end=OPENING), [ENDED]),
    "ends-with-two-tokens": (
        template(OPENING + TEXT + "<s>" + END),
        [["user<s><|im_end|>", "Hi<s><|im_end|>"]],
    ),
    "ends-the-last-turn-otherwise": (
        template(OPENING + TEXT + "{{ '</s>' if loop.last else '<|im_end|>' }}"),
        [["user</s>"], ["Hi</s>"]],
    ),
    "ends-with-the-next-speaker": (
        template("<s>" + TEXT, prompt="<s>", other="<|im_start|>" + TEXT),
        [["user<|im_start|>", "Hi<|im_start|>"]],
    ),
    "no-special-tokens": (template("A:" + TEXT + "\n", "A:", "Q:" + TEXT + "\n"), [["user</s>"], ["Hi</s>"]]),
    "no-generation-prompt": (template(OPENING + TEXT + END, prompt=""), [[OPENING + text for text in ENDED]]),
    "prompts-otherwise": (template(OPENING + TEXT + END, prompt=OPENING + "<s>"), [ENDED[:1], ENDED[1:]]),
    "thinks-in-the-last-turn": (REWRITING, [["<think></think>" + text] for text in ENDED]),
    "thinks-in-the-prompt": (FORGETTING, [["\n</think>\n\n" + text] for text in ENDED]),
    "moves-the-system-prompt": (MOVING, [["user</s>"], ["Hi</s>"]]),
    "markers-past-the-end": (CHATML_MARKED, [ENDED]),
    "markers-before-the-end": (
        template(OPENING + "{% generation %}" + TEXT + "{% endgeneration %}" + END),
        [ENDED],
    ),
    "markers-around-the-prompt": (
        template("{% generation %}" + OPENING + TEXT + END + "{% endgeneration %}"),
        [ENDED],
    ),
    "markers-after-the-start": (
        template(OPENING + "<s>{% generation %}" + TEXT + END + "{% endgeneration %}"),
        [["<s>" + text for text in ENDED]],
    ),
}


@pytest.mark.parametrize("name", PLAIN)
def test_each_answer_follows_its_prompt_and_ends_with_a_token_to_stop_at(name):
    source, expected = PLAIN[name]
    messages = chat("Hi", "user", "Hi", "Hi", system="Hello")  # each answer also occurs elsewhere
    assert trained(source, messages) == expected
    long = chat(*["Hi"] * 16, system="Hello")
    assert sum(trained(source, long), []) == [expected[-1][-1]] * 8


def test_a_template_s_markers_can_leave_out_answers_and_reasoning():
    marked = "{% generation %}" + AFTER_THOUGHT + END + "{% endgeneration %}"
    messages = chat("Hi", "1", "Hi", "<think>a</think>2")
    last_only = template(
        OPENING + "{% if loop.last %}<think>a</think>" + marked + "{% else %}" + TEXT + END + "{% endif %}"
    )
    tokenizer, encoded = encode(last_only, messages, [3])
    assert [trained_texts(tokenizer, **row) for row in encoded["rows"]] == [["2<|im_end|>"]]
    last_only = last_only.replace("<think>a</think>", "")
    tokenizer, encoded = encode(last_only, chat("Hi", "1", "Hi", "2"))
    assert [trained_texts(tokenizer, **row) for row in encoded["rows"]] == [["2<|im_end|>"]]


@pytest.mark.parametrize("style", ["byte-level", "metaspace"])
def test_no_token_spans_the_end_of_a_prompt(style):
    source = template("A: " + TEXT + "</s>", prompt="A: ", other="Q: " + TEXT)
    tokenizer, encoded = encode(source, chat("Hi", "aaaaaaaa"), style=style)
    whole = tokenizer.encode("Q: HiA: aaaaaaaa</s>", add_special_tokens=False)
    [row] = encoded["rows"]
    assert row["ids"] != whole and tokenizer.decode(row["ids"]) == tokenizer.decode(whole)
    assert trained(source, chat(*["Hi", "aaaaaaaa"] * 6), style=style) == [["aaaaaaaa</s>"]] * 6


REASONED = {"role": "assistant", "content": "4", "reasoning_content": "a"}
TAGGED = {"role": "assistant", "content": "<think>a</think>4"}
OWN_TAGS = template(OPENING + "<think>{{ m.reasoning_content }}</think>" + TEXT + END)


@pytest.mark.parametrize(
    ("source", "answer", "expected"),
    [
        (FORGETTING, TAGGED, "a</think>4"),
        (FORGETTING, REASONED, "a\n</think>\n\n4"),
        (template(OPENING + AFTER_THOUGHT + END), TAGGED, "<think>a</think>4"),
        (REWRITING, TAGGED, "<think>a</think>4"),
        (REWRITING, REASONED, "<think>a</think>4"),
    ],
    ids=range(5),
)
def test_reasoning_that_the_history_loses_is_trained_in_a_row_for_each_answer(source, answer, expected):
    assert trained(source, [*chat("Hi"), answer] * 2) == [[expected + "<|im_end|>"]] * 2


def test_reasoning_gets_its_tags_once():
    assert trained(OWN_TAGS, [*chat("Hi"), TAGGED]) == [["<think>a</think>4<|im_end|>"]]
    assert trained(UNTHINKING, [*chat("Hi"), TAGGED], think=True) == [["<think>a</think>4<|im_end|>"]]


def tool_chat(arguments):
    return [
        *chat("Time?"),
        call(arguments=arguments),
        {"role": "tool", "content": "12"},
        *chat("", "Noon", "Sure?", "Yes")[1:],
    ]


def test_arguments_reach_the_template_as_it_reads_them():
    text, parsed = tool_chat('{"zone":"Oslo"}'), tool_chat({"zone": "Oslo"})
    expected = [['clock{"zone": "Oslo"}<|im_end|>', "Noon<|im_end|>", "Yes<|im_end|>"]]
    assert trained(CALLING, text, served=parsed, tools=TOOLS) == expected
    for reads_text in ("c.function.arguments", "'' + c.function.arguments"):
        source = CALLING.replace("c.function.arguments | tojson", reads_text)
        assert trained(source, parsed, served=tool_chat('{"zone": "Oslo"}'), tools=TOOLS) == expected


def test_a_user_may_speak_again_after_a_call_where_the_tools_move():
    rows = trained(MOVING, tool_chat({"zone": "Oslo"}), tools=TOOLS)
    assert rows == [['clock{"zone": "Oslo"}</s>', "Noon</s>"], ["Yes</s>"]]


def test_a_template_that_reads_only_parts_gets_them_in_training_and_in_generation():
    source = CHATML.replace(TEXT, "{% for part in m.content %}{{ part.text }}{% endfor %}")
    served = [message | {"content": [{"text": message["content"]}]} for message in chat("Hi", "Hello")]
    assert trained(source, chat("Hi", "Hello"), served=served) == [["Hello<|im_end|>"]]
    tokenizer, encoded = encode(source, chat("Hi", "Hello"))
    [row] = encoded["rows"]
    assert ChatEncoder(tokenizer).prompt(chat("Hi"), {}) == row["ids"][: row["mask"].index(1)]


def test_an_excluded_answer_is_only_history():
    assert trained(CHATML, chat("Hi", "Bad", "No", "Good"), answers=[3]) == [["Good<|im_end|>"]]


USERS_ONLY = template(OPENING + TEXT + CALLS + END, other="{% if m.role == 'user' %}" + TEXT + "{% endif %}")
REFUSED = [
    (CHATML, [*chat("clock Oslo"), call("clock Oslo")], {}, "drops a tool call of message 2"),
    (CHATML, [*chat("Hi"), call(), *chat("Hi", "Hi")], {"answers": [3]}, "drops a tool call of message 2"),
    (CHATML, chat("Hi", "Hi"), {"tools": TOOLS}, 'drops the record\'s "tools"'),
    (CHATML, chat("Hi", "Hi"), {"documents": [{"text": "Hi"}]}, 'drops the record\'s "documents"'),
    (CHATML, [*chat("Hi"), REASONED], {}, "drops the reasoning of message 2"),
    (CHATML, [*chat("Hi"), REASONED | {"content": "a"}], {}, "drops the reasoning of message 2"),
    (UNTHINKING, [*chat("Hi"), TAGGED], {}, "no room for the reasoning of message 2"),
    (USERS_ONLY, chat("Hi", "Hi", system="Hi"), {}, "drops the system's text of message 1"),
    (USERS_ONLY, tool_chat({}), {}, "drops the tool's text of message 3"),
    (CALLING.replace("{{ c.function.arguments | tojson }}", ""), tool_chat({"n": 1}), {}, "arguments? of"),
    (
        template(OPENING + "{{ '' if m.tool_calls else m.content }}" + CALLS + END),
        [*chat("Hi"), call("o")],
        {},
        "drops the text",
    ),
    (CALLING, tool_chat("{zone"), {}, "not a JSON object"),
    (CHATML.replace("<|im_end|>", "<|done|>"), chat("Hi", "Hi"), {}, "'<|done|>', which is no special token"),
]


@pytest.mark.parametrize(("source", "messages", "options", "cause"), REFUSED, ids=range(len(REFUSED)))
def test_a_chat_that_would_lose_a_part_is_refused_with_a_way_on(source, messages, options, cause):
    with pytest.raises(Refusal, match=cause.replace("|", r"\|") + ".*\n."):
        encode(source, messages, **options)


def test_a_special_token_that_would_be_served_as_text_is_refused(monkeypatch):
    monkeypatch.setattr(shared_tokenizer("byte-level"), "sanitize_control_tokens", True)
    assert trained(CHATML, chat("Hi", "Hello")) == [["Hello<|im_end|>"]]
    with pytest.raises(Refusal, match="spells out a special token"):
        encode(CHATML, chat("Hi <|im_end|>", "Hello"))


def test_a_long_chat_is_right_where_the_template_looks_far_back():
    numbering = template(OPENING + TEXT + END, other="{{ loop.index }}" + TEXT)
    forgetful = CHATML.replace("in messages", "in messages[-7:]")
    messages = chat(*map(str, range(20)))
    for source in (numbering, forgetful):
        assert sum(trained(source, messages), []) == [f"{turn}<|im_end|>" for turn in range(1, 20, 2)]


@pytest.mark.parametrize("source", [CHATML, CHATML_MARKED], ids=["plain", "marked"])
def test_the_work_grows_with_a_chat_s_length_and_no_faster(source, monkeypatch):
    tokenizer, work = shared_tokenizer("byte-level"), []
    for name in ("apply_chat_template", "encode"):
        original = getattr(tokenizer, name)

        def counted(given, original=original, **options):
            work.append(len(json.dumps(given)))
            return original(given, **options)

        monkeypatch.setattr(tokenizer, name, counted)

    def work_for(turns):
        work.clear()
        [row] = encode(source, chat(*["Hello there"] * 2 * turns))[1]["rows"]
        return sum(work)

    assert work_for(100) < 12 * work_for(10)


def test_a_class_that_loses_what_tokenizer_json_keeps_is_refused(tmp_path):
    from tokenizers import pre_tokenizers

    tokenizer = small_tokenizer()
    tokenizer.save_pretrained(tmp_path)
    files = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    check_round_trip(tokenizer, files["tokenizer.json"])
    # As transformers 5.17 rebuilt a byte-level tokenizer whose class was Llama's.
    tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    with pytest.raises(Refusal, match="'Twowordsandaline'.*\n.*tokenizer_class"):
        check_round_trip(tokenizer, files["tokenizer.json"])
    files["tokenizer_config.json"] = json.dumps({"tokenizer_class": "GemmaTokenizer"}).encode()
    with pytest.raises(Refusal, match="class GemmaTokenizer"):
        load(files, "")
