"""The same command carries on from the newest checkpoint as if nothing had happened, on any layout."""

import signal

import pytest
from numpy.testing import assert_allclose

import cases
from harness import (
    FP32_TOLERANCE,
    ONE_RANK,
    TWO_BY_TWO,
    Layout,
    assert_close,
    assert_same_bits,
    assert_same_weights,
    needs_emulator,
)
from interruptions import (
    TWO_RANKS,
    BackgroundJob,
    contents,
    copy_of,
    file_fault,
    killed_after,
    resume,
    steps_to,
    with_randomness,
)


@pytest.mark.parametrize("step", [2, 8], ids=["in warm-up", "in decay"])
def test_a_killed_run_resumes_to_pytorchs_result(experiment, step):
    job = experiment("llama")
    del job.config["schedule"]["decay_steps"]
    resumed = resume(job, killed_after(job, step))
    job.assert_matches_pytorch(resumed)
    assert_same_bits(resumed, job.train())


@pytest.mark.parametrize("step", [7, 10], ids=["inside epoch two", "at its end"])
@pytest.mark.parametrize("name", ["gpt2", "stream"])
def test_the_sample_order_and_dropout_carry_on(experiment, name, step):
    job = with_randomness(experiment(name))
    job.config["train"] = {"epochs": 3, "batch_size": 6, "eval_every": 5}  # 30 samples an epoch
    resumed = resume(job, killed_after(job, step))
    assert len(resumed["loss"]) == 15
    assert_same_bits(resumed, job.train())


@pytest.mark.parametrize("layout", [ONE_RANK, TWO_BY_TWO], ids=str)
def test_twenty_steps_in_bf16_equal_ten_and_ten(experiment, layout):
    job = with_randomness(experiment("gpt2"))
    job.config |= {"precision": "bf16", "train": {"steps": 20, "batch_size": 7, "eval_every": 5}}
    half = job.train("train.steps=10", layout=layout)
    assert_same_bits(resume(job, half, layout=layout), job.train(layout=layout))


def relay(job, first, second, last):
    """Runs steps 1 to 4, 5 to 8 and 9 to 12, each with its own options."""
    early = killed_after(job, 4, **first).metrics("loss")[:4]
    run = resume(job, killed_after(job, 8, **second), **last)
    assert run.metrics("loss")[:4] == early
    return run


@pytest.mark.parametrize("name", ["gpt2", "llama_tied"])
def test_two_by_two_then_three_ranks_then_tensor_two_follow_pytorch(experiment, name):
    job = experiment(name)
    layouts = [TWO_BY_TWO, Layout(data=3), Layout(tensor=2)]
    job.assert_matches_pytorch(relay(job, *({"layout": layout} for layout in layouts)))


def test_four_then_two_then_three_ranks_lose_and_repeat_no_sample(experiment):
    job = with_randomness(experiment("llama"))
    assert_close(relay(job, *({"layout": Layout(data=ranks)} for ranks in (4, 2, 3))), job.train())


@needs_emulator
def test_a_run_moves_between_cpus_and_gpus(experiment):
    job = experiment("llama")
    gpus = {"layout": Layout(tensor=2), "emulated": True}
    job.assert_matches_pytorch(relay(job, gpus, {}, {"emulated": True}))


@needs_emulator
def test_a_snapshot_of_a_gpu_holds_exactly_its_step(experiment):
    job = with_randomness(experiment("gpt2"))
    job.config |= {"precision": "bf16", "train": {"steps": 5, "batch_size": 3}}
    gpus = {"layout": TWO_RANKS, "emulated": True}
    assert_same_bits(resume(job, killed_after(job, 3, **gpus), **gpus), job.train(**gpus))


def test_a_slow_disk_does_not_mix_later_steps_into_a_checkpoint(experiment):
    job = experiment("llama")
    released = job.folder / "released"
    slow = file_fault("^create .*/shard-", until=released)
    with BackgroundJob(job, "checkpoint.every=4", env=slow) as background:
        background.await_step(6)  # The save does not hold up training.
        assert not any(background.output.glob("checkpoints/*"))
        released.touch()
        run = background.end().succeeded()
    assert run.checkpoints() == [4, 8, 12]

    shorter = job.train("train.steps=4")
    assert contents(run.checkpoint(4)).keys() == contents(shorter.checkpoint(4)).keys()
    for shard in run.checkpoint(4).glob("shard-*"):
        assert shard.read_bytes() == (shorter.checkpoint(4) / shard.name).read_bytes()


def test_the_loss_scale_its_growth_and_adams_count_survive(experiment):
    job = experiment("llama")
    job.weights["model.embed_tokens.weight"] *= 0.05  # The first steps overflow and are skipped.
    job.write_model()
    job.write_samples(cases.tokens(cases.generator("overflow"), (2, 4)))
    del job.config["data"]["eval"]
    job.config |= {"precision": "fp16", "train": {"steps": 2020, "batch_size": 2}}
    job.use_constant_rate(1e-6)

    whole = job.train()
    assert 0 < whole.skipped_steps()[1] < 10
    assert max(whole["loss_scale"][10:]) == 2 * whole["loss_scale"][10]

    run = job.train("train.steps=1")
    for steps in (10, 2020):
        run = resume(job, run, f"train.steps={steps}")
    assert run["loss_scale"] == whole["loss_scale"]
    assert_same_bits(run, whole)


