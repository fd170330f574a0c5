"""`lockstep prepare preferences`, and hard negatives for `prepare sentences`."""

import os
import subprocess

import pyarrow.parquet
import pytest

from chat_support import CALLING, TOOLS, call, chat, trained_texts
from harness import command_line
from preparing import attributes, prepare, read, refused, small_tokenizer, write_jsonl

HISTORY = chat("Hi", "Hello", "Zwölf?", system="Be brief")
GOOD, BAD = ([{"role": "assistant", "content": text}] for text in ("Boxkämpfer", "Deich, 123"))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    tokenizer = small_tokenizer()
    tokenizer.chat_template = "{{ bos_token }}" + CALLING
    tokenizer.save_pretrained(folder := tmp_path_factory.mktemp("model"))
    return tokenizer, folder


def expected_rows(tokenizer, prompt, *answers, **options):
    """The steps of DPOTrainer in TRL 1.21, for a prompt that is given apart."""
    if isinstance(prompt, str):
        texts = [prompt, *(prompt + answer.removesuffix("</s>") + "</s>" for answer in answers)]
        ids = tokenizer(texts, add_special_tokens=not prompt.startswith("<s>"))["input_ids"]
    else:
        ids = [
            tokenizer.apply_chat_template(prompt + answer, add_generation_prompt=not answer, **options)[
                "input_ids"
            ]
            for answer in ([], *answers)
        ]
    start = len(os.path.commonprefix(ids))
    return [(row, [int(place >= start) for place in range(len(row))]) for row in ids[1:]]


def stored_rows(path):
    columns = (read(path, name) for name in ("tokens", "loss_mask", "rejected_tokens", "rejected_loss_mask"))
    return [[(list(a), list(b)), (list(c), list(d))] for a, b, c, d in zip(*columns, strict=True)]


def inspected(path):
    environment = os.environ | {"LOCKSTEP_PYTHON": "absent"}  # the ids will do
    return subprocess.check_output(command_line("inspect", path), text=True, env=environment)


def test_every_form_of_a_pair_gets_trl_s_tokens(tmp_path, model):
    tokenizer, folder = model
    whole = {"chosen": HISTORY + GOOD, "rejected": HISTORY + BAD}
    used = [call(arguments={"zone": "Oslo"}), {"role": "tool", "content": "12"}]
    sharegpt = {
        "chosen": {"from": "gpt", "value": "Boxkämpfer"},
        "rejected": {"from": "gpt", "value": "Deich, 123"},
    }
    cases = [
        ({"prompt": HISTORY, "chosen": GOOD, "rejected": BAD}, (HISTORY, GOOD, BAD)),
        (whole, (HISTORY, GOOD, BAD)),
        ({"prompt": "Zwölf?", "messages": HISTORY + GOOD, "label": 0} | whole, (HISTORY, GOOD, BAD)),
        ({"prompt": HISTORY} | whole, (HISTORY, GOOD, BAD)),
        ({"prompt": HISTORY, "chosen": "Boxkämpfer", "rejected": "Deich, 123"}, (HISTORY, GOOD, BAD)),
        ({"prompt": "Hi", "chosen": GOOD, "rejected": BAD}, (chat("Hi"), GOOD, BAD)),
        ({"conversations": [{"from": "human", "value": "Hi"}]} | sharegpt, (chat("Hi"), GOOD, BAD)),
        (
            {"prompt": HISTORY, "chosen": used + GOOD, "rejected": used + BAD, "tools": TOOLS},
            (HISTORY, used + GOOD, used + BAD),
        ),
        ({"prompt": "Zwölf", "chosen": " jagen", "rejected": " quer</s>"}, ("Zwölf", " jagen", " quer")),
        ({"prompt": "<s>Hi", "chosen": " a", "rejected": " b"}, ("<s>Hi", " a", " b")),
        ({"prompt": "Zwölf Boxk", "chosen": "ämpfer", "rejected": "!"}, ("Zwölf Boxk", "ämpfer", "!")),
        ({"chosen": "Zwölf jagen", "rejected": "Zwölf quer"}, ("Zwölf", " jagen", " quer")),
        ({"chosen": "Hi 123", "rejected": "Hi 123 4"}, ("Hi 12", "3", "3 4")),
        *(
            ({"prompt": "a " * n, "chosen": "b", "rejected": "c" * n}, ("a " * n, "b", "c" * n))
            for n in range(1, 70)
        ),
    ]
    useless = [
        {"prompt": HISTORY, "chosen": GOOD, "rejected": GOOD},
        {"prompt": "Hi", "chosen": " a", "rejected": " a</s>"},
        {"prompt": "Hi", "chosen": " a", "rejected": " "},
        {"chosen": HISTORY + GOOD, "rejected": HISTORY},
        {"chosen": chat("Hi", "Hello"), "rejected": chat("Hi", "")},
    ]
    write_jsonl(tmp_path / "a.jsonl", [record for record, _ in cases] + useless)
    split = ("--eval-output", "val.h5", "--eval-fraction", "0.001")
    run = prepare(tmp_path, "preferences", "a.jsonl", "-o", "a.h5", "--tokenizer", folder, *split).succeeded()

    rows = stored_rows(tmp_path / "val.h5") + stored_rows(tmp_path / "a.h5")
    assert rows == [expected_rows(tokenizer, *parts, tools=record.get("tools")) for record, parts in cases]
    assert trained_texts(tokenizer, *rows[0][1]) == ["Deich, 123<|im_end|>\n"]
    equal, empty = run.logged("warning")
    assert "2 of 87 pairs whose two answers are equal" in equal and "line 83" in equal
    assert "3 of 87 pairs with an empty answer" in empty and "line 85" in empty
    for side, (name, mask) in enumerate([("tokens", "loss_mask"), ("rejected_tokens", "rejected_loss_mask")]):
        facts = attributes(tmp_path / "a.h5", name)
        assert (facts["content"], facts["mask"], facts["vocabulary"]) == ("preferences", mask, len(tokenizer))
        assert facts["longest_row"] == max(len(pair[side][0]) for pair in rows[1:])
        assert list(facts["ends_of_turns"]) == tokenizer.convert_tokens_to_ids(["</s>", "<|im_end|>"])
    shown = inspected(tmp_path / "val.h5")
    for ids, mask in rows[0]:
        assert f"⟦{' '.join(map(str, ids[mask.index(1) :]))}⟧" in shown


