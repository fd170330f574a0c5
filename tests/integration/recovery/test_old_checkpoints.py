"""Checkpoints that each release wrote keep opening."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

from harness import FP32_TOLERANCE, ONE_RANK, Layout

FIXTURE = Path(__file__).parents[1] / "fixtures/version-1"
SAVED_STEP = 5


def with_the_fixtures_data(experiment):
    job = experiment("gpt2")
    for file, first, rows in (("train.h5", 0, 11), ("eval.h5", 100, 4)):
        counter = np.arange(first, first + 7 * rows).reshape(rows, 7)
        job.write_data(file, {"tokens": (counter**2 // 3 % 13).astype(np.uint8)})
    return job


@pytest.mark.parametrize("layout", [ONE_RANK, Layout(tensor=2)], ids=str)
def test_a_version_1_checkpoint_resumes_and_follows_an_uninterrupted_run(experiment, layout):
    job = with_the_fixtures_data(experiment)
    shutil.copytree(FIXTURE / "checkpoints", job.folder / "resumed/checkpoints")

    def train(output):
        arguments = (FIXTURE / "experiment.yaml", f"output={output}", *layout.overrides)
        return job.command("train", *arguments, output=output, ranks=layout.ranks).succeeded()

    resumed, whole = train("resumed"), train("whole")
    assert resumed.logged("warning") == []
    assert resumed.metrics("loss")[0]["step"] == SAVED_STEP + 1
    for key in ("loss", "grad_norm", "lr"):
        assert_allclose(resumed[key], whole[key][SAVED_STEP:], rtol=0, atol=FP32_TOLERANCE, err_msg=key)
    for name, values in whole.weights().items():
        assert_allclose(resumed.weights()[name], values, rtol=0, atol=FP32_TOLERANCE, err_msg=name)


def test_a_version_2_checkpoint_goes_on_as_a_new_branch_of_version_1_does(experiment):
    job, fixture = with_the_fixtures_data(experiment), FIXTURE.with_name("version-2")
    shutil.copytree(FIXTURE / "checkpoints", job.folder / "trunk/checkpoints")
    shutil.copytree(fixture / "checkpoints", job.folder / "resumed/checkpoints")
    resumed, whole = (
        job.command("train", fixture / "experiment.yaml", f"output={output}", output=output).succeeded()
        for output in ("resumed", "whole")
    )
    assert_allclose(resumed["loss"], whole["loss"][2:], rtol=0, atol=FP32_TOLERANCE)


def test_a_version_1_checkpoint_exports(experiment):
    """One rank ran the same config for a step, and wrote each tensor whole, but c_attn in three blocks."""
    checkpoint = FIXTURE / "exportable/step-1"
    run = experiment("gpt2").command("export", checkpoint, "out/model", output="out").succeeded()
    stored, exported = load_file(checkpoint / "shard-00000.safetensors"), run.weights()
    blocks = {
        name.removeprefix("weight/"): block for name, block in stored.items() if name.startswith("weight/")
    }
    assert sum(block.size for block in blocks.values()) == sum(values.size for values in exported.values())
    for name, block in blocks.items():
        tensor, corner = name.split("@")
        row, column = map(int, corner.split(","))
        whole = exported[tensor].reshape(len(exported[tensor]), -1)
        assert_array_equal(whole[row : row + block.shape[0], column : column + block.shape[1]], block)
    assert json.loads((run.output / "model/config.json").read_text())["n_inner"] == 12


@pytest.mark.parametrize("kind", ["averaged", "adapted"])
def test_version_1_checkpoints_of_other_kinds_resume_on_version_1_data(experiment, kind):
    job = experiment("gpt2")
    shutil.copy(FIXTURE / kind / "data.h5", job.folder)
    shutil.copytree(FIXTURE / kind / "checkpoints", job.folder / "resumed/checkpoints")
    resumed, whole = (
        job.command(
            "train", FIXTURE / kind / "experiment.yaml", f"output={output}", output=output
        ).succeeded()
        for output in ("resumed", "whole")
    )
    for key in ("loss", "lr"):
        assert_allclose(resumed[key], whole[key][SAVED_STEP:], rtol=0, atol=FP32_TOLERANCE, err_msg=key)
    for name, values in whole.weights().items():
        assert_allclose(resumed.weights()[name], values, rtol=0, atol=FP32_TOLERANCE, err_msg=name)


def test_a_version_1_run_keeps_numbering_its_classes_as_its_data_does(experiment):
    job, fixture = experiment("gpt2"), FIXTURE / "relabelled"
    shutil.copy(fixture / "data.h5", job.folder)
    shutil.copytree(fixture / "checkpoints", job.folder / "resumed/checkpoints")
    run = job.command("train", fixture / "experiment.yaml", "output=resumed", output="resumed").succeeded()
    curve = json.loads((fixture / "curve.json").read_text())
    assert_allclose(run["loss"], curve[SAVED_STEP:], rtol=0, atol=FP32_TOLERANCE)


def test_a_version_1_run_takes_its_columns_from_its_training_data(experiment):
    job, fixture = experiment("gpt2"), FIXTURE / "relabelled"
    shutil.copytree(fixture / "checkpoints", job.folder / "old/checkpoints")
    for name in ("data.h5", "swapped.h5"):
        shutil.copy(fixture / "data.h5", job.folder / name)
    with h5py.File(job.folder / "swapped.h5", "r+") as file:
        file["inputs"][:] = file["inputs"][:][:, ::-1]
        file["inputs"].attrs["columns"] = ["y", "x"]
    line = ("eval", fixture / "experiment.yaml", "output=old")
    assert (
        len({job.command(*line, f"data.eval={name}.h5").succeeded().stdout for name in ("data", "swapped")})
        == 1
    )
