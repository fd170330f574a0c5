"""Rows of uneven length run without their padding, and give what the padded batch gives."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cases
from harness import DROPOUT, FP32_TOLERANCE, ONE_RANK, Layout, assert_close, needs_emulator

FIXTURES = Path(__file__).parents[1] / "fixtures/version-1"
PACKED = "without padding"
ALL_AT_ONCE = Layout(data=2, tensor=2, sequence=True, zero=3, micro_batch=1, recompute="full")


def write_varying_rows(job):
    job.config["data"]["seq_len"] = cases.LONGEST
    for split in ("train", "eval"):
        with h5py.File(job.folder / f"{split}.h5", "w") as file:
            for name, rows in zip(("tokens", "loss_mask"), cases.uneven_rows(split), strict=True):
                file.create_dataset(name, data=np.array(rows, object), dtype=h5py.vlen_dtype(rows[0].dtype))


def disguise_padding(job):
    """Tokens that vary are not taken for padding, and after the last target they change no loss."""
    for file, datasets in job.files.items():
        lengths = [[len(row)] for row in cases.uneven_rows(file.removesuffix(".h5"))[0]]
        columns = np.arange(cases.LONGEST + 1)
        tokens = np.where(columns < lengths, datasets["tokens"], columns % 3)
        job.write_samples(tokens, datasets["loss_mask"], file)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("gpt2_uneven", ONE_RANK),
        ("gpt2_uneven", Layout(pipeline=2, tensor=2, sequence=True, micro_batch=1)),
        ("llama_uneven", Layout(micro_batch=1)),
        ("llama_uneven", Layout(data=3, micro_batch=1)),
        ("llama_uneven", Layout(data=2, zero=1, micro_batch=1)),
        ("llama_uneven", Layout(data=3, zero=2, micro_batch=1)),
        ("llama_uneven", Layout(tensor=2)),
        ("llama_uneven", Layout(data=2, pipeline=2, interleave=2, zero=1, recompute="selective")),
        ("llama_uneven", ALL_AT_ONCE),
        ("lora_uneven", Layout(data=2)),
        ("lora_uneven", ALL_AT_ONCE),
    ],
    ids=str,
)
def test_uneven_rows_match_pytorch(experiment, name, layout):
    job = experiment(name)
    if layout.ranks > 1:
        write_varying_rows(job)
    run = job.train(layout=layout)
    assert PACKED in run.stdout
    job.assert_matches_pytorch(run)


@needs_emulator
@pytest.mark.parametrize(
    ("name", "layout"),
    [("gpt2_uneven", Layout(data=2, pipeline=2)), ("lora_uneven", ALL_AT_ONCE)],
    ids=str,
)
def test_uneven_rows_match_pytorch_on_emulated_gpus(experiment, name, layout):
    job = experiment(name)
    write_varying_rows(job)
    assert PACKED in job.assert_starts_like_pytorch(layout=layout, emulated=True).stdout


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("gpt2_uneven", (*DROPOUT["gpt2"], "loss.label_smoothing=0.1")),
        ("gpt2_uneven", (*DROPOUT["gpt2"], "data.isolate_documents=true", "data.document_end=5")),
        ("lora_uneven", (*DROPOUT["llama"], "finetune.lora.dropout=0.2")),
    ],
    ids=["smoothing", "documents", "lora"],
)
def test_packed_rows_draw_the_padded_batch_s_dropout(experiment, name, overrides):
    job = experiment(name)
    packed = job.train(*overrides, layout=Layout(data=2, tensor=2, sequence=True, micro_batch=1))
    disguise_padding(job)
    padded = job.train(*overrides)
    assert PACKED in packed.stdout
    assert PACKED not in padded.stdout
    assert_close(packed, padded)
    assert abs(padded["loss"][-1] - cases.expected(name)["loss"][-1]) > 100 * FP32_TOLERANCE


@pytest.mark.parametrize("layout", [ONE_RANK, Layout(tensor=2)], ids=str)
def test_a_head_that_skips_chunks_gives_what_whole_logits_give(experiment, layout):
    """A pass has several chunks of targets, and then some without. Class weights of 1 unfuse the head."""
    job = experiment("gpt2_uneven")
    job.config["train"] |= {"batch_size": 30, "micro_batch_size": 30, "steps": 4}
    assert_close(job.train(layout=layout), job.train(f"loss.class_weights={[1] * cases.VOCABULARY}"))


def test_metrics_count_real_tokens_and_a_long_row_costs_only_its_own_step(experiment):
    job = experiment("llama_uneven")
    write_varying_rows(job)
    job.config["train"] = {"epochs": 1, "batch_size": 5}
    run = job.train("data.seq_len=4000", "model.max_position_embeddings=4000", layout=Layout(data=2))
    lengths = np.array([len(row) for row in cases.uneven_rows("train")[0]]).reshape(-1, 5)
    assert run["tokens"] == lengths.sum(1).tolist()
    assert_allclose(np.multiply(run["tokens_per_s"], run["step_s"]), run["tokens"], rtol=1e-6)
    assert all(
        real <= computed <= real + 128
        for real, computed in zip(run["tokens"], run["computed_tokens"], strict=True)
    )


def test_a_mixture_is_judged_by_its_weights_and_not_by_its_sources_sizes(experiment):
    job = experiment("llama_uneven")
    write_varying_rows(job)
    job.write_data("web.h5", {"tokens": np.ones(2_000_000, np.uint8)})
    del job.config["data"]["train"]
    job.config["data"]["mixture"] = {
        "chat": {"files": "train.h5", "weight": 19},
        "web": {"files": "web.h5", "weight": 1, "mask": "none"},
    }
    assert PACKED in job.train("train.steps=1").stdout


def test_a_bad_row_that_all_ranks_measure_gives_one_error_and_loses_no_step(experiment):
    job = experiment("llama_uneven")
    write_varying_rows(job)
    with h5py.File(job.folder / "train.h5", "r+") as file:
        row = file["tokens"][11]
        row[0] = cases.VOCABULARY
        file["tokens"][11] = row
    run = job.attempt("train.batch_size=5", layout=Layout(data=2)).failed("data", "train.h5")
    assert run.checkpoints() == [2]


def test_predictions_for_each_token_are_the_padded_batch_s_and_zero_for_padding(experiment):
    job = experiment("llama_uneven")

    def predict(layout):
        job.attempt("-o", f"{job.runs}.h5", verb="predict", layout=layout).succeeded()
        with h5py.File(job.folder / f"{job.runs - 1}.h5") as file:
            return file["predictions"][:]

    padded = predict(ONE_RANK)
    write_varying_rows(job)
    packed = predict(Layout(data=2, pipeline=2, micro_batch=1))
    is_token = np.arange(cases.LONGEST) < [[len(row)] for row in cases.uneven_rows("eval")[0]]
    assert_allclose(packed, padded * is_token[..., None], rtol=0, atol=FP32_TOLERANCE)


@pytest.mark.parametrize("kind", ["uneven-decoder", "uneven-encoder"])
def test_a_run_that_began_with_padded_rows_resumes_on_its_own_curve(experiment, kind):
    """curve.json has the losses of the version that wrote the checkpoint, when it was not interrupted."""
    job = experiment("gpt2")
    shutil.copy(FIXTURES / kind / "data.h5", job.folder)
    shutil.copytree(FIXTURES / kind / "checkpoints", job.folder / "resumed/checkpoints")
    arguments = (FIXTURES / kind / "experiment.yaml", "output=resumed")
    run = job.command("train", *arguments, output="resumed", ranks=2).succeeded()
    assert PACKED in run.stdout
    for key, values in json.loads((FIXTURES / kind / "curve.json").read_text()).items():
        assert_allclose(run[key], values, rtol=0, atol=FP32_TOLERANCE, err_msg=key)
