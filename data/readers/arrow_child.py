"""Spells the rows of Parquet and Arrow files as JSONL or CSV, for arrow_reader.cpp."""

import json
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

from child_replies import Reply, serve

BATCH_BYTES, MOST_ROWS = 1 << 20, 1024

Convert = Callable[[Any], Any]
Batches = Iterator[tuple[Any, float]]  # each with the share of the file that has been read


def projected(names: list[str], wanted: list[str]) -> list[str]:
    """If one is missing, all are needed for the message."""
    return list(dict.fromkeys(wanted)) if wanted and set(wanted) <= set(names) else names


def parquet_batches(file: Any, wanted: list[str]) -> Batches:
    import pyarrow.parquet

    # Without a buffer, a whole row group would be read at once.
    table = pyarrow.parquet.ParquetFile(file, buffer_size=BATCH_BYTES, pre_buffer=False)
    facts, done = table.metadata, 0
    size = sum(facts.row_group(group).total_byte_size for group in range(facts.num_row_groups))
    rows = min(max(BATCH_BYTES * facts.num_rows // max(size, 1), 1), MOST_ROWS)
    columns = projected(table.schema_arrow.names, wanted)
    for group in range(facts.num_row_groups):
        for batch in table.iter_batches(rows, [group], columns, use_threads=False):
            done += batch.num_rows
            yield batch, done / max(facts.num_rows, 1)


def arrow_batches(file: Any, wanted: list[str], has_footer: bool) -> Batches:
    import pyarrow.ipc

    if has_footer:
        reader = pyarrow.ipc.open_file(file)
        count = reader.num_record_batches
        stored = ((reader.get_batch(index), (index + 1) / count) for index in range(count))
    else:
        reader = pyarrow.ipc.open_stream(file)
        stored = ((batch, file.tell() / file.size()) for batch in reader)
    columns = projected(reader.schema.names, wanted)
    for batch, share in stored:
        batch.validate(full=True)  # pyarrow trusts the offsets in such a file
        rows = min(max(BATCH_BYTES * batch.num_rows // max(batch.nbytes, 1), 1), MOST_ROWS)
        for first in range(0, batch.num_rows, rows):
            yield batch.select(columns).slice(first, rows), share


def as_text(value: Any) -> Any:
    """Older writers store text as bytes. Other bytes must not pass for text."""
    try:
        return value.decode() if isinstance(value, bytes) else str(value)
    except UnicodeDecodeError:
        return {"bytes": len(value)}


def converter(kind: Any) -> Convert:
    """From the values of a type to those that JSON would have had."""
    from pyarrow import types

    convert: Convert
    if getattr(kind, "extension_name", "") == "arrow.json":
        convert = json.loads
    elif types.is_struct(kind):
        fields = {field.name: converter(field.type) for field in kind}

        # A struct has every key that any row has, with null where this row had none.
        def convert(row: Any) -> Any:
            return {key: fields[key](value) for key, value in row.items() if value is not None}
    elif types.is_map(kind):
        item = converter(kind.item_type)

        def convert(pairs: Any) -> Any:
            return {str(as_text(key)): item(value) for key, value in pairs}
    elif types.is_nested(kind) and hasattr(kind, "value_type"):
        item = converter(kind.value_type)

        def convert(values: Any) -> Any:
            return list(map(item, values))
    elif types.is_floating(kind):

        def convert(number: Any) -> Any:
            return float(number) if math.isfinite(number) else None
    else:
        return lambda value: value
    return lambda value: None if value is None else convert(value)


def as_jsonl(batch: Any) -> bytes:
    from pyarrow import types

    # Python's own times cannot hold nanoseconds.
    arrays = [array.cast("string") if types.is_timestamp(array.type) else array for array in batch.columns]
    columns = [map(converter(array.type), array.to_pylist()) for array in arrays]
    encode, names = json.JSONEncoder(ensure_ascii=False, default=as_text).encode, batch.schema.names
    rows = (dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True))
    return "".join(encode(row) + "\n" for row in rows).encode()


def as_csv(batch: Any, has_header: bool) -> bytes:
    import pyarrow.csv

    def spelled(array: Any) -> Any:
        if pyarrow.types.is_floating(array.type):
            return array.cast("float64")  # whose digits give a float32 back exactly
        if pyarrow.types.is_nested(array.type) or "binary" in str(array.type):
            return pyarrow.repeat(str(array.type), len(array))  # so that --ignore can leave it out
        return array

    # pandas' row numbers would give away sorted labels.
    kept = [place for place, name in enumerate(batch.schema.names) if not name.startswith("__index_level_")]
    batch = batch.select(kept)
    text = pyarrow.BufferOutputStream()
    table = pyarrow.table(list(map(spelled, batch.columns)), batch.schema.names)
    pyarrow.csv.write_csv(table, text, pyarrow.csv.WriteOptions(include_header=has_header))
    return bytes(text.getvalue())


def read(path: str, columns: list[str], is_csv: bool) -> Iterator[Reply]:
    import pyarrow

    wanted = list(filter(None, columns))
    with pyarrow.OSFile(bytes.fromhex(path)) as file:
        start = file.read(6)
        file.seek(0)
        is_parquet = start.startswith(b"PAR1")
        batches = (
            parquet_batches(file, wanted) if is_parquet else arrow_batches(file, wanted, start == b"ARROW1")
        )
        for number, (batch, share) in enumerate(batches):
            yield {"share": share}, as_csv(batch, number == 0) if is_csv else as_jsonl(batch)
    yield {"share": 1, "is_last": True}, b""


def main() -> None:
    os.environ.setdefault(
        "ARROW_DEFAULT_MEMORY_POOL", "system"
    )  # its own holds on to what batches have freed
    serve(read)