def test_strings_become_chats_on_request_and_parquet_s_null_keys_are_dropped(tmp_path, model):
    tokenizer, folder = model
    strings = {"system": "Be brief", "question": "Hi", "chosen": "Boxkämpfer", "rejected": "Deich, 123"}
    write_jsonl(tmp_path / "a.jsonl", [strings])
    tools = [{"type": "function", "function": {"name": name, "parameters": {name: 1}}} for name in "ab"]
    record = {
        "prompt": HISTORY,
        "chosen": [call(arguments={"zone": "Oslo"})],
        "rejected": BAD,
        "tools": tools,
    }
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), tmp_path / "b.parquet")
    prepare(
        tmp_path, "preferences", "a.jsonl", "b.parquet", "-o", "a.h5", "--tokenizer", folder, "--chat"
    ).succeeded()
    assert stored_rows(tmp_path / "a.h5") == [
        expected_rows(tokenizer, chat("Hi", system="Be brief"), GOOD, BAD),
        expected_rows(tokenizer, HISTORY, record["chosen"], BAD, tools=tools),
    ]


def test_pairs_that_would_be_misread_are_refused(tmp_path, model):
    records = [
        {"prompt": "Hi", "chosen": " a", "rejected": " b"},
        {"chosen": chat("Hi", "a"), "rejected": chat("Hello", "b")},
        {"chosen": "a", "rejected": "b"},
        {"question": "Hi", "chosen": "Yes a", "rejected": "Yes b"},
        {"system": "Be brief", "prompt": "Hi", "chosen": "a", "rejected": "b"},
        {"prompt": "Hi", "chosen": "a", "rejected": None},
        {"prompt": "Hi", "chosen": 1, "rejected": 0},
    ]
    write_jsonl(tmp_path / "a.jsonl", records)
    words = ["6 of 7 pairs", "line 2", "differ in message 1"]
    refused(tmp_path, "data", words, "preferences", "a.jsonl", "--tokenizer", model[1])


def test_a_hard_negative_is_stored_like_a_pair(tmp_path):
    (tmp_path / "a.csv").write_text("query,right,wrong\ncat,kitten,cattle\ndog,puppy,dogma\n")
    fields = ("--text", "query", "--pair", "right", "--negative", "wrong", "--prompt", "> ")
    prepare(tmp_path, "sentences", "a.csv", "-o", "a.h5", "--tokenizer", "bytes", *fields).succeeded()
    assert [bytes(row) for row in read(tmp_path / "a.h5", "negative_tokens")] == [b"> cattle", b"> dogma"]
    facts = attributes(tmp_path / "a.h5", "negative_tokens")
    assert facts.keys() == attributes(tmp_path / "a.h5", "pair_tokens").keys() and facts["longest_row"] == 8
    assert "negative_tokens: 8 tokens\n  > cattle" in inspected(tmp_path / "a.h5")
    refused(
        tmp_path, "config", ["--pair"], "sentences", "a.csv", "--tokenizer", "bytes", "--negative", "wrong"
    )
