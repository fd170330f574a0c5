"""Data as h5py and `lockstep prepare` write it."""

import h5py
import numpy as np
import pytest

from harness import Layout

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


@pytest.mark.parametrize(("tokens", "mask"), [("uint8", "bool"), (">i4", "int8")])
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
