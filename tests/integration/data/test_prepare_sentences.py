"""`lockstep prepare sentences`, against transformers' BERT tokenizer."""

import csv
import gzip
import json
import os
import random
import subprocess
import sys

import pytest

from harness import TIME_LIMIT_S, command_line
from preparing import attributes, prepare, read

WORDS = ["the", "cat", "dog", "sat", "ran", "##s", "uber", ",", ".", '"']
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]


@pytest.fixture
def bert(tmp_path):
    """transformers' tokenizer for the folder `model`, which has only a vocab.txt."""
    from transformers import BertTokenizer

    (tmp_path / "model").mkdir()
    (tmp_path / "model/vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    return BertTokenizer(vocab={token: id for id, token in enumerate(VOCABULARY)})


def rows(path, dataset="tokens"):
    return [row.tolist() for row in read(path, dataset)]


def sentences(folder, *arguments, tokenizer="bytes"):
    return prepare(folder, "sentences", *arguments, "-o", "a.h5", "--tokenizer", tokenizer)


def byte_texts(folder, dataset="tokens"):
    return [bytes(row).decode() for row in rows(folder / "a.h5", dataset)]


def test_lines_get_the_ids_of_a_folder_with_only_a_vocabulary(tmp_path, bert):
    lines = ["The cats sat.", " Über dogs, 猫 [MASK]", "the " * 600]
    text = "\ufeff" + "\r\n \r\n".join(lines) + "\r\n"
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(text.encode()))
    run = sentences(tmp_path, "a.txt.gz", tokenizer="model").succeeded()
    assert rows(tmp_path / "a.h5") == bert(lines)["input_ids"]
    assert rows(tmp_path / "a.h5")[0] == [2, 5, 6, 10, 8, 13, 3]
    assert "3 texts of up to 602 tokens" in run.stdout
    assert attributes(tmp_path / "a.h5")["longest_row"] == 602


def test_segments_pairs_and_labels_stay_together_when_truncated_and_split(tmp_path, bert):
    bert.save_pretrained(tmp_path / "model")
    generator = random.Random(1)

    def text():
        return " ".join(
            generator.choices(["The", "cats", "dog,", '"ran"', "\n", "x"], k=generator.randrange(9))
        )

    records = [{"a": text(), "b": text(), "c": text(), "mood": generator.choice("yzx")} for _ in range(1100)]
    records[0] = {"a": "The cats", "b": "ran", "c": "dog", "mood": "y"}
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records[:600])))
    with (tmp_path / "b.csv").open("w", encoding="utf-8-sig", newline="") as file:
        table = csv.DictWriter(file, ["mood", "c", "a", "b"])
        table.writeheader()
        table.writerows(records[600:])
    fields = ("--text", "a", "--second", "b", "--pair", "c", "--label", "mood", "--max-length", "12")
    split = ("--eval-output", "val.h5", "--eval-fraction", "0.0005")
    run = sentences(tmp_path, "a.jsonl", "b.csv", *fields, *split, tokenizer="model").succeeded()

    def column(key):
        return [record[key] for record in records]

    def both(dataset):
        return rows(tmp_path / "val.h5", dataset) + rows(tmp_path / "a.h5", dataset)

    joined = bert(column("a"), column("b"), truncation=True, max_length=12)
    assert both("tokens") == joined["input_ids"]
    assert both("token_type_ids") == joined["token_type_ids"]
    assert both("pair_tokens") == bert(column("c"), truncation=True, max_length=12)["input_ids"]
    assert both("labels") == ["xyz".index(mood) for mood in column("mood")]
    too_long = sum(len(ids) > 12 for ids in bert(column("a"), column("b"))["input_ids"])
    assert f"1099 texts of up to 12 tokens ({too_long} truncated)" in run.stdout

    shown = subprocess.run(
        command_line("inspect", tmp_path / "val.h5"),
        env=os.environ | {"LOCKSTEP_PYTHON": sys.executable},
        capture_output=True,
        text=True,
        timeout=TIME_LIMIT_S,
        check=True,
    ).stdout
    assert shown.endswith(
        "Sample 0 of 1 in tokens: 7 tokens\n  [CLS] the cats [SEP] ran [SEP]\n"
        'token_type_ids: 0 0 0 0 0 1 1\npair_tokens: 3 tokens\n  [CLS] dog [SEP]\nlabels: 1, "y"\n'
    )


