"""`lockstep prepare chat`, and what training and generation make of its files."""

import json
import sys

import h5py
import numpy as np
import pytest

from chat_support import CALLING, CHATML_MARKED, REWRITING, TOOLS, call, chat, trained_texts
from generation_cases import LLAMA, weights
from harness import FP32_TOLERANCE
from preparing import CHATML, attributes, prepare, read, small_tokenizer


def write_chats(folder, records):
    (folder / "a.jsonl").write_text("\n".join(map(json.dumps, records)))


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
    write_chats(tmp_path, records)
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


def test_a_refusal_counts_the_chats_and_names_the_first_line(tmp_path):
    small_tokenizer().save_pretrained(tmp_path / "model")
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
    (tmp_path / "own.jinja").write_text(refusal + CHATML)
    calling = [*chat("a"), call()]
    records = [
        {"messages": messages} for messages in (chat("a", "b"), chat("a", "b", system="c"), [], calling)
    ]
    write_chats(tmp_path, records)
    run = prepare(
        tmp_path, "chat", "a.jsonl", "-o", "a.h5", "--tokenizer", "model", "--chat-template", "own.jinja"
    )
    run.failed("data", "3 of 4 chats", "a.jsonl, line 2", "No system role", "--chat-template")
    assert not (tmp_path / "a.h5").exists()


def test_a_tokenizer_without_a_template_is_refused(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"messages": chat("a", "b")}))
    prepare(tmp_path, "chat", "a.jsonl", "-o", "a.h5", "--tokenizer", "bytes").failed(
        "config", "--chat-template"
    )


def test_a_file_of_mostly_unanswered_chats_is_refused(tmp_path):
    small_tokenizer().save_pretrained(tmp_path / "model")
    write_chats(tmp_path, [{"messages": chat("a", "b")}, *[{"messages": chat("a"), "reply": "b"}] * 2])
    run = prepare(tmp_path, "chat", "a.jsonl", "-o", "a.h5", "--tokenizer", "model")
    run.failed("data", "2 of 3 chats", "line 2", "--field")


def test_the_rows_of_a_chat_stay_together_and_hold_only_what_carries_loss(tmp_path):
    tokenizer = small_tokenizer()
    tokenizer.chat_template = REWRITING
    tokenizer.save_pretrained(tmp_path / "model")
    thinking = chat("Hi", "<think>a</think>1", "Hi", "<think>b</think>2", "Hi", "<think>c</think>3")
    thinking[3]["weight"] = 0
    legacy = {"role": "assistant", "content": None, "function_call": call()["tool_calls"][0]["function"]}
    records = [
        {"messages": thinking},
        {"prompt": "Hi", "completion": "Bad", "label": False},
        {"messages": [*chat("Time?"), legacy], "functions": [TOOLS[0]["function"]]},
    ]
    write_chats(tmp_path, records)
    split = ("--eval-output", "val.h5", "--eval-fraction", "0.5")
    run = prepare(tmp_path, "chat", "a.jsonl", "-o", "a.h5", "--tokenizer", "model", *split).succeeded()
    assert "val.h5: 1 chats in 2 rows" in run.stdout and "left out 1 of 3 chats" in run.stderr

    def trained_in(file):
        rows = zip(read(tmp_path / file, "tokens"), read(tmp_path / file, "loss_mask"), strict=True)
        return [trained_texts(tokenizer, ids, mask) for ids, mask in rows]

    assert trained_in("val.h5") == [["<think>a</think>1<|im_end|>"], ["<think>c</think>3<|im_end|>"]]
    assert trained_in("a.h5") == [['<think></think>clock{"zone": "Oslo"}<|im_end|>']]


@pytest.fixture
def chat_model(experiment):
    """A random base model, which has no chat template."""
    llama = experiment("llama")
    tokenizer = small_tokenizer()
    tokenizer.chat_template = None
    tokenizer.save_pretrained(llama.folder / "model")
    config = LLAMA | {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id}
    llama.write_model(config, weights(config))
    llama.config |= {"train": {"steps": 1, "batch_size": 2}}
    llama.use_constant_rate(0)
    return llama, tokenizer


def write_tokens(path, tokens, mask=None, **facts):
    """As the first release's `prepare` did, with no record of how turns end."""
    with h5py.File(path, "w") as file:
        if mask is None:
            file["tokens"] = np.array(tokens, np.int32)
        else:
            for name, rows in {"tokens": tokens, "loss_mask": mask}.items():
                dataset = file.create_dataset(name, (len(rows),), h5py.vlen_dtype(np.int32))
                for index, row in enumerate(rows):
                    dataset[index] = row
            facts |= {"mask": "loss_mask", "longest_row": max(map(len, tokens))}
        file["tokens"].attrs.update({"lockstep_format": 1, "end_of_text": 1} | facts)


