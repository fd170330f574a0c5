"""Runs that go on from another's checkpoint, leave out steps, or go back."""

import numpy as np
import pytest
import yaml

from harness import Layout, assert_same_bits, assert_same_weights
from interruptions import TWO_RANKS, contents, killed_after, resume, with_randomness
from modern import assert_follows, assert_same_function
from tasks import Task

KEEP_ALL = ("checkpoint.every=3", "checkpoint.keep=9")
FROM_6 = "train.from=trunk/checkpoints/step-6"


def test_an_unchanged_branch_has_its_trunks_bits_and_only_reads_it(experiment):
    job = with_randomness(experiment("gpt2"))
    trunk = job.train(*KEEP_ALL, output="trunk", layout=TWO_RANKS)
    before = contents(trunk.output)
    branch = job.train(FROM_6, layout=TWO_RANKS)
    assert [line["step"] for line in branch.metrics("loss")] == list(range(7, 13))
    for key in ("loss", "grad_norm", "lr"):
        assert branch[key] == trunk[key][6:]
    assert_same_weights(branch.weights(), trunk.weights())
    job.command("report", branch.output, "-o", "branch.html").succeeded()
    assert contents(trunk.output) == before
    assert f"{trunk['loss'][0]:.3f}"[:4] in (job.folder / "branch.html").read_text()


def test_a_branch_with_another_mixture_length_and_batch_carries_the_moments_over(experiment):
    import row_by_row

    job = experiment("llama")
    tokens, mask = (job.files["train.h5"][name] for name in ("tokens", "loss_mask"))
    sources = {"a": range(12), "b": range(12, 22), "c": range(22, 30)}
    for name, rows in sources.items():
        job.write_samples(tokens[rows], mask[rows], f"{name}.h5")

    def mix(**weights):
        job.config["data"]["mixture"] = {
            name: {"files": f"{name}.h5", "weight": weights[name]} for name in weights
        }

    taken, plan = dict.fromkeys(sources, 0), []

    def take_steps(count, rate, **counts):
        for _ in range(count):
            rows = [
                sources[name][(taken[name] + i) % len(sources[name])]
                for name in counts
                for i in range(counts[name])
            ]
            taken.update({name: taken[name] + counts[name] for name in counts})
            plan.append((rows, rate))

    del job.config["data"]["train"]
    job.use_constant_rate(4e-3)
    mix(a=1, b=1)
    job.train("train.steps=4", "train.batch_size=4", output="trunk")
    take_steps(4, 4e-3, a=2, b=2)

    mix(c=1, b=2)
    settings = ("train.from=trunk", "train.steps=9", "train.batch_size=6", "optimizer.lr=1e-3")
    killed = killed_after(job, 6, *settings, output="branch")
    assert "the trunk did not have the samples of c" in killed.stderr
    (job.folder / "trunk").rename(job.folder / "moved")
    branch = job.train(*settings, output="branch", layout=Layout(data=2, zero=1))
    take_steps(5, 1e-3, c=2, b=4)

    mix(a=1, b=1, c=1)  # `a` starts again, as the manual says of a source that the trunk had dropped
    twig = job.train("train.from=branch", "train.steps=11", "train.batch_size=3", "optimizer.lr=1e-3")
    taken["a"] = 0
    take_steps(2, 1e-3, a=1, b=1, c=1)

    model = row_by_row.load(job.folder / "model")
    curves = row_by_row.train(model, "masked", plan=plan)
    assert_follows(branch, {key: values[4:] for key, values in curves.items()})
    assert_follows(twig, {key: values[9:] for key, values in curves.items()})
    assert_same_function(row_by_row.load(twig.output / "model"), model)


