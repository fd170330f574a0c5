"""Data as h5py and `lockstep prepare` write it."""

import fcntl

import h5py
import numpy as np
import pytest

from cases import IGNORED, LENGTH, VOCABULARY
from harness import Layout, assert_close, assert_same_bits
from interruptions import killed_after, resume

STORAGE = {
    "chunked": {"chunks": (4, 7)},
    "gzip": {"compression": "gzip", "shuffle": True, "chunks": (8, 20)},
    "lzf": {"compression": "lzf", "chunks": (16, 20)},
}


@pytest.mark.parametrize("storage", STORAGE)
def test_storage_does_not_change_the_batches(experiment, storage):
    job = experiment("gpt2")
    # Wide integers compress well. HDF5 stores a chunk that does not shrink without its filter.
    wide = {name: array.astype(np.int64) for name, array in job.files["train.h5"].items()}
    job.write_data("train.h5", wide, **STORAGE[storage])
    job.assert_matches_pytorch(job.train())


@pytest.mark.parametrize(
    ("tokens", "mask"), [("uint8", "bool"), (">i4", "int8"), ("float16", ">f8"), ("longdouble", ">f2")]
)
def test_element_types_do_not_change_the_batches(experiment, tokens, mask):
    job = experiment("gpt2")
    for file, datasets in job.files.items():
        job.write_samples(datasets["tokens"].astype(tokens), datasets["loss_mask"].astype(mask), file)
    job.assert_matches_pytorch(job.train())


def test_a_list_of_files_with_other_dataset_names_reads_as_one(experiment):
    job = experiment("gpt2")
    train, held_out = job.files["train.h5"], job.files["eval.h5"]
    for file, datasets, rows in [
        ("z.h5", train, slice(0, 11)),
        ("a.h5", train, slice(11, None)),
        ("eval.h5", held_out, slice(None)),
    ]:
        job.write_data(file, {"text/ids": datasets["tokens"][rows], "text/keep": datasets["loss_mask"][rows]})
    job.config["data"] |= {"train": ["z.h5", "a.h5"], "inputs": "text/ids", "mask": "text/keep"}
    job.assert_matches_pytorch(job.train(layout=Layout(data=2)))


def test_a_wrong_dataset_name_lists_the_right_ones(experiment):
    job = experiment("gpt2")
    job.write_data("train.h5", {"text/ids": job.files["train.h5"]["tokens"], "version": 3})
    job.attempt().failed("data", "train.h5 has no dataset /tokens", "/text/ids, /version")
    job.attempt("data.inputs=text").failed("data", "/text/ids")


def test_floats_too_coarse_for_the_vocabulary_are_refused(experiment):
    job = experiment("gpt2")
    job.config["model"] = job.model | {"vocab_size": 2050}
    job.write_samples(job.files["train.h5"]["tokens"].astype(np.float16))
    job.attempt().failed("data", "train.h5", "above 2048")


def test_chunks_that_were_never_written_are_refused(experiment):
    job = experiment("gpt2")
    with h5py.File(job.folder / "train.h5", "w") as file:
        for name, array in job.files["train.h5"].items():
            file.create_dataset(name, array.shape, array.dtype, chunks=(10, 20))[:20] = array[:20]
    job.attempt().failed("data", "/tokens has only 2 of its 3 chunks")


def test_shuffling_large_compressed_chunks_says_how_to_rewrite_them(experiment):
    job = experiment("stream")
    zeros = np.zeros(5_000_000, np.int64)
    job.write_data("large.h5", {"tokens": zeros}, compression="lzf", chunks=(100_000,))
    job.config["data"] = {"train": "large.h5", "seq_len": LENGTH, "shuffle": True}
    (warning,) = job.train("train.steps=1").logged("warning")
    assert "large.h5" in warning
    assert "h5repack" in warning


def write_virtual(job, parts=(np.s_[:11], np.s_[11:25], np.s_[25:])):
    """Makes view/train.h5 a virtual dataset over shards beside it, each stored in its own way."""
    (job.folder / "view").mkdir()
    datasets = job.files["train.h5"]
    storage = [("<u2", {}), (">i8", {"compression": "lzf"}), ("<f4", {"chunks": True})]
    with h5py.File(job.folder / "view/train.h5", "w") as view:
        for name, array in datasets.items():
            layout = h5py.VirtualLayout(array.shape, np.uint8)
            for index, (part, (dtype, options)) in enumerate(zip(parts, storage, strict=False)):
                with h5py.File(job.folder / f"view/{index}.h5", "a") as shard:
                    shard.create_dataset(name, data=array[part].astype(dtype), **options)
                layout[part] = h5py.VirtualSource(f"{index}.h5", name, array[part].shape)
            view.create_virtual_dataset(name, layout, fillvalue=1)
    job.config["data"]["train"] = "view/train.h5"


