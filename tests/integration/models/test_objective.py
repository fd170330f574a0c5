"""Soft caps, per-token log-probabilities, side terms and frozen models, through tests/api/objective.cpp."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

import cases
from harness import BIN, FP32_TOLERANCE, ONE_RANK, Layout, assert_same_bits, needs_emulator
from tasks import Task

WIDTH, DEPTH, CAP = 8, 4, 3.0
STEPS, BATCH, RATE = 3, 10, 0.05
TERMS = ("change", "size")


def attempt(experiment, *overrides, **options):
    line, output, env = experiment.invocation(*overrides, **options)
    line = [BIN / "lockstep_extended" if str(word).startswith(str(BIN)) else word for word in line]
    return experiment.execute(line, output, env)


class Job:
    """Trains a capped_lm on uneven rows, with the case's own Llama as the frozen model."""

    def __init__(self, experiment):
        self.experiment = experiment
        vocabulary = experiment.model["vocab_size"]
        shapes = {
            "tokens.weight": (vocabulary, WIDTH),
            "head.weight": (vocabulary, WIDTH),
            "bias": (vocabulary,),
        }
        for block in range(DEPTH):
            for layer, shape in (("up", (2 * WIDTH, WIDTH)), ("down", (WIDTH, 2 * WIDTH))):
                shapes |= {f"blocks.{block}.{layer}.weight": shape, f"blocks.{block}.{layer}.bias": shape[:1]}
        random = np.random.default_rng(5)
        self.weights = {
            name: random.normal(0, 0.4, shape).astype(np.float32) for name, shape in shapes.items()
        }
        folder = experiment.folder / "own"
        folder.mkdir()
        save_file(self.weights, folder / "model.safetensors")
        keys = {
            "model_type": "capped_lm",
            "vocab_size": vocabulary,
            "width": WIDTH,
            "depth": DEPTH,
            "cap": CAP,
        }
        (folder / "config.json").write_text(json.dumps(keys))
        del experiment.config["schedule"]
        experiment.config |= {
            "model": {"from": "own"},
            "train": {"steps": STEPS, "batch_size": BATCH},
            "optimizer": {"type": "sgd", "lr": RATE, "clip_norm": 0},
        }

    def attempt(self, loss, *overrides, **options):
        return attempt(self.experiment, f"loss={json.dumps(loss)}", *overrides, **options)

    def in_pytorch(self, loss):
        """The metrics and the final weights, in float64."""
        import torch
        from torch.nn.functional import linear, softplus
        from transformers import AutoModelForCausalLM

        frozen = AutoModelForCausalLM.from_pretrained(self.experiment.folder / "model", dtype=torch.float64)
        w = {
            name: torch.tensor(array, dtype=torch.float64, requires_grad=True)
            for name, array in self.weights.items()
        }

        def means(file, rows):
            data = self.experiment.files[file]
            tokens = torch.tensor(data["tokens"][rows].astype(np.int64))
            inputs, targets, mask = (
                tokens[:, :-1],
                tokens[:, 1:, None],
                torch.tensor(data["loss_mask"][rows, 1:]),
            )
            x, sums = w["tokens.weight"][inputs], dict.fromkeys(TERMS, 0)
            for block in (f"blocks.{i}" for i in range(DEPTH)):
                inner = linear(x, w[f"{block}.up.weight"], w[f"{block}.up.bias"]).tanh()
                change = linear(inner, w[f"{block}.down.weight"], w[f"{block}.down.bias"])
                sums["change"] += (0.3 * change.square().mean(-1) * mask).sum()
                sums["size"] += (x.abs().mean(-1) * mask).sum()
                x = x + change
            ours = (CAP * (linear(x, w["head.weight"], w["bias"]) / CAP).tanh()).log_softmax(-1)
            theirs = frozen(inputs).logits.detach().log_softmax(-1)
            gap = (theirs - ours).gather(-1, targets)[..., 0]
            if loss.get("by_sample"):
                values, mask = softplus(0.1 * (gap * mask).sum(1)), torch.ones(len(tokens))
            elif loss["type"] == "shortfall":
                values = softplus(gap)
            elif loss["type"] == "distillation":
                values = -(theirs.exp() * ours).sum(-1)
            else:
                values = -ours.gather(-1, targets)[..., 0]
            sums = {"loss": (values * mask).sum()} | {f"model/{name}": sums[name] for name in TERMS}
            return {name: total / mask.sum() for name, total in sums.items()}

        steps = []
        for step in range(STEPS):
            found = means("train.h5", slice(step * BATCH, (step + 1) * BATCH))
            gradients = torch.autograd.grad(found["loss"] + found["model/change"], list(w.values()))
            steps.append(found | {"grad_norm": torch.cat([g.flatten() for g in gradients]).norm()})
            for weight, gradient in zip(w.values(), gradients, strict=True):
                weight.data -= RATE * gradient
        metrics = {name: [step[name].item() for step in steps] for name in steps[0]}
        metrics |= {f"eval_{name}": [value.item()] for name, value in means("eval.h5", slice(None)).items()}
        return metrics, {name: weight.detach().numpy() for name, weight in w.items()}