def test_what_a_branch_cannot_do_is_refused(experiment):
    job = experiment("llama")
    job.train(*KEEP_ALL, output="trunk")
    job.attempt(FROM_6, "seed=3", "model.rms_norm_eps=0.1").failed(
        "config", "a branch", "seed", "rms_norm_eps"
    )
    job.attempt("train.from=trunk").failed("config", "train.steps", "has come that far")
    job.attempt("train.from=trunk", "train.steps=15", "schedule.min_lr=0").failed("config", "learn nothing")
    job.attempt(FROM_6, "train.steps=15", output="trunk").failed("config", "an output of its own")
    job.train(FROM_6, "train.steps=7", output="branch")
    job.attempt("train.from=branch", "train.steps=15", output="trunk").failed(
        "config", "an output of its own"
    )
    job.attempt("train.from=trunk/checkpoints/step-9", output="branch").failed(
        "config", "a branch from step 6"
    )
    job.attempt("train.from=nowhere").failed("data", "nowhere")


def test_a_branch_by_epochs_on_other_data_gets_its_own_decay_and_keeps_the_trunks_statistics(tmp_path):
    job = Task("mlp_regressor", tmp_path)
    job.config["data"] |= {"standardize": True, "mean": None, "std": None}
    job.config |= {"train": {"epochs": 1, "batch_size": 7}, "schedule": {"type": "cosine"}}
    trunk = job.train(output="trunk")
    job.rewrite_data(lambda datasets: {"inputs": datasets["inputs"] + 5})
    branch = job.train("train.from=trunk")
    assert len(branch["lr"]) == len(trunk["lr"])
    assert min(branch["lr"][:-1]) > 0
    means = [
        yaml.safe_load((run.output / "config.yaml").read_text())["data"]["mean"] for run in (trunk, branch)
    ]
    assert means[0] == means[1]


def test_a_branch_judges_by_its_own_evaluation_data_and_keeps_its_best_checkpoint(experiment):
    job = experiment("llama")
    job.config["schedule"] = {"type": "plateau", "patience": 1}
    job.config["train"]["eval_every"] = 1
    job.config["checkpoint"] = {"every": 1, "keep": 1}
    job.train("data.eval=train.h5", "train.steps=24", output="trunk")
    job.write_samples(np.full((7, 20), 3, np.uint8), file="threes.h5")
    better = job.train("train.from=trunk", "train.steps=28", "data.eval=threes.h5", "data.train=threes.h5")
    assert len(set(better["lr"])) == 1
    worse = job.train("train.from=trunk", "train.steps=28", "optimizer.lr=1")
    assert worse.checkpoints() == [24, 28]


@pytest.mark.parametrize("layout", [Layout(), Layout(data=2, zero=3, micro_batch=2)], ids=str)
def test_skipped_steps_draw_their_batches_and_change_nothing(experiment, layout):
    import row_by_row

    job = experiment("llama")
    job.config["train"]["skip_steps"] = [2, "5-7"]
    run = job.train(layout=layout)
    assert run.skipped_steps() == [2, 5, 6, 7]
    assert run.logged("warning") == []
    model = row_by_row.load(job.folder / "model")
    plan = [step for number, step in enumerate(row_by_row.usual_plan(12), 1) if number not in (2, 5, 6, 7)]
    row_by_row.train(model, "masked", plan=plan)
    assert_same_function(row_by_row.load(run.output / "model"), model)
    job.attempt("train.skip_steps=[7-5]").failed("config", "train.skip_steps")


def test_a_rewound_run_goes_on_from_an_earlier_step_and_loses_no_file(experiment):
    job = with_randomness(experiment("llama"))
    run = job.train(*KEEP_ALL, output="run")
    last = contents(run.checkpoint(12))
    assert "after step 6" in job.command("rewind", "run", "--before=8").succeeded().stdout
    assert run.checkpoints() == [3, 6]
    assert last.items() <= contents(next(run.output.glob("superseded/step-12*"))).items()
    assert_same_bits(resume(job, run, "train.skip_steps=[8]"), job.train("train.skip_steps=[8]"))
    job.command("rewind", "run", "--before=2").failed("config", "no checkpoint before step 2")
