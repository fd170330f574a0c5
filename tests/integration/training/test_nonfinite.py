"""A NaN or an infinity is skipped or traced to the op that made it, and never reaches a checkpoint."""

import re

import numpy as np
import pytest
from safetensors.numpy import load_file

import cases
from harness import ONE_RANK, TWO_BY_TWO, assert_same_bits, assert_same_weights, needs_emulator
from interruptions import QUICK_END, TWO_RANKS, resume, with_randomness

HUGE = 3e38  # FP32 ends at 3.4e38.
RARE = cases.VOCABULARY - 1
STOP = "faults.on_nonfinite=stop"

everywhere = pytest.mark.parametrize(
    "options",
    [
        pytest.param({"layout": ONE_RANK}, id="1x1"),
        pytest.param({"layout": TWO_BY_TWO}, id="2x2"),
        pytest.param({"layout": ONE_RANK, "emulated": True}, id="1x1-gpu", marks=needs_emulator),
        pytest.param({"layout": TWO_BY_TWO, "emulated": True}, id="2x2-gpu", marks=needs_emulator),
    ],
)


def without_evaluation(job):
    del job.config["data"]["eval"], job.config["train"]["eval_every"]
    return job


def diagnosis(job, *overrides, **options):
    run = job.attempt(*overrides, **options, env=QUICK_END).failed("numerical")
    assert run.status()["error"].items() >= {"category": "numerical", "recoverable": False}.items()
    return run, run.logged("error")[0]


@pytest.fixture
def overflowing(experiment):
    """In the second block, feature 100 of every token overflows. With tensor 2, that is rank 1's 36th."""
    job = without_evaluation(experiment("gpt2"))
    job.weights["transformer.h.1.ln_2.bias"][0] = 100
    job.weights["transformer.h.1.mlp.c_fc.weight"][0, 100] = HUGE
    job.write_model()
    return job


@everywhere
def test_the_forward_op_that_overflows_is_named(overflowing, options):
    run, message = diagnosis(overflowing, STOP, **options)
    assert "step 1: matmul made an infinity" in message
    assert "in transformer.h.1.mlp.c_fc," in message
    assert "transformer.h.1.mlp.c_fc.weight" in message
    assert re.search(r"3(\.0*)?e\+38", message)
    if options["layout"] == ONE_RANK:
        assert "[0, 0, 100] of its result fp32[7, 19, 128]" in message
    else:
        assert re.search(r"\[0, 0, 36\] of its result fp32\[\d, 19, 64\]", message)
        assert run.status()["error"]["rank"] in (1, 3)


@everywhere
def test_the_backward_op_that_overflows_is_named(experiment, options):
    job = without_evaluation(experiment("llama"))
    # Feature 40 is always 0, so only backward feels its huge weight. The gain makes the gradients large.
    job.weights["model.layers.0.mlp.up_proj.weight"][40] = 0
    job.weights["model.layers.0.mlp.down_proj.weight"][3, 40] = HUGE
    job.weights["model.norm.weight"] *= 1e6
    job.write_model()
    run, message = diagnosis(job, STOP, **options)

    assert "matmul (backward) in model.layers.0.mlp.down_proj," in message
    assert re.search(rf"\[\d, \d+, {40 if options['layout'] == ONE_RANK else 16}\] of its result", message)
    assert run["loss"][0] is not None


def test_a_norm_that_overflows_from_finite_gradients_is_explained(experiment):
    job = without_evaluation(experiment("llama"))
    job.weights["model.norm.weight"] *= 1e22
    job.write_model()
    assert "sum_squares" in diagnosis(job, STOP)[1]


def with_rare_token(experiment, value, rows):
    """Only the samples in `rows` hold the token whose embedding is `value`."""
    job = without_evaluation(experiment("llama"))
    job.weights["model.embed_tokens.weight"][RARE, 5] = value
    job.write_model()
    tokens = cases.tokens(cases.generator("rare"), (12 * cases.TRAIN["batch_size"], cases.LENGTH + 1)) % RARE
    tokens[rows, 9] = RARE
    job.write_samples(tokens)
    return job


@everywhere
def test_a_nan_in_a_weight_is_traced_at_the_step_that_uses_it(experiment, options):
    job = with_rare_token(experiment, np.nan, [20])  # The last sample of step 3.
    run, message = diagnosis(job, STOP, **options)
    assert "step 3: embedding" in message
    assert re.search(r"model\.embed_tokens\.weight .* already has a NaN at \[(66|33), 5\]", message)
    assert run.status()["error"]["rank"] == options["layout"].ranks - 1
    assert run.checkpoints() == []