@pytest.mark.parametrize(
    "parts",
    [np.s_[:11, 11:25, 25:], np.s_[::3, 1::3, 2::3], (np.s_[:, :7], np.s_[:, 7::2], np.s_[:, 8::2])],
    ids=["joined", "rows in turn", "columns"],
)
def test_a_virtual_dataset_reads_as_its_sources_though_they_are_locked(experiment, parts):
    job = experiment("gpt2")
    write_virtual(job, parts)
    with (job.folder / "view/train.h5").open() as view, (job.folder / "view/1.h5").open() as shard:
        for file in (view, shard):
            fcntl.flock(file, fcntl.LOCK_EX)
        job.assert_matches_pytorch(job.train())


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        (np.s_[:11, 12:], ["20 of its 600 elements have no source", "[11, 0] and [11, 19]"]),
        (np.s_[:12, 11:29], ["no source", "[29, 0]"]),
        (np.s_[:12, 11:], ["overlap"]),
    ],
)
def test_a_virtual_dataset_must_be_mapped_exactly_once(experiment, parts, words):
    job = experiment("gpt2")
    write_virtual(job, parts)
    job.attempt().failed("data", "view/train.h5, dataset /tokens", *words)


def test_a_virtual_dataset_is_never_filled_in_or_clipped(experiment):
    job = experiment("gpt2")
    write_virtual(job)
    shard = {name: array[11:25] for name, array in job.files["train.h5"].items()}
    job.write_data("view/1.h5", shard | {"tokens": np.full((14, 20), 300)})
    job.attempt().failed("data", "token 300", "row 11")
    job.write_data("view/1.h5", shard | {"tokens": shard["tokens"][:-1]})
    job.attempt().failed("data", "view/1.h5", "[13, 20]", "does not fit")
    job.write_data("view/1.h5", {"ids": shard["tokens"]})
    job.attempt().failed("data", "view/1.h5 has no dataset /tokens", "/ids", "view/train.h5")
    with h5py.File(job.folder / "view/1.h5", "w") as file:
        file.create_dataset("tokens", (14, 20), np.uint8)
    job.attempt().failed("data", "view/1.h5", "never written")
    (job.folder / "view/1.h5").unlink()
    job.attempt().failed("data", "view/train.h5", "1.h5 is missing")

    with h5py.File(job.folder / "view/1.h5", "w") as file:
        layout = h5py.VirtualLayout((14, 20), np.uint8)
        layout[:] = h5py.VirtualSource(".", "tokens", (14, 20))
        file.create_virtual_dataset("tokens", layout)
    job.attempt().failed("data", "view/1.h5", "its own source")


def test_external_storage_must_hold_every_byte(experiment):
    job = experiment("gpt2")
    datasets = job.files["train.h5"]
    raw, folder = datasets["tokens"].astype(">f2").tobytes(), job.folder / "raw"
    folder.mkdir()
    (folder / "a.bin").write_bytes(b"header" + raw[:501])
    (folder / "b.bin").write_bytes(raw[501:])
    with h5py.File(folder / "train.h5", "w") as file:
        pieces = [("a.bin", 6, 501), ("b.bin", 0, h5py.h5f.UNLIMITED)]
        file.create_dataset("tokens", (30, 20), ">f2", external=pieces)
        file["loss_mask"] = h5py.ExternalLink("../train.h5", "loss_mask")
    job.config["data"]["train"] = "raw/train.h5"
    job.assert_matches_pytorch(job.train())

    (folder / "b.bin").write_bytes(raw[501:-1])
    job.attempt().failed("data", "raw/train.h5", "699 bytes", "b.bin", "only 698")
    (folder / "b.bin").unlink()
    job.attempt().failed("data", "raw/train.h5", "b.bin, which is missing")


def write_varying(job, file, datasets, attributes=None, **storage):
    with h5py.File(job.folder / file, "w") as opened:
        for name, rows in datasets.items():
            stored = opened.create_dataset(name, (len(rows),), h5py.vlen_dtype(rows[0].dtype), **storage)
            for index, row in enumerate(rows):
                stored[index] = row
        if attributes:
            opened["tokens"].attrs.update({"lockstep_format": 1, "vocabulary": VOCABULARY} | attributes)