@pytest.mark.parametrize("lengths", [(8, 8), (8, 5)], ids=["full", "packed"])
def test_a_chat_is_one_document_beside_text_that_has_several(chat_model, lengths):
    llama, _ = chat_model
    rows = [[7, 8, 1, 9, 10, 11, 12, 1][:length] for length in lengths]
    write_tokens(llama.folder / "chat.h5", rows, [[0, 0, 0, 1, 1, 1, 1, 1][:length] for length in lengths])
    write_tokens(llama.folder / "text.h5", [20, 21, 1, 22, 23, 24, 25, 26])
    # The same text with each document as a row, which still predicts the next token.
    write_tokens(llama.folder / "cut.h5", [[20, 21, 1, 22], [22, 23, 24, 25, 26]], [[1] * 4, [1] * 5])

    def loss(text, isolates):
        llama.config["data"] = {"eval": [text, "chat.h5"], "seq_len": 7, "isolate_documents": isolates}
        return llama.evaluate()["eval_loss"]

    assert loss("text.h5", True) == pytest.approx(loss("cut.h5", False), abs=FP32_TOLERANCE)
    assert loss("text.h5", True) != pytest.approx(loss("text.h5", False), abs=10 * FP32_TOLERANCE)


def test_truncation_that_leaves_most_chats_no_target_is_refused(chat_model):
    llama, _ = chat_model
    llama.config["data"] = {"train": "a.h5", "seq_len": 4, "truncate": True}
    short, long = [0, 0, 0, 0, 1, 1], [0, 0, 0, 0, 0, 1]
    write_tokens(llama.folder / "a.h5", [[5] * 6] * 8, [short] + [long] * 7)
    llama.attempt().failed("data", "7 of 8 rows", "row 1 of a.h5", "data.seq_len")
    write_tokens(llama.folder / "a.h5", [[5] * 6] * 8, [short] * 7 + [long])
    assert "1 of 8 rows" in llama.train().logged("warning")[0]


def test_a_tuned_model_stops_and_is_prompted_as_trained_whatever_its_first_sample(chat_model):
    llama, tokenizer = chat_model
    template = CALLING.replace(
        "{% endfor %}<|im_end|>", "{% endfor %}{{ '<s>' if m.tool_calls else '<|im_end|>' }}"
    )
    (llama.folder / "own.jinja").write_text(template)
    write_chats(llama.folder, [{"messages": chat("Hi", "Hello")}, {"messages": [*chat("Time?"), call()]}])
    options = ("--tokenizer", "model", "--chat-template", "own.jinja")
    prepare(llama.folder, "chat", "a.jsonl", "-o", "chat.h5", *options).succeeded()
    write_tokens(
        llama.folder / "text.h5", range(5, 90), tokenizer=attributes(llama.folder / "chat.h5")["tokenizer"]
    )
    llama.config["data"] = {"train": ["text.h5", "chat.h5"], "seq_len": 63}
    model = llama.train().output / "model"

    ends = json.loads((model / "generation_config.json").read_text())["eos_token_id"]
    assert sorted(tokenizer.convert_ids_to_tokens(ends)) == ["</s>", "<s>", "<|im_end|>"]
    assert (model / "chat_template.jinja").read_text() == template
    # The refusal of a prompt that is one token too long tells its length.
    prompt = list(read(llama.folder / "chat.h5", "loss_mask")[0]).index(1)
    config = json.loads((model / "config.json").read_text()) | {"max_position_embeddings": prompt - 1}
    (model / "config.json").write_text(json.dumps(config))
    run = llama.command(
        "generate", model, "--chat", "--prompt", "Hi", env={"LOCKSTEP_PYTHON": sys.executable}
    )
    run.failed("config", f"prompt 1 has {prompt} tokens")


def test_the_end_of_a_turn_is_found_in_files_that_do_not_record_it(chat_model):
    llama, tokenizer = chat_model
    tokenizer.chat_template = CHATML_MARKED
    encoded = [
        tokenizer.apply_chat_template(messages, return_dict=True, return_assistant_tokens_mask=True)
        for messages in (chat("Hi", "Hello " * 30), chat("Hi", "Hello"))  # the first loses its end
    ]
    write_tokens(
        llama.folder / "a.h5", *([row[key] for row in encoded] for key in ("input_ids", "assistant_masks"))
    )
    with h5py.File(llama.folder / "a.h5", "a") as file:
        definition = (llama.folder / "model/tokenizer.json").read_bytes()
        file["tokenizer/tokenizer.json"] = np.frombuffer(definition, np.uint8)
        file["tokens"].attrs["tokenizer"] = "unknown"
    llama.config["data"] = {"train": "a.h5", "seq_len": 24, "truncate": True}
    llama.config["model"] = json.loads((llama.folder / "model/config.json").read_text())
    ends = json.loads((llama.train().output / "model/generation_config.json").read_text())["eos_token_id"]
    assert tokenizer.convert_ids_to_tokens(ends) == ["</s>", "<|im_end|>"]


def test_files_of_different_templates_are_refused(chat_model):
    llama, _ = chat_model
    for name in "ab":
        write_tokens(llama.folder / f"{name}.h5", [[5, 6, 7]], [[0, 1, 1]], chat_template=name)
    llama.config["data"] = {"train": ["a.h5", "b.h5"]}
    llama.attempt().failed("data", "a.h5 and b.h5", "different chat templates")
