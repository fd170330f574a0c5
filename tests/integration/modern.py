"""Experiments on the models of modern_cases.py."""

import json
import shutil

from numpy.testing import assert_allclose

from harness import FP32_TOLERANCE
from modern_cases import MODERN, MULTIMODAL

CASE_FOR_DATA = {"masked": "llama", "uneven": "llama_uneven", "documents": "llama_documents"}


def job_for(experiment, family, data="masked", saving=None, **keys):
    from row_by_row import save_random_model

    job = experiment(CASE_FOR_DATA[data])
    shutil.rmtree(job.folder / "model")
    save_random_model(job.folder / "model", family, (MODERN | MULTIMODAL)[family] | keys, **(saving or {}))
    return job


def assert_follows(run, curves):
    for key, values in curves.items():
        assert_allclose(run[key], values[: len(run[key])], rtol=0, atol=FP32_TOLERANCE, err_msg=key)


def assert_same_function(model, other):
    """Twelve steps of Adam multiply the rounding of small gradients, which a logit then sums."""
    from row_by_row import logits_of

    assert_allclose(logits_of(model), logits_of(other), rtol=0, atol=10 * FP32_TOLERANCE)


def assert_same_greedy_tokens(job):
    import row_by_row

    # More prompts than slots, and one that takes several passes.
    prompts = ["a", "The quick brown fox jumps over the lazy dog. " * 2, "to be", "or not"]
    (job.folder / "prompts.txt").write_text("\n".join(prompts))
    model = row_by_row.load(job.folder / "model")
    wanted = [row_by_row.greedy_tokens(model, prompt.encode(), 10) for prompt in prompts]
    options = [
        "--tokenizer=bytes",
        "--temperature=0",
        "--max-tokens=10",
        "--batch-size=2",
        "--json",
        "--device=cpu",
    ]
    printed = job.command("generate", "model", "--prompts=prompts.txt", *options).succeeded().stdout
    assert [json.loads(line)["tokens"] for line in printed.splitlines()] == wanted