def up_to_the_last_target(datasets):
    """What follows it adds nothing to the loss, so PyTorch's results on the whole rows still hold."""
    counted = datasets["labels"] != IGNORED if "labels" in datasets else datasets["loss_mask"]
    lengths = [len(np.trim_zeros(row, "b")) for row in counted]
    return {name: [row[:n] for row, n in zip(rows, lengths, strict=True)] for name, rows in datasets.items()}


@pytest.mark.parametrize(("case", "storage"), [("gpt2", {}), ("targets", {"compression": "gzip"})])
def test_varying_rows_are_padded_and_masked(experiment, case, storage):
    job = experiment(case)
    for file, datasets in job.files.items():
        write_varying(job, file, up_to_the_last_target(datasets), **storage)
    job.assert_matches_pytorch(job.train("data.seq_len=23"))


def test_a_virtual_dataset_may_have_varying_rows_and_grow_with_its_source(experiment):
    job = experiment("gpt2")
    write_varying(job, "rows.h5", up_to_the_last_target(job.files["train.h5"]), maxshape=(None,))
    with h5py.File(job.folder / "rows.h5") as rows, h5py.File(job.folder / "train.h5", "w") as view:
        for name, stored in rows.items():
            layout = h5py.VirtualLayout((1,), stored.dtype, maxshape=(None,))
            layout[: h5py.h5s.UNLIMITED] = h5py.VirtualSource(stored)[: h5py.h5s.UNLIMITED]
            view.create_virtual_dataset(name, layout)
    job.assert_matches_pytorch(job.train("data.seq_len=19"))


def test_rows_of_0_1_and_5_tokens_train_an_end_of_text_that_equals_the_padding(experiment):
    job = experiment("gpt2")
    job.config["data"] = {"train": "train.h5", "eval": "train.h5", "seq_len": 7}
    rows = [np.array(row, np.int32) for row in ([], [9], [5, 6, 7, 8, 0])]
    write_varying(job, "train.h5", {"tokens": rows})
    run = job.train()
    assert set(run["eval_samples"]) == {3}
    job.write_data("train.h5", {"tokens": [rows[2]]})
    assert_close(run, job.train("data.seq_len=4"))


def test_a_row_that_is_too_long_is_cut_only_on_request(experiment):
    job = experiment("gpt2")
    rows = {name: list(array) for name, array in job.files["train.h5"].items()}
    for dataset in rows.values():
        dataset[8] = np.append(dataset[8], dataset[8][:3])
    write_varying(job, "train.h5", rows)
    job.attempt("data.seq_len=19").failed("data", "row 8 of train.h5", "23 tokens", "data.truncate")
    write_varying(job, "train.h5", rows, {"longest_row": 23})
    job.attempt("data.seq_len=19").failed("data", "the longest row of train.h5", "data.truncate")
    job.assert_matches_pytorch(job.train("data.seq_len=19", "data.truncate=true"))


def test_prepared_rows_bring_their_length_and_their_mask(experiment):
    job = experiment("gpt2")
    del job.config["data"]["mask"]
    for file, datasets in job.files.items():
        rows = up_to_the_last_target(datasets)
        write_varying(job, file, rows, {"longest_row": max(map(len, rows["tokens"])), "mask": "loss_mask"})
    job.assert_matches_pytorch(job.train())

    unmasked = job.train("data.mask=none", "data.seq_len=19")
    for file, datasets in job.files.items():
        write_varying(job, file, {"tokens": up_to_the_last_target(datasets)["tokens"]})
    assert_same_bits(unmasked, job.train("data.seq_len=19"))


def test_files_from_different_tokenizers_are_refused(experiment):
    job = experiment("gpt2")
    for file, tokenizer in [("train.h5", "words"), ("eval.h5", "pieces")]:
        with h5py.File(job.folder / file, "a") as opened:
            opened["tokens"].attrs.update(lockstep_format=1, tokenizer=tokenizer)
    mixture = "data.mixture={a: {files: train.h5, weight: 1}, b: {files: eval.h5, weight: 1}}"
    for overrides in ([], ["data.train=[train.h5, eval.h5]", "data.eval=null"], [mixture, "data.eval=null"]):
        job.attempt(*overrides).failed(
            "data", "eval.h5 was made with the tokenizer pieces", "train.h5 with words"
        )


