"""`lockstep prepare text`, against transformers."""

import gzip
import json
import random

import h5py
import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from preparing import SENTENCE, attributes, prepare, read, small_tokenizer

DOCUMENTS = [f"{number}: {SENTENCE[number:]}" for number in range(40)] + ['"); exit() # {{ 1/0 }} \0 😀']
LINES = [json.dumps({"id": 1, "text": text}) for text in DOCUMENTS]


def stream_of(tokenizer, documents):
    return [id for ids in tokenizer(documents)["input_ids"] for id in [*ids, tokenizer.eos_token_id]]


def test_documents_get_transformers_ids_and_are_held_out_whole(tmp_path):
    small_tokenizer().save_pretrained(tmp_path / "model")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress("\n".join(LINES[:-2]).encode()))
    (tmp_path / "b.jsonl").write_text(LINES[-1])
    (tmp_path / "json.py").write_text("raise SystemExit('imported from the working directory')")
    split = ("--eval-output", "val.h5", "--eval-fraction", "0.25")
    prepare(
        tmp_path, "text", "a.jsonl.gz", "b.jsonl", "-o", "a.h5", "--tokenizer", "model", *split
    ).succeeded()

    documents = [*DOCUMENTS[:-2], DOCUMENTS[-1]]
    held_out = [text[3:] for text in tokenizer.decode(read(tmp_path / "val.h5", "tokens")).split("</s>")[:-1]]
    assert len(held_out) == 10
    assert list(read(tmp_path / "val.h5", "tokens")) == stream_of(
        tokenizer, [d for d in documents if d in held_out]
    )
    assert list(read(tmp_path / "a.h5", "tokens")) == stream_of(
        tokenizer, [d for d in documents if d not in held_out]
    )
    with h5py.File(tmp_path / "a.h5") as file:
        tokens = file["tokens"]
        assert (tokens.dtype, tokens.chunks) == (np.uint16, None)
        assert (tokens.attrs["end_of_text"], tokens.attrs["vocabulary"]) == (1, len(tokenizer))
        embedded = {name: dataset[:].tobytes() for name, dataset in file["tokenizer"].items()}
    assert embedded == {path.name: path.read_bytes() for path in (tmp_path / "model").iterdir()}


@pytest.mark.parametrize("style", ["byte-level", "sentencepiece"])
def test_a_long_file_gets_the_ids_that_it_has_in_one_piece(tmp_path, style):
    tokenizer = small_tokenizer(style)
    tokenizer.save_pretrained(tmp_path / "model")
    words = "".join(random.Random(1).choices([*SENTENCE.split(), " ", " ", "\r\n", "ö"], k=60_000))
    # Pieces have 2^18 bytes, so the second ends among the a's.
    text = words + "a" * (2**19 + 3001 - len(words.encode())) + SENTENCE
    (tmp_path / "book.txt").write_bytes(b"\xef\xbb\xbf" + text.encode())
    prepare(
        tmp_path, "text", "book.txt", "-o", "a.h5", "--tokenizer", "model", "--eval-output", "val.h5"
    ).succeeded()
    expected = stream_of(tokenizer, [text])
    train, held_out = read(tmp_path / "a.h5", "tokens"), read(tmp_path / "val.h5", "tokens")
    assert np.array_equal(np.concatenate([train, held_out]), expected)
    assert len(train) == len(expected) * 9 // 10


def test_ids_beyond_16_bits_are_preserved(tmp_path):
    backend = Tokenizer(models.WordLevel({f"w{id}": id for id in range(128256)}, unk_token="w0"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(tmp_path / "model")
    (tmp_path / "a.txt").write_text("w65535 w65536 w128255")
    prepare(tmp_path, "text", "a.txt", "-o", "a.h5", "--tokenizer", "model").succeeded()
    assert list(read(tmp_path / "a.h5", "tokens")) == [65535, 65536, 128255]
    assert "end_of_text" not in attributes(tmp_path / "a.h5")


SPELLINGS = {
    "windows": "\ufeff" + "\r\n".join(LINES) + "\r\n\r\n",
    "array": json.dumps([{"text": text} for text in DOCUMENTS], indent=2),
    "indented": "\n".join(json.dumps({"text": text}, indent=1, ensure_ascii=False) for text in DOCUMENTS),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_of_jsonl_give_the_same_bytes_without_python(tmp_path, spelling):
    (tmp_path / "a.JSON").write_bytes(SPELLINGS[spelling].encode())
    prepare(tmp_path, "text", "a.JSON", "-o", "a.h5", python="absent").succeeded()
    assert read(tmp_path / "a.h5", "tokens").tobytes() == "".join(DOCUMENTS).encode()
    recorded = attributes(tmp_path / "a.h5")
    del recorded["content_hash"]
    assert recorded == {"lockstep_format": 1, "tokenizer": "bytes", "vocabulary": 256}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{"text": "a"}\n{"body": "b"}', ["line 2", '"body"', "--field"]),
        (b'{"text": null}', ["line 1", "null"]),
        (b'{"text": "a"}\n\n{"text": "b\n{"text": "c"}', ["line 3", "closing quote"]),
        (b'{"text": "a", "score": NaN}', ["line 1", "NaN"]),
        (b'{"text": "caf\xe9"}', ["line 1", "not UTF-8", "\\xe9"]),
        (b'[{"text": "a"},', ["ends before its array"]),
        (b'{"text": ' + b"[" * 100_000, ["levels deep"]),
        (b"\x1b[2Jplain", ["JSON object", "\\u001b"]),
        (b'{"text": ""}', ["no tokens"]),
        ('{"text": "a"}'.encode("utf-16"), ["UTF-16"]),
        (gzip.compress("\n".join(LINES).encode(), mtime=0)[:-20], ["unexpected end of file"]),
        (b"\x28\xb5\x2f\xfd....", ["zstd"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_bad_jsonl_is_refused_with_its_cause(tmp_path, content, words):
    (tmp_path / "a.jsonl").write_bytes(content)
    prepare(tmp_path, "text", "a.jsonl", "-o", "a.h5").failed("data", "a.jsonl", *words)
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl"]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (None, ["cannot run", "pip install transformers"]),
        ('exec python3 -S -E "$@"', ["pip install transformers jinja2", "LOCKSTEP_PYTHON"]),
        ("echo broken >&2; exit 7", ["exited with code 7", "broken"]),
        ("exec 3<&0; sleep 3 <&3 & kill -9 $$", ["signal 9"]),
    ],
    ids=["absent", "no-packages", "exits", "killed-with-its-socket-held"],
)
def test_a_python_that_cannot_serve_is_an_error(tmp_path, script, words):
    small_tokenizer().save_pretrained(tmp_path / "model")
    (tmp_path / "a.txt").write_text("text")
    if script:
        (tmp_path / "python").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "python").chmod(0o755)
    run = prepare(tmp_path, "text", "a.txt", "-o", "a.h5", "--tokenizer", "model", python="./python")
    run.failed("config", *words)
    assert not (tmp_path / "a.h5").exists()


def test_a_tokenizer_s_own_code_is_never_run(tmp_path):
    (tmp_path / "model").mkdir()
    config = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    (tmp_path / "model/tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / "model/own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "a.txt").write_text("text")
    prepare(tmp_path, "text", "a.txt", "-o", "a.h5", "--tokenizer", "model").failed("data", "custom code")
    assert not (tmp_path / "ran").exists()
