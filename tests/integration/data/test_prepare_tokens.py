"""`lockstep prepare tokens`, on files laid out as Megatron and llm.c write them."""

import struct

import numpy as np
import pytest

from harness import measures_memory
from preparing import peak_kib, prepared_bytes, refused


def write_megatron(prefix, ids, length=7):
    starts = np.arange(0, len(ids), length)
    code = {"uint16": 8, "int32": 4}[ids.dtype.name]
    header = struct.pack("<9sQBQQ", b"MMIDIDX", 1, code, len(starts), len(starts) + 1)
    arrays = np.diff([*starts, len(ids)]).astype("<i4"), starts * ids.itemsize, np.arange(len(starts) + 1)
    prefix.with_suffix(".idx").write_bytes(header + b"".join(array.tobytes() for array in arrays))
    prefix.with_suffix(".bin").write_bytes(ids.tobytes())


def write_llmc(prefix, ids):
    magic = (20240520, 1) if ids.itemsize == 2 else (20240801, 7)
    prefix.with_suffix(".bin").write_bytes(struct.pack("<3i1012x", *magic, len(ids)) + ids.tobytes())


@pytest.mark.parametrize(
    ("write", "dtype", "inputs"),
    [
        (write_megatron, "uint16", ["shards"]),
        (write_megatron, "int32", ["shards/part-2", "shards/part-10.bin", "shards/part-10.idx"]),
        (write_llmc, "uint16", ["shards"]),
        (write_llmc, "uint32", ["shards/part-2.bin", "shards/part-10.bin"]),
    ],
)
def test_token_files_give_the_bytes_of_the_same_ids_in_npy(tmp_path, write, dtype, inputs):
    ids = np.random.default_rng(0).integers(65536, size=700_001).astype(dtype)
    ids[0] = 0x8B1F  # as a gzip file starts
    (tmp_path / "shards").mkdir()
    write(tmp_path / "shards/part-2", ids[:500_003])
    write(tmp_path / "shards/part-10", ids[500_003:])
    np.save(tmp_path / "a.npy", ids)
    joined = prepared_bytes(tmp_path, "tokens", *inputs)
    assert joined == prepared_bytes(tmp_path, "npy", "a.npy", "--dataset", "tokens")


def test_a_tokenizer_is_recorded_as_for_npy(tmp_path):
    ids = np.arange(256, dtype="uint16")
    write_llmc(tmp_path / "a", ids)
    np.save(tmp_path / "a.npy", ids)
    joined = prepared_bytes(tmp_path, "tokens", "a.bin", "--tokenizer", "bytes")
    assert joined == prepared_bytes(tmp_path, "npy", "a.npy", "--dataset", "tokens", "--tokenizer", "bytes")


def test_bad_token_files_are_refused_with_their_cause(tmp_path):
    ids = np.arange(300, dtype="uint16")
    for name in ("good", "cut", "short", "bare"):
        write_megatron(tmp_path / name, ids)
    write_megatron(tmp_path / "wide", ids.astype("int32"))
    write_llmc(tmp_path / "llmc", ids)
    for name in ("cut.bin", "short.idx", "llmc.bin"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-2])
    (tmp_path / "bare.idx").unlink()
    for words, *arguments in [
        (["cut.bin has 598 bytes", "describes 600"], "cut.bin"),
        (["short.idx", "43 sequences"], "short.bin"),
        (["llmc.bin", "promises 300 tokens"], "llmc.bin"),
        (["bare.bin", ".idx", "prepare npy"], "bare.bin"),
        (["wide.bin holds int32", "uint16"], "good.bin", "wide.bin"),
        (["good.bin, element 256", "vocabulary of 256"], "good.bin", "--tokenizer", "bytes"),
    ]:
        refused(tmp_path, "data", words, "tokens", *arguments)


@measures_memory
def test_ten_times_the_tokens_take_no_more_memory(tmp_path):
    def peak_for(tokens):
        write_megatron(tmp_path / "a", np.ones(tokens, "uint16"), length=20)
        return peak_kib(tmp_path, "tokens", "a.bin")

    small = peak_for(1_500_000)
    assert peak_for(15_000_000) < small + 3000
