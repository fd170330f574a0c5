"""The benchmark's tokens as an NPY file of int32, without NumPy."""

import random
import struct
from array import array
from pathlib import Path

MAGIC = b"\x93NUMPY\x01\x00"
HEADER_BYTES = 128


def write_tokens(path: Path, vocabulary: int, count: int) -> None:
    """At least `count` ids in a seeded order, with every id of the vocabulary equally often."""
    ids = array("i", range(vocabulary)) * -(-count // vocabulary)
    random.Random(1).shuffle(ids)
    description = repr({"descr": "<i4", "fortran_order": False, "shape": (len(ids),)})
    size = HEADER_BYTES - len(MAGIC) - 2
    path.write_bytes(MAGIC + struct.pack("<H", size) + f"{description:{size - 1}}\n".encode() + ids.tobytes())


def read_tokens(path: Path) -> bytearray:
    return bytearray(path.read_bytes()[HEADER_BYTES:])
