"""ZeRO, pipelines, sequence parallelism and recompute train the same model, alone and together."""

import pytest

from harness import Layout

ALONE = [
    ("llama", Layout(data=2, zero=1)),
    ("gpt2", Layout(data=3, zero=1, micro_batch=1)),
    ("gpt2", Layout(data=2, zero=2, micro_batch=1)),
    ("llama", Layout(data=3, zero=2)),
    ("gpt2", Layout(data=3, zero=3, micro_batch=1)),
    ("llama", Layout(data=2, zero=3)),
    ("gpt2", Layout(pipeline=2)),
    ("gpt2_deep", Layout(pipeline=3, micro_batch=2)),
    ("llama_deep", Layout(pipeline=4)),
    ("gpt2_deep", Layout(pipeline=2, interleave=2)),
    ("llama_deep", Layout(pipeline=3, interleave=2)),
    ("gpt2", Layout(tensor=2, sequence=True)),
    ("llama_tied", Layout(tensor=2, sequence=True, micro_batch=2)),
    ("llama_tied", Layout(tensor=4)),
    ("gpt2", Layout(recompute="selective")),
    ("llama", Layout(recompute="full", micro_batch=3)),
]

TOGETHER = [
    ("gpt2", Layout(data=2, tensor=2, pipeline=2, zero=1)),
    ("llama", Layout(data=2, tensor=2, pipeline=2, zero=1)),
    ("gpt2_deep", Layout(2, 2, pipeline=2, interleave=2, zero=3, sequence=True, recompute="full")),
    ("llama_tied", Layout(data=2, tensor=4, zero=2, sequence=True, recompute="selective", micro_batch=1)),
]


@pytest.mark.parametrize(("name", "layout"), ALONE + TOGETHER, ids=str)
def test_every_mode_matches_pytorch(experiment, name, layout):
    job = experiment(name)
    job.assert_matches_pytorch(job.train(layout=layout))
