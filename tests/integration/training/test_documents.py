"""With data.isolate_documents, packed documents train as if the model saw each alone."""

import pytest

import cases
from harness import FP32_TOLERANCE, ONE_RANK, TWO_BY_TWO, Layout, needs_emulator
from variants import DOCUMENTS

SHARDED = [
    ("gpt2_documents", Layout(tensor=2, pipeline=2, sequence=True, recompute="full")),
    ("llama_documents", TWO_BY_TWO),
]


@pytest.mark.parametrize(("name", "layout"), [(name, ONE_RANK) for name in DOCUMENTS] + SHARDED, ids=str)
def test_isolated_documents_match_pytorch_on_each_alone(experiment, name, layout):
    job = experiment(name)
    job.assert_matches_pytorch(job.train(layout=layout))


@needs_emulator
@pytest.mark.parametrize("name", ["gpt2_documents", "mistral_documents"])
def test_documents_are_isolated_on_emulated_gpus(experiment, name):
    experiment(name).assert_starts_like_pytorch(emulated=True)


def test_eval_isolates_documents_only_when_asked(experiment):
    job = experiment("llama_documents")
    isolated = pytest.approx(cases.expected(job.name)["initial_eval_loss"], abs=FP32_TOLERANCE)
    assert job.evaluate()["eval_loss"] == isolated
    assert job.evaluate("data.isolate_documents=false", "data.document_end=null")["eval_loss"] != isolated


@pytest.mark.parametrize("end", ["null", -1, cases.VOCABULARY])
def test_isolation_needs_an_end_token_of_the_vocabulary(experiment, end):
    experiment("gpt2_documents").attempt(f"data.document_end={end}").failed("config", "data.document_end")


def test_a_run_does_not_resume_with_other_borders(experiment):
    job = experiment("gpt2_documents")
    job.train("train.steps=2", output="run")
    job.attempt("data.document_end=6", output="run").failed("config", "data.document_end")
    job.attempt("data.isolate_documents=false", output="run").failed("config", "data.isolate_documents")