@pytest.mark.parametrize("layout", [ONE_RANK, TWO_BY_TWO], ids=str)
@pytest.mark.parametrize("every", [0, 2])
def test_a_poisoned_weight_that_no_step_uses_reaches_no_checkpoint(experiment, layout, every):
    job = with_rare_token(experiment, np.nan, [])
    run, message = diagnosis(job, f"checkpoint.every={every}", layout=layout)
    assert "model.embed_tokens.weight" in message
    assert run.checkpoints() == []
    assert not (run.output / "model").exists()


def test_an_update_that_overflows_leaves_the_checkpoint_before_it(experiment):
    job = without_evaluation(experiment("llama"))
    job.use_constant_rate(1e-3)
    job.config["checkpoint"] = {"every": 1, "keep": 1}
    job.config["optimizer"]["weight_decay"] = 100.0
    job.train("train.steps=2", output="run")
    run, _ = diagnosis(job, "optimizer.lr=1e38", output="run")

    assert run.checkpoints() == [2]
    for values in load_file(run.checkpoint(2) / "shard-00000.safetensors").values():
        assert np.isfinite(values).all()
    assert_same_bits(resume(job, run), job.train())


def test_skip_gives_up_after_the_stated_number_in_a_row(overflowing):
    run, message = diagnosis(overflowing, "faults.max_skipped=3", "checkpoint.every=1", layout=TWO_RANKS)
    assert "step 4: matmul made an infinity" in message
    assert len(run.logged("warning")) == 3
    assert run.skipped_steps()[:3] == [1, 2, 3]
    assert run.checkpoints() == []


def with_bad_steps(experiment, steps):
    """The last sample of each has a token whose finite embedding overflows in the first norm."""
    job = without_evaluation(experiment("gpt2_untied"))
    job.weights["transformer.wte.weight"][RARE] = HUGE
    job.write_model()
    batch = cases.TRAIN["batch_size"]
    tokens = cases.tokens(cases.generator("rare"), (12 * batch, cases.LENGTH + 1)) % RARE
    tokens[[step * batch - 1 for step in steps], 9] = RARE
    job.write_samples(tokens)
    return job, tokens


def test_all_ranks_skip_a_step_that_one_finds_bad_as_if_it_had_no_targets(experiment):
    bad = [2, 3, 5, 6, 9]
    job, tokens = with_bad_steps(experiment, bad)
    run = job.train("faults.max_skipped=2", layout=TWO_RANKS)
    assert run.skipped_steps() == bad

    mask = np.ones_like(tokens).reshape(12, -1)
    mask[[step - 1 for step in bad]] = 0
    job.write_samples(tokens % RARE, mask.reshape(tokens.shape))
    assert_same_weights(run.weights(), job.train(layout=TWO_RANKS).weights())


def test_a_run_that_has_diverged_or_learnt_nothing_writes_no_model(experiment):
    job, tokens = with_bad_steps(experiment, [10, 11, 12])
    assert job.train("train.steps=11").skipped_steps() == [10, 11]
    run, message = diagnosis(job)
    assert "after step 9" in message
    assert not (run.output / "model").exists()

    job.write_samples(tokens % RARE, np.zeros_like(tokens))
    assert not (job.attempt().failed("data", "no step had a target").output / "model").exists()


@pytest.mark.parametrize("policy", [STOP, "faults.detect_anomaly=true"])
def test_a_run_that_stopped_at_a_bad_step_can_resume_and_skip_it(experiment, policy):
    job, _ = with_bad_steps(experiment, [5])
    job.config["checkpoint"] = {"every": 2}
    run, message = diagnosis(job, policy)
    assert "step 5: layer_norm" in message and "transformer.h.0.ln_1" in message
    assert run.checkpoints() == [2, 4]
    assert_same_bits(resume(job, run), job.train())


@everywhere
def test_detect_anomaly_does_not_change_a_clean_run(experiment, options):
    job = with_randomness(experiment("gpt2"))
    job.config |= {"precision": "bf16", "train": {"steps": 3, "batch_size": 7}}
    assert_same_bits(job.train("faults.detect_anomaly=true", **options), job.train(**options))


def test_an_overflow_that_a_lower_loss_scale_cures_is_no_anomaly(experiment):
    job = without_evaluation(experiment("llama"))
    job.weights["model.embed_tokens.weight"] *= 0.05
    job.write_model()
    job.write_samples(cases.tokens(cases.generator("overflow"), (2, 4)))
    job.config |= {"precision": "fp16", "train": {"steps": 12, "batch_size": 2}}
    run = job.train(STOP, "faults.detect_anomaly=true")
    assert run.skipped_steps()[:2] == [1, 2]
    assert_same_bits(run, job.train())