@pytest.fixture
def job(experiment):
    return Job(experiment("llama_uneven"))


CROSS_ENTROPY = {"type": "cross_entropy"}
BY_TOKEN = {"type": "shortfall", "reference": "model"}
BY_SAMPLE = BY_TOKEN | {"by_sample": True}
DISTILLATION = {"type": "distillation", "reference": "model"}
STAGES = Layout(data=2, pipeline=2, interleave=2, zero=1, micro_batch=2)
SHARDS = Layout(data=2, tensor=2, sequence=True, zero=3, recompute="full")


@pytest.mark.parametrize(
    ("loss", "layout", "emulated"),
    [
        (CROSS_ENTROPY, ONE_RANK, False),
        (CROSS_ENTROPY, STAGES, False),
        (CROSS_ENTROPY, SHARDS, False),
        (BY_TOKEN, ONE_RANK, False),
        (BY_TOKEN, STAGES, False),
        (BY_TOKEN, SHARDS, False),
        (BY_SAMPLE, ONE_RANK, False),
        (BY_SAMPLE, Layout(pipeline=2, tensor=2, micro_batch=3), False),
        (DISTILLATION, Layout(tensor=2), False),
        pytest.param(BY_TOKEN, Layout(pipeline=2, tensor=2), True, marks=needs_emulator),
    ],
    ids=lambda value: "-".join(map(str, value.values())) if isinstance(value, dict) else str(value),
)
def test_an_objective_follows_pytorch(job, loss, layout, emulated):
    run = job.attempt(loss, layout=layout, emulated=emulated).succeeded()
    assert ("without padding" in run.stdout) == (loss in (CROSS_ENTROPY, BY_TOKEN))
    metrics, weights = job.in_pytorch(loss)
    for name, expected in metrics.items():
        assert_allclose(run[name], expected, rtol=1e-5, atol=FP32_TOLERANCE, err_msg=name)
    assert run.weights().keys() == weights.keys()
    for name, tensor in run.weights().items():
        assert_allclose(tensor, weights[name], rtol=0, atol=FP32_TOLERANCE, err_msg=name)


def test_padding_does_not_count_towards_the_accuracy_of_a_loss_of_log_probabilities(job):
    packed, padded = (job.attempt(loss, "optimizer.lr=0").succeeded() for loss in (BY_TOKEN, BY_SAMPLE))
    assert 0 < packed["eval_accuracy"][0] < 0.5
    assert packed["eval_accuracy"] == padded["eval_accuracy"]


@pytest.mark.parametrize("name", ["convnet", "bert_embedding"])
def test_other_tasks_have_teachers_and_side_terms(name, tmp_path):
    task = Task(name, tmp_path)
    weights = {key: array * 1.1 for key, array in task.weights.items()}
    cases.write_model(tmp_path / "teacher", task.model, weights)
    task.config["loss"] = {"type": "imitation", "reference": "teacher", "pairs": name == "bert_embedding"}
    one, two = (attempt(task, "train.steps=3", layout=Layout(data=ranks)).succeeded() for ranks in (1, 2))
    assert_allclose(one["model/gap"], one["loss"], rtol=1e-5)
    assert_allclose(two["model/gap"], one["loss"], rtol=1e-3)
    assert not [key for key in one.weights() if "teacher" in key]


def test_a_resume_needs_the_same_frozen_model(job):
    whole = job.attempt(BY_TOKEN).succeeded()
    for output in ("same", "changed"):
        job.attempt(BY_TOKEN, "train.steps=2", "data.eval=null", output=output).succeeded()
    assert_same_bits(job.attempt(BY_TOKEN, output="same").succeeded(), whole)
    job.experiment.write_model(weights={name: 2 * array for name, array in job.experiment.weights.items()})
    job.attempt(BY_TOKEN, output="changed").failed("data", "frozen model loss.reference has other")


def test_a_frozen_model_must_have_the_same_vocabulary(job):
    other = job.experiment.model | {"vocab_size": job.experiment.model["vocab_size"] + 1}
    cases.write_model(job.experiment.folder / "other", other, cases.initial_weights(other))
    job.attempt(BY_TOKEN | {"reference": "other"}).failed("config", "other has a vocabulary")