def test_shifted_targets_are_never_shifted_twice(experiment):
    job = experiment("gpt2")
    for file, datasets in job.files.items():
        tokens, mask = datasets["tokens"], datasets["loss_mask"]
        job.write_data(file, {"tokens": tokens[:, :-1], "next": tokens[:, 1:], "loss_mask": mask[:, 1:]})
    job.config["data"]["targets"] = "next"
    job.attempt().failed("data", "/next", "already shifted", "data.targets_shifted")
    job.assert_matches_pytorch(job.train("data.targets_shifted=true"))


def mix(job):
    """Splits the training rows into two sources that, at 2 to 1, give them in their old order."""
    tokens, mask = job.files["train.h5"].values()
    in_b = np.arange(len(tokens)) % 3 == 1
    job.write_samples(tokens[~in_b], mask[~in_b], "a.h5")
    job.write_data("b.h5", {"ids": tokens[in_b], "labels": np.where(mask, tokens.astype(int), IGNORED)[in_b]})
    del job.config["data"]["train"]
    job.config["data"]["mixture"] = {
        "b": {"files": "b.h5", "weight": 0.1, "inputs": "ids", "targets": "labels", "mask": "none"},
        "a": {"files": ["a.h5"], "weight": 0.2},
        "unused": {"files": "gone.h5", "weight": 0},
    }


def test_a_mixture_takes_its_sources_in_turn(experiment):
    job = experiment("gpt2")
    mix(job)
    run = job.train()
    job.assert_matches_pytorch(run)
    assert "a (20 samples) at 2/3, b (10 samples) at 1/3" in run.stdout
    job.assert_matches_pytorch(
        job.command("train", run.output / "config.yaml", "output=again", output="again")
    )


def test_a_shuffled_mixture_resumes_on_another_layout_unless_it_changed(experiment):
    job = experiment("gpt2")
    mix(job)
    job.config["data"]["shuffle"] = True
    run = killed_after(job, 4)
    job.attempt("data.mixture.b.weight=0.2", output="run").failed("data", "data.mixture", "at 1/3", "at 1/2")
    job.attempt("data.mixture.b=null", output="run").failed("data", "data.mixture", "at 1/1")
    job.attempt("data.train=train.h5", output="run").failed("data", "is now no mixture")
    job.attempt("data.mixture.b.targets=none", output="run").failed("data", "sample 0 of b has other")
    same_ratio = ("data.mixture.a.weight=50", "data.mixture.b.weight=25")
    assert_close(resume(job, run, *same_ratio, layout=Layout(data=2)), job.train())


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("train.epochs=2", ["train.epochs", "give train.steps"]),
        ("data.mixture.a.weight=-1", ["data.mixture.a.weight", "at least 0"]),
        ("data.mixture.a.weight=null", ["data.mixture.a.weight is required"]),
        ("data.mixture.a.weight=1e-15", ["source a would never be read"]),
        ("data.mixture.a.wieght=1", ["unknown key data.mixture.a.wieght"]),
        ("data.mixture.a.targets_shifted=true", ["data.mixture.a.targets_shifted", "targets"]),
        ("data.mixture={a: {weight: 0}, b: null}", ["a weight above 0"]),
        ("data.mixture=[a.h5, b.h5]", ["must name its sources"]),
        ("data.train=[{path: a.h5, weight: 2}]", ["set data.mixture to"]),
    ],
)
def test_a_wrong_mixture_is_refused_by_key(experiment, override, words):
    job = experiment("gpt2")
    mix(job)
    job.attempt(override).failed("config", *words)


def test_prepared_text_is_its_bytes_and_can_be_learnt(experiment):
    job = experiment("gpt2")
    text = ("Zwölf Boxkämpfer jagen Viktor quer über den Deich.\n" * 100).encode()
    (job.folder / "text.txt").write_bytes(text)
    outputs = ("-o", "text.h5", "--eval-output", "held-out.h5", "--eval-fraction", "0.1")
    job.command("prepare", "text", "text.txt", "--tokenizer", "bytes", *outputs).succeeded()

    with h5py.File(job.folder / "text.h5") as train, h5py.File(job.folder / "held-out.h5") as held_out:
        assert [*train["tokens"][:], *held_out["tokens"][:]] == list(text)
        assert len(held_out["tokens"]) == pytest.approx(len(text) / 10, abs=1)

    job.config["model"] = job.model | {"vocab_size": 256}
    job.config["data"] = {"train": "text.h5", "eval": "held-out.h5", "seq_len": 16}
    job.config["train"] = {"steps": 150, "batch_size": 8}
    job.use_constant_rate(3e-3)
    run = job.train()
    assert run["loss"][0] == pytest.approx(np.log(256), abs=0.1)
    # Letter frequencies alone give 3.1.
    assert run["eval_loss"][-1] < 1
