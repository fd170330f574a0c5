"""`lockstep prepare csv`, `idx` and `npy`, against NumPy."""

import gzip
import struct
import unicodedata

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from preparing import attributes, prepare, read

TABLE = "width,height,kind\n1.5,2,rose\n-3,4e2,iris\n0.25,6,rose\n"
FEATURES = [[1.5, 2], [-3, 400], [0.25, 6]]
BY_NAME = ["--label", "kind"]

TABLES = {
    "clean": (TABLE, BY_NAME),
    "excel": ("\ufeffsep=;\r\n" + TABLE.replace(",", ";").replace("\n", ";\r\n") + ";;;\r\n", BY_NAME),
    "old-mac": (TABLE.replace("\n", "\r"), ["--label", "KIND"]),
    "tabs": ("# a comment, with a comma\n\n" + TABLE.replace(",", "\t").rstrip(), BY_NAME),
    "quoted": ('"a;""b""\n", height ,"kind"\n"1.5", +2 ,"rose"\n-3,4e2,iris\n.25,6.,rose\n', BY_NAME),
    "spaces": (TABLE.replace(",", "  ").replace("-", "\u2212"), BY_NAME),
    "no-header": (TABLE.partition("\n")[2], ["--label", "-1"]),
    "title": ("Flowers,,\n" + TABLE, [*BY_NAME, "--skip-lines", "1"]),
    "pandas": (",0,1,kind\n0,1.5,2,rose\n1,-3,400,iris\n2,0.25,6,rose\n", BY_NAME),
    "german": (TABLE.replace(",", ";").replace(".", ","), [*BY_NAME, "--decimal-comma"]),
    "ignored": ("id,kind,w,h\nx,rose,1.5,2\ny,iris,-3,400\nz,rose,0.25,6\n", [*BY_NAME, "--ignore", "id"]),
}


@pytest.mark.parametrize("name", TABLES)
def test_spellings_of_a_table_give_the_same_arrays(tmp_path, name):
    text, options = TABLES[name]
    (tmp_path / "a.csv").write_bytes(text.encode())
    prepare(tmp_path, "csv", *options, "a.csv", "-o", "a.h5").succeeded()
    assert_array_equal(read(tmp_path / "a.h5", "inputs"), np.float32(FEATURES), strict=True)
    assert_array_equal(read(tmp_path / "a.h5", "labels"), np.int64([1, 0, 1]), strict=True)
    assert list(attributes(tmp_path / "a.h5", "labels")["classes"]) == ["iris", "rose"]


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        ("3.0 1", [], np.int64([3, 1])),
        ("3 1.5", [], np.float32([3, 1.5])),
        ("b 1", ["--classes", "c,1,b"], np.int64([2, 1])),
    ],
)
def test_labels_are_whole_real_or_named(tmp_path, labels, options, expected):
    (tmp_path / "a.txt").write_text("".join(f"7\t{label}\n" for label in labels.split()))
    prepare(tmp_path, "csv", "a.txt", "-o", "a.h5", "--label", "2", *options).succeeded()
    assert_array_equal(read(tmp_path / "a.h5", "labels"), expected, strict=True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TABLE.replace("-3", ""), ['line 3, column "width"', "missing"]),
        (TABLE.replace("-3", "#N/A"), ['line 3, column "width"', "#N/A"]),
        (TABLE.replace("4e2", "4e40"), ['line 3, column "height"', "finite"]),
        (TABLE.replace("iris", "7"), ['line 3, column "kind"', "--classes"]),
        (TABLE.replace("iris", "NA"), ["line 3", "looks missing"]),
        (TABLE.replace("iris", "#REF!"), ["looks missing", "--classes"]),
        (TABLE.replace(",iris", ""), ["line 3", "2 fields"]),
        (TABLE.replace("iris", '"iris'), ["line 3", "never closed"]),
        (TABLE.replace(",", ";").replace(".", ","), ["line 2", '"1,5"', "--decimal-comma"]),
        ("Flowers\n" + TABLE, ["line 1", "--skip-lines"]),
        ("0,1,2\n5,6,7\n", ["--no-header"]),
        ("a,b,c\n", ["no rows"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, text, words):
    (tmp_path / "a.csv").write_text(text)
    prepare(tmp_path, "csv", "a.csv", "-o", "a.h5", "--label", "3").failed("data", "a.csv", *words)
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


@pytest.mark.parametrize("typed", ["Rose.", "rose\u00a0", "ro\u200bse", "'rose'"])
def test_labels_that_look_mistyped_are_refused_unless_they_are_listed(tmp_path, typed):
    (tmp_path / "a.csv").write_text(f"{TABLE}1,2,{typed}\n")
    command = ("csv", "a.csv", "-o", "a.h5", *BY_NAME)
    prepare(tmp_path, *command).failed("data", 'line 5, column "kind"', 'spelling of "rose"', "--classes")
    if typed == "Rose.":
        prepare(tmp_path, *command, "--classes", f"iris,rose,{typed}").succeeded()
        assert read(tmp_path / "a.h5", "labels").tolist() == [1, 0, 1, 2]


def test_a_label_in_two_unicode_forms_is_one_class_and_one_in_latin_1_is_refused(tmp_path):
    one, two = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))
    (tmp_path / "a.csv").write_text(f"x,kind\n1,{two}\n2,bar\n3,{one}\n")
    for options in ((), ("--classes", f"bar, {two}")):
        prepare(tmp_path, "csv", "a.csv", "-o", "a.h5", *BY_NAME, *options).succeeded()
        assert read(tmp_path / "a.h5", "labels").tolist() == [1, 0, 1]
        assert list(attributes(tmp_path / "a.h5", "labels")["classes"]) == ["bar", one]
    (tmp_path / "a.csv").write_text(f"x,kind\n1,{one}\n", "latin-1")
    prepare(tmp_path, "csv", "a.csv", "-o", "b.h5", *BY_NAME).failed("data", "line 2", "not UTF-8")


