"""Parquet, Arrow, zstd, folders and standard input give the bytes that the same data in a plain file does."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from harness import measures_memory
from preparing import peak_kib, prepared_bytes, python_without_packages, refused, write_jsonl

RECORDS = [{"text": f'Zwölf "{row}"\n\0' * (row % 7 + 1), "stars": row % 3} for row in range(2600)]
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS).encode()


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=100)


def test_every_container_of_records(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", RECORDS)
    table = pa.Table.from_pylist(RECORDS)
    pyarrow.parquet.write_table(table[:1300], tmp_path / "a.parquet", row_group_size=1100)
    pyarrow.parquet.write_table(table[:0], tmp_path / "empty.parquet")
    as_bytes = table.cast(pa.schema({"text": pa.large_binary(), "stars": pa.int8()}))
    pyarrow.feather.write_feather(as_bytes[1300:1500], tmp_path / "b.feather")
    (saved := tmp_path / "saved").mkdir()
    write_stream(table[1500:1800], saved / "data-00000-of-00001.arrow")
    write_stream(table, saved / "cache-0123.arrow")
    (saved / "state.json").write_text('{"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}')
    (saved / "dataset_info.json").write_text("{}")
    lines = JSONL.splitlines(keepends=True)
    files = {
        "part-2.jsonl.gz": gzip.compress(b"".join(lines[1800:2000])),
        # As pzstd writes it: a skippable frame, and then several others.
        "part-10.jsonl.zst": b"\x50\x2a\x4d\x18\0\0\0\0" + b"".join(map(zstd, lines[2000:2200])),
        "rest/a.jsonl": b"".join(lines[2200:2400]),
        "rest/b.jsonl": b"",
    } | dict.fromkeys(["README.md", "_SUCCESS", ".cache/a.jsonl", "rest/._a.jsonl"], b"no data")
    for name, content in files.items():
        (tmp_path / "parts" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "parts" / name).write_bytes(content)

    inputs = ("a.parquet", "empty.parquet", "b.feather", "saved", "parts", "-")
    for kind, *options in (["text"], ["sentences", "--tokenizer", "bytes", "--label", "stars"]):
        mixed = prepared_bytes(tmp_path, kind, *inputs, *options, stdin=b"".join(lines[2400:]))
        assert mixed == prepared_bytes(tmp_path, kind, "a.jsonl", *options)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstd], ids=["plain", "gzip", "zstd"])
def test_standard_input_and_compression(tmp_path, pack):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random((9000, 8)))  # several pieces, even compressed
    (tmp_path / "a.txt").write_text("[1] Some text.\n" * 20)
    for kind, name in (("npy", "a.npy"), ("text", "a.txt")):
        piped = prepared_bytes(tmp_path, kind, "-", stdin=pack((tmp_path / name).read_bytes()))
        assert piped == prepared_bytes(tmp_path, kind, name)


def test_a_parquet_table(tmp_path):
    numbers = np.random.default_rng(0).normal(size=1500).astype(np.float32)
    columns = {"x": numbers, "n, m": np.arange(1500), "big": numbers > 0, "kind": ['a "b"', "c"] * 750}
    extras = {"__index_level_0__": np.arange(1500), "tags": [["a"]] * 1500}
    table = pa.table(columns | extras | {"kind": pa.array(columns["kind"]).dictionary_encode()})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    rows = ("\t".join(map(str, row)) for row in zip(*columns.values(), strict=True))
    (tmp_path / "a.tsv").write_text("\n".join(["\t".join(columns), *rows]))
    converted = prepared_bytes(tmp_path, "csv", "a.parquet", "--label", "kind", "--ignore", "tags")
    assert converted == prepared_bytes(tmp_path, "csv", "a.tsv", "--label", "kind")


def test_bad_containers_are_refused_with_their_cause(tmp_path):
    odd = {
        "score": [1.0, float("nan")],
        "photo": [b"\xff", None],
        "time": pa.array([1, 2], pa.timestamp("ns")),
    }
    pyarrow.parquet.write_table(pa.table({"text": ["a", None]} | odd), tmp_path / "a.parquet")
    parquet = (tmp_path / "a.parquet").read_bytes()
    (tmp_path / "cut.parquet").write_bytes(parquet[:-9])
    (tmp_path / "cut.jsonl.zst").write_bytes(zstd(JSONL)[:-9])
    for name in ("splits/train-0.txt", "splits/test-0.txt", "dict/dataset_dict.json", "none/README.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("text")
    for words, *arguments in [
        (['a.parquet, row 2: "text" is of type null'], "text", "a.parquet"),
        (['no "body"', '"photo"'], "text", "a.parquet", "--field", "body"),
        (['row 2, column "score"'], "csv", "a.parquet", "--ignore", "text,photo,time"),
        (["pyarrow cannot read cut.parquet"], "text", "cut.parquet"),
        (["cut.jsonl.zst", "inside a zstd frame"], "text", "cut.jsonl.zst"),
        (["train-0.txt", "test-0.txt"], "text", "splits"),
        (["dict/train"], "text", "dict"),
        (["no data files"], "text", "none"),
        (["standard input is empty"], "text", "-"),
    ]:
        refused(tmp_path, "data", words, *arguments)
    refused(tmp_path, "data", ["standard input is Parquet", "by name"], "text", "-", stdin=parquet)
    refused(tmp_path, "data", ["line 1", "JSON object"], "text", "-", stdin=b"# exported\n" + JSONL)
    refused(tmp_path, "config", ["only once"], "text", "-", "-", stdin=b"a")
    bare = python_without_packages(tmp_path)
    refused(tmp_path, "config", ["pip install pyarrow"], "text", "a.parquet", python=bare)


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.txt.zst"])
@measures_memory
def test_ten_times_the_data_takes_no_more_memory(tmp_path, name):
    def peak_for(rows):
        texts = [np.random.default_rng(row).bytes(5000).hex() for row in range(300)] * (rows // 300)
        if name == "a.parquet":  # in one row group
            options = {"use_dictionary": False, "write_batch_size": 50}
            pyarrow.parquet.write_table(pa.table({"text": texts}), tmp_path / name, **options)
        elif name == "a.arrow":
            write_stream(pa.table({"text": texts}), tmp_path / name)
        else:
            (tmp_path / name).write_bytes(zstd("".join(texts).encode()))
        return peak_kib(tmp_path, "text", name)

    small = peak_for(300)
    assert peak_for(3000) < small + 15_000  # of 27,000 more in the file
