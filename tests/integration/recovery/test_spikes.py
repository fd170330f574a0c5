"""One batch of noise in data that the model has learnt."""

import json

import numpy as np
import pytest

import cases
from harness import ONE_RANK, Layout, assert_same_weights, needs_emulator
from interruptions import killed_after

BATCH, STEPS, NOISE = 16, 100, 85


def job_with_noise(experiment, *noisy):
    job, random = experiment("llama"), cases.generator("spike")
    tokens = (random.randint(cases.VOCABULARY, size=(BATCH * STEPS, 1)) + np.arange(10)) % 8
    for step in noisy:
        tokens[(step - 1) * BATCH : step * BATCH] = random.randint(cases.VOCABULARY, size=(BATCH, 10))
    tokens[random.uniform(size=tokens.shape) < 0.1] = 9  # keeps the loss from nothing
    job.write_samples(tokens.astype(np.uint8))
    job.use_constant_rate(3e-3)
    del job.config["data"]["eval"]
    job.config["train"] = {"steps": STEPS, "batch_size": BATCH}
    return job


def spikes_of(run):
    return [line["step"] for line in run.metrics("spike")]


def test_by_default_a_spike_and_its_samples_are_named(experiment):
    run = job_with_noise(experiment, NOISE).train()
    assert (spikes_of(run), run.skipped_steps()) == ([NOISE], [])
    (warning,) = run.logged("warning")
    assert "step 85 is a spike" in warning
    assert ", ".join(map(str, range(84 * BATCH, 85 * BATCH))) in warning


@pytest.mark.parametrize("action", ["skip", "rollback"])
@pytest.mark.parametrize("layout", [ONE_RANK, Layout(data=2, pipeline=2, zero=1)], ids=str)
def test_that_batch_and_no_other_is_left_out_and_a_kill_changes_nothing(experiment, action, layout):
    job = job_with_noise(experiment, NOISE)
    by_hand = job.train(f"train.skip_steps=[{NOISE}]", layout=layout)
    job.config |= {"faults": {"on_spike": action}, "checkpoint": {"every": 20}}
    runs = [job.train(layout=layout)]
    for step in (NOISE - 2, NOISE) if layout == ONE_RANK else ():
        killed_after(job, step, output=f"killed-{step}")
        runs.append(job.train(output=f"killed-{step}"))
    for run in runs:
        assert run.skipped_steps() == [NOISE]
        assert run["loss"] == by_hand["loss"]
        assert_same_weights(run.weights(), by_hand.weights())
        if action == "rollback":
            assert json.loads((run.output / "rollbacks.json").read_text()) == [
                {"first": NOISE, "spike": NOISE}
            ]


@needs_emulator
def test_a_gpu_that_is_a_step_ahead_skips_it_too(experiment):
    job = job_with_noise(experiment, NOISE)
    killed_after(job, NOISE - 3, "precision=fp32")
    run = job.train("faults.on_spike=skip", f"train.steps={NOISE + 1}", output="run", emulated=True)
    assert run.skipped_steps() == [NOISE]


def test_rollbacks_are_bounded(experiment):
    job = job_with_noise(experiment, NOISE, NOISE + 10)
    job.config["faults"] = {"on_spike": "rollback", "max_rollbacks": 1}
    job.attempt(output="run").failed("numerical", "step 95 is a spike", "faults.max_rollbacks")
    assert job.train("faults.max_rollbacks=2", output="run").skipped_steps() == [NOISE, NOISE + 10]