def test_tables_are_joined_only_with_the_same_columns(tmp_path):
    (tmp_path / "a.csv").write_text(TABLE)
    (tmp_path / "b.csv").write_text(TABLE.replace("width,height", "height,width"))
    prepare(tmp_path, "csv", "a.csv", "a.csv", "-o", "a.h5", *BY_NAME).succeeded()
    assert_array_equal(read(tmp_path / "a.h5", "inputs"), FEATURES * 2)
    prepare(tmp_path, "csv", "a.csv", "b.csv", "-o", "a.h5", *BY_NAME).failed("data", "b.csv", '"height"')


def idx(array, code):
    return struct.pack(f">2xBB{array.ndim}I", code, array.ndim, *array.shape) + array.tobytes()


@pytest.mark.parametrize("command", ["idx", "csv"])
def test_held_out_rows_keep_their_labels_and_come_from_all_over(tmp_path, command):
    images = np.random.default_rng(1).integers(256, size=(1000, 21, 13), dtype=np.uint8)
    labels = np.arange(1000, dtype=">i2")
    if command == "idx":
        (tmp_path / "images.gz").write_bytes(gzip.compress(idx(images, 0x08)))
        (tmp_path / "labels").write_bytes(idx(labels, 0x0B))
        inputs = ["images.gz", "labels"]
    else:
        images = images.reshape(1000, -1)
        np.savetxt(tmp_path / "table", np.column_stack([labels, images]))
        inputs = ["table", "--label", "1"]
    for name in ("a", "b"):
        prepare(tmp_path, command, *inputs, "-o", f"{name}.h5", "--eval-output", f"{name}-val.h5").succeeded()
    assert (tmp_path / "a-val.h5").read_bytes() == (tmp_path / "b-val.h5").read_bytes()

    train, held_out = read(tmp_path / "a.h5", "labels"), read(tmp_path / "a-val.h5", "labels")
    assert_array_equal(np.sort(np.concatenate([train, held_out])), labels)
    assert_array_equal(held_out // 10, np.arange(100))
    assert set(held_out % 10) == set(range(10))
    assert_array_equal(read(tmp_path / "a.h5", "inputs"), images[train])
    assert_array_equal(read(tmp_path / "a-val.h5", "inputs"), images[held_out])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["?", "i1", ">u2", "<i8", "<f2", ">f2", ">f4", "<f8"])
def test_npy_values_are_preserved(tmp_path, dtype, order):
    array = np.asarray(np.random.default_rng(2).uniform(0, 100, (5, 4, 3, 2)).round(1) * [0, 1], dtype, order)
    np.save(tmp_path / "a.npy", array)
    prepare(tmp_path, "npy", "a.npy", "-o", "a.h5").succeeded()
    expected = array.astype("u1" if dtype == "?" else array.dtype.newbyteorder("<"))
    assert_array_equal(read(tmp_path / "a.h5", "inputs"), expected, strict=True)


def test_rows_larger_than_the_buffers_are_preserved(tmp_path):
    array = np.arange(2 * 3 * 200_001, dtype=np.float64).reshape(2, 3, -1)
    np.save(tmp_path / "a.npy", array)
    prepare(tmp_path, "npy", "a.npy", "-o", "a.h5", "--dataset", "deep/x").succeeded()
    assert_array_equal(read(tmp_path / "a.h5", "deep/x"), array)


def test_shards_of_token_ids_become_one_stream_that_is_cut_in_two(tmp_path):
    ids = np.int32([65535, 65536, 128255, *range(200_000 - 3)])
    np.save(tmp_path / "a.npy", ids[:7])
    np.save(tmp_path / "b.npy", ids[7:])
    command = ("npy", "a.npy", "b.npy", "-o", "a.h5")
    prepare(tmp_path, *command, "--dataset", "tokens", "--eval-output", "val.h5").succeeded()
    assert_array_equal(read(tmp_path / "a.h5", "tokens"), ids[:180_000])
    assert_array_equal(read(tmp_path / "val.h5", "tokens"), ids[180_000:])
    prepare(tmp_path, *command).failed("config", "--dataset")
    run = prepare(tmp_path, *command, "--dataset", "tokens", "--tokenizer", "bytes")
    run.failed("data", "a.npy, element 0", "65535", "256")


def test_bad_arrays_are_refused_with_their_cause(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((4, 2)))
    np.save(tmp_path / "y.npy", np.zeros(3))
    np.save(tmp_path / "objects.npy", np.array([[1], [1, 2]], object))
    (tmp_path / "short.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    (tmp_path / "long.npy").write_bytes((tmp_path / "x.npy").read_bytes() * 2)
    (tmp_path / "huge").write_bytes(struct.pack(">2xBB2I", 8, 2, 2**30, 2**30) + b"abc")
    for arguments, words in [
        (["npy", "x.npy", "y.npy"], ["4 rows", "have 3"]),
        (["npy", "x.npy", "y.npy", "--dataset", "inputs"], ["y.npy", "cannot be joined"]),
        (["npy", "objects.npy"], ["pickled"]),
        (["npy", "short.npy"], ["63 bytes", "needs 64"]),
        (["npy", "long.npy"], ["goes on after"]),
        (["idx", "huge"], ["has 3 bytes"]),
        (["idx", "x.npy"], ["not an IDX file"]),
    ]:
        prepare(tmp_path, *arguments, "-o", "a.h5").failed("data", *words)
    assert not (tmp_path / "a.h5").exists()