def test_the_newest_are_kept_and_the_best(experiment):
    job = experiment("llama")
    job.use_constant_rate(0.03)  # The few samples are soon learnt by heart.
    job.config |= {"checkpoint": {"every": 5, "keep": 2}}
    job.config["train"] |= {"steps": 58, "eval_every": 5}
    run = resume(job, job.train("train.steps=40"))

    best = min(run.metrics("eval_loss"), key=lambda line: line["eval_loss"])["step"]
    assert best < 35
    assert run.checkpoints() == [best, 55, 58]
    assert not any(run.output.glob(".saving/*"))


def test_without_evaluation_only_the_newest_are_kept(experiment):
    job = experiment("llama")
    del job.config["data"]["eval"], job.config["train"]["eval_every"]
    assert job.train("checkpoint.every=2").checkpoints() == [8, 10, 12]
    assert job.train().checkpoints() == [12]


def test_step_10000_is_newer_than_step_9900(experiment):
    job = experiment("llama")
    job.config["model"] = job.model | {"num_hidden_layers": 1, "hidden_size": 8, "intermediate_size": 8}
    job.write_samples(cases.tokens(cases.generator("short"), (5, 2)))
    del job.config["data"]["eval"]
    job.config |= {"train": {"steps": 10150, "batch_size": 1}, "checkpoint": {"every": 100, "keep": 1}}

    def killed_at(operation, *overrides):
        return job.attempt(*overrides, output="run", env=file_fault(operation, signal=signal.SIGKILL.value))

    job.train("train.steps=9800", "checkpoint.every=0", output="run")
    assert killed_at("^fsync .*10000.*/shard-").checkpoints() == [9900]
    both = killed_at("^fsync .*10100.*/shard-", "checkpoint.keep=2")
    assert both.checkpoints() == [9900, 10000]
    assert resume(job, both, after=10000).checkpoints() == [10150]


def test_a_run_killed_while_exporting_exports_again(experiment):
    job = experiment("gpt2")
    run = job.attempt(
        output="run", env=file_fault("^write .*/model.safetensors", signal=signal.SIGKILL.value)
    )
    assert not (run.output / "model").exists()
    job.assert_matches_pytorch(resume(job, run, after=12))


def test_a_run_with_no_checkpoint_says_that_it_starts_over(experiment):
    job = experiment("gpt2")
    kill = file_fault("^write .*/metrics.jsonl", once=5, signal=signal.SIGKILL.value)
    again = resume(job, job.attempt(output="run", env=kill), after=0)
    assert any("checkpoint" in note for note in again.logged("note"))
    job.assert_matches_pytorch(again)


def test_a_torn_last_line_of_the_metrics_is_dropped(experiment):
    job = experiment("gpt2")
    run = job.train("train.steps=6")
    with (run.output / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step":7,"loss":4.')
    job.assert_matches_pytorch(job.train(output=run.output.name))


def test_a_run_folder_can_be_moved_and_does_without_the_initial_weights(experiment):
    job = experiment("gpt2")
    moved = copy_of(killed_after(job, 4), "moved")
    (job.folder / "model/model.safetensors").unlink()
    job.assert_matches_pytorch(resume(job, moved))


def test_eval_uses_the_newest_checkpoint_of_an_unfinished_run(experiment):
    job = experiment("llama")
    run = killed_after(job, 6, layout=Layout(tensor=2))
    before = contents(run.output)
    result = job.evaluate(output="run")
    assert result["eval_loss"] == pytest.approx(cases.expected("llama")["eval_loss"][0], abs=FP32_TOLERANCE)
    assert contents(run.output) == before


def test_more_steps_do_not_make_the_rate_jump(experiment):
    job = experiment("llama")
    del job.config["schedule"]["decay_steps"]
    run = job.train()
    for steps in (15, 18):
        run = resume(job, run, f"train.steps={steps}")
        assert any(str(steps) in note for note in run.logged("note"))

    assert_allclose(run["lr"], cases.expected("llama")["lr"] + 6 * [cases.SCHEDULE["min_lr"]], rtol=1e-6)
    assert_same_weights(run.weights(), job.train("train.steps=18", "schedule.decay_steps=12").weights())


def test_another_epoch_starts_where_a_short_last_batch_ended(experiment):
    job = experiment("llama")
    job.use_constant_rate(1e-20)  # A loss then depends on the samples alone.
    job.write_samples(job.files["train.h5"]["tokens"])
    job.config["train"] = {"epochs": 1, "batch_size": 7}
    run = resume(job, job.train(), "train.epochs=2")

    assert [line["step"] for line in run.metrics("loss")] == steps_to(10)
    assert_allclose(run["loss"][5:], run["loss"][:5], rtol=1e-6)


def test_a_save_reads_no_manifest_twice(experiment):
    job = experiment("gpt2")
    log = job.folder / "reads"
    job.train("checkpoint.every=1", "checkpoint.keep=6", env=file_fault("^read .*/manifest.json", log=log))
    assert len(log.read_text().splitlines()) == 12 + 1  # the last again, for the export


def test_a_new_rate_is_used_with_a_notice(experiment):
    job = experiment("llama")
    job.use_constant_rate(1e-3)
    run = resume(job, job.train("train.steps=2"), "train.steps=4", "optimizer.lr=2e-4")
    assert run["lr"] == pytest.approx([1e-3, 1e-3, 2e-4, 2e-4])
    assert any("optimizer.lr" in note for note in run.logged("note"))