def test_huge_texts_are_truncated_as_if_they_were_encoded_whole(tmp_path, bert):
    bert.truncation_side = "left"
    bert.save_pretrained(tmp_path / "model")
    settings = tmp_path / "model/tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"truncation_side": "left"}))
    huge = " ".join(random.Random(1).choices([*WORDS[:5], "Über", "猫"], k=30_000))
    texts = [(huge, "the cat ran"), ("dog " * 20, huge), (huge + " " * 20_000 + "dog", "sat")]
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"text": a, "b": b}) for a, b in texts))
    sentences(tmp_path, "a.jsonl", "--second", "b", "--max-length", "16", tokenizer="model").succeeded()
    assert rows(tmp_path / "a.h5") == [
        bert(*pair, truncation=True, max_length=16)["input_ids"] for pair in texts
    ]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", ",Text,label\n0,a b,1\n1,c,0\n", ()),
        ("a.csv", 'label;text\r\n1;"a b"\r\n\r\n0;c;\r\n', ()),
        ("a.tsv", "a b\t1\nc\t0", ("--text", "1", "--label", "-1")),
        ("a.tsv", "x\ty\na b\t1\nc\t0", ("--text", "1", "--label", "2", "--header")),
        ("a.txt", "Title\ntext\tlabel\na b\tno\nc\tyes\n", ("--skip-lines", "1", "--classes", "yes,no")),
        ("a.json", '[{"text": "a b", "label": true},\n {"text": "c", "label": 0.0}]', ()),
        ("a.data", '\ufeff{"text": "a b", "label": "1"}\n{"label": 0, "text": "c"}\n', ()),
    ],
)
def test_files_are_read_as_people_save_them(tmp_path, name, content, options):
    (tmp_path / name).write_bytes(content.encode())
    sentences(tmp_path, name, *options, *(() if "--label" in options else ("--label", "label"))).succeeded()
    assert byte_texts(tmp_path) == ["a b", "c"]
    assert read(tmp_path / "a.h5", "labels").tolist() == [1, 0]


def test_a_lone_quote_does_not_swallow_rows(tmp_path):
    (tmp_path / "a.tsv").write_text('text\tscore\n"Well\t0.5\nso," he said\t4\n')
    sentences(tmp_path, "a.tsv", "--label", "score").failed("data", "line 2", "--no-quoting")
    sentences(tmp_path, "a.tsv", "--label", "score", "--no-quoting").succeeded()
    assert byte_texts(tmp_path) == ['"Well', 'so," he said']
    assert read(tmp_path / "a.h5", "labels").tolist() == [0.5, 4]


@pytest.mark.parametrize(
    ("name", "content", "options", "words"),
    [
        ("a.jsonl", b'{"sentence": "a"}', (), ('only "sentence"', "--text")),
        ("a.jsonl", b'{"text": "a"}\n{"text": null}', (), ("line 2", "null")),
        ("a.jsonl", b'{"text": "a", "y": [1]}', ("--label", "y"), ("array", "a number or a name")),
        ("a.jsonl", b'{"text": "a"}\n{"text": ""}', (), ("line 2", "no token")),
        ("a.csv", b"text,y\na,1\n", ("--pair", "3"), ('no column "3"', "--pair")),
        ("a.csv", b"text,y\na, b,1\n", (), ("line 2", "3 fields", "quoted")),
        ("a.csv", b"text,y\na,\n", ("--label", "y"), ("line 2", "missing")),
        ("a.csv", b"text\ncaf\xe9\n", (), ("line 2", "not UTF-8")),
        ("a.txt", b"\n \n", (), ("no texts",)),
    ],
)
def test_bad_inputs_are_refused_with_their_place(tmp_path, name, content, options, words):
    (tmp_path / name).write_bytes(content)
    sentences(tmp_path, name, *options).failed("data", name, *words)
    assert not (tmp_path / "a.h5").exists()


@pytest.mark.parametrize("options", [("--max-length", "0"), ("--second", "text")])
def test_impossible_options_are_refused(tmp_path, options):
    (tmp_path / "a.jsonl").write_text('{"text": "a"}')
    sentences(tmp_path, "a.jsonl", *options).failed("config")
