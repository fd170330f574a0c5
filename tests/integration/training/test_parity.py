"""Training follows float64 PyTorch and transformers, whatever the layout."""

import pytest

import cases
from harness import DROPOUT, ONE_RANK, TWO_BY_TWO, Layout, assert_same_bits

OTHER_LAYOUTS = [
    Layout(micro_batch=2),
    Layout(data=2),
    Layout(data=2, micro_batch=3),
    Layout(data=3),
    Layout(data=3, micro_batch=1),
    Layout(tensor=2),
    Layout(data=2, tensor=2),
]


@pytest.mark.parametrize("layout", [ONE_RANK, TWO_BY_TWO], ids=str)
@pytest.mark.parametrize("name", cases.CASES)
def test_every_case_matches_pytorch(experiment, name, layout):
    job = experiment(name)
    job.assert_matches_pytorch(job.train(layout=layout))


@pytest.mark.parametrize("layout", OTHER_LAYOUTS, ids=str)
@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_every_layout_matches_pytorch(experiment, name, layout):
    job = experiment(name)
    job.assert_matches_pytorch(job.train(layout=layout))


@pytest.mark.parametrize(
    ("name", "layout", "precision"),
    [
        pytest.param("gpt2", ONE_RANK, "fp32", marks=pytest.mark.alone),
        ("llama", Layout(data=3), "fp32"),
        ("gpt2", TWO_BY_TWO, "bf16"),
    ],
    ids=str,
)
def test_the_same_run_twice_gives_the_same_bits(experiment, name, layout, precision):
    job = experiment(name)
    overrides = (f"precision={precision}", "data.shuffle=true", *DROPOUT[name])
    options = {"layout": layout, "env": {"OMP_NUM_THREADS": "2" if layout == ONE_RANK else "1"}}
    assert_same_bits(job.train(*overrides, **options), job.train(*overrides, **options))
