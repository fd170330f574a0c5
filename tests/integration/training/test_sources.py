"""Losses by source, in evaluation and in training on a mixture."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cases
from harness import FP32_TOLERANCE, ONE_RANK, Layout


@pytest.mark.parametrize(
    "layout", [ONE_RANK, Layout(data=2, tensor=2, sequence=True), Layout(pipeline=2, micro_batch=2)], ids=str
)
def test_each_source_has_the_loss_that_pytorch_gives_its_rows(experiment, layout):
    import torch

    import row_by_row

    job = experiment("llama")
    tokens, mask = (job.files["train.h5"][name][:8] for name in ("tokens", "loss_mask"))
    parts = {"code": slice(0, 2), "web": slice(2, 8)}
    model, sums = row_by_row.load(job.folder / "model"), {}
    for name, rows in parts.items():
        job.write_samples(tokens[rows], mask[rows], f"{name}.h5")
        inputs = torch.tensor(tokens[rows].astype(np.int64))
        labels = inputs.masked_fill(torch.tensor(mask[rows] == 0), cases.IGNORED)
        sums[name] = model(inputs, labels=labels).loss.item(), mask[rows, 1:].sum()

    del job.config["data"]["train"]
    job.config["data"] |= {
        "mixture": {"code": {"files": "code.h5", "weight": 1}, "web": {"files": "web.h5", "weight": 3}},
        "eval": {"code": "code.h5", "web": "web.h5"},
    }
    job.use_constant_rate(0)
    run = job.train("train.steps=1", "train.batch_size=8", layout=layout)
    whole = np.average([loss for loss, _ in sums.values()], weights=[count for _, count in sums.values()])
    for key in ("loss", "eval_loss"):
        assert_allclose(run[key], [whole], atol=FP32_TOLERANCE)
        by_source = {name: loss for name, (loss, _) in sums.items()}
        assert run[f"{key}_by_source"] == [pytest.approx(by_source, abs=FP32_TOLERANCE)]
