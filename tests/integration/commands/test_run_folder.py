"""What a run prints and leaves behind, which scripts rely on."""

import json
import shutil

import pytest

import cases
from harness import DROPOUT, FP32_TOLERANCE, ONE_RANK, TWO_BY_TWO, Layout, assert_same_bits


@pytest.mark.parametrize("layout", [ONE_RANK, Layout(data=2)], ids=str)
def test_metrics_have_a_line_a_step_and_a_line_an_evaluation(experiment, layout):
    run = experiment("gpt2").train("train.eval_every=5", layout=layout)
    steps, evaluations = run.metrics("loss"), run.metrics("eval_loss")

    assert [line["step"] for line in steps] == list(range(1, 13))
    assert [line["step"] for line in evaluations] == [5, 10, 12]
    for line in steps:
        assert line.keys() >= {"step", "loss", "grad_norm", "lr", "step_s", "tokens_per_s"}
        tokens = line["tokens_per_s"] * line["step_s"]
        assert tokens == pytest.approx(cases.TRAIN["batch_size"] * cases.LENGTH, rel=1e-3)
    assert 0 < sum(run["step_s"]) < run.seconds
    assert run["eval_samples"] == [5, 5, 5]


def test_status_says_that_the_run_finished(experiment):
    status = experiment("llama").train().status()
    assert (status["state"], status["step"]) == ("finished", 12)
    assert not status.get("error")


@pytest.mark.parametrize(
    ("name", "fresh", "layout"), [("gpt2", False, ONE_RANK), ("llama", True, TWO_BY_TWO)], ids=str
)
def test_the_saved_config_runs_again_to_the_same_bits(experiment, name, fresh, layout):
    job = experiment(name)
    if fresh:
        job.config["model"] = job.model
    overrides = (
        "seed=7",
        "precision=bf16",
        "data.shuffle=true",
        "optimizer.lr=0.00123456789",
        *DROPOUT[name],
    )
    first = job.train(*overrides, layout=layout)
    again = job.command(
        "train", first.output / "config.yaml", "output=again", output="again", ranks=layout.ranks
    )
    assert_same_bits(again.succeeded(), first)


def test_eval_prefers_the_trained_model_and_leaves_the_run_alone(experiment):
    job = experiment("llama")
    run = job.train()
    before = run.metrics("step"), run.status()
    result = job.evaluate(output=run.output.name, layout=Layout(data=2))

    assert result["eval_loss"] == pytest.approx(cases.expected("llama")["eval_loss"][-1], abs=FP32_TOLERANCE)
    assert (run.metrics("step"), run.status()) == before


def test_progress_off_a_terminal_is_plain_lines_from_one_rank(experiment):
    run = experiment("gpt2").train(layout=Layout(data=2))
    printed = run.stdout + run.stderr
    progress = [line for line in printed.splitlines() if "loss" in line and "tokens/s" in line]

    assert progress, printed
    assert len(set(progress)) == len(progress)
    assert "\r" not in printed
    assert "\x1b" not in printed


SCHEDULES = {
    "constant": [0.5, 1, 1, 1, 1, 1, 1, 1],
    "linear": [0.5, 1, 0.8, 0.6, 0.4, 0.2, 0.2, 0.2],
    "cosine": [0.5, 1, 0.6 + 0.4 * 0.5**0.5, 0.6, 0.6 - 0.4 * 0.5**0.5, 0.2, 0.2, 0.2],
}


@pytest.mark.parametrize("kind", SCHEDULES)
def test_the_logged_rate_follows_the_schedule(experiment, kind):
    job = experiment("llama")
    decay = {} if kind == "constant" else {"min_lr": 2e-4, "decay_steps": 6}
    job.config["schedule"] = {"type": kind, "warmup_steps": 2} | decay
    run = job.train("train.steps=8", "optimizer.lr=1e-3")
    assert run["lr"] == pytest.approx([1e-3 * share for share in SCHEDULES[kind]], rel=1e-6)


def test_eval_needs_only_a_model_and_data(experiment):
    job = experiment("llama")
    run = job.train("model.rope_theta=100")
    (job.folder / "bare.yaml").write_text("data: {eval: eval.h5, mask: loss_mask}\ndevice: cpu")
    expected = pytest.approx(run["eval_loss"][-1], abs=1e-5)
    bare = job.command("eval", "bare.yaml", f"model.from={run.output / 'model'}").succeeded()
    assert json.loads(bare.stdout)["eval_loss"] == expected

    # Without the override, which only the model's own config.json still knows of.
    shutil.rmtree(run.output / "checkpoints")
    assert job.evaluate(output=run.output.name)["eval_loss"] == expected
