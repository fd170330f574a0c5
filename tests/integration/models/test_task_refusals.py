"""Settings of tasks, losses, optimizers and schedules that cannot be meant are refused at the start."""

import pytest

from harness import FP32_TOLERANCE
from tasks import Task


@pytest.mark.parametrize("name", ["convnet", "bert_embedding"])
def test_models_that_couple_samples_accumulate_only_when_asked(tmp_path, name):
    job, overrides = Task(name, tmp_path), ("train.steps=1", "train.micro_batch_size=4")
    job.attempt(*overrides).failed("config", "train.allow_accumulation")
    run = job.train(*overrides, "train.allow_accumulation=true")
    assert run["loss"][0] != pytest.approx(job.expected["loss"][0], abs=FP32_TOLERANCE)


@pytest.mark.parametrize(
    ("name", "override", "words"),
    [
        ("mlp_ema", "model.task=masked_lm", ["model.task", "masked_lm"]),
        ("mlp_ema", "model.hidden_act=rleu", ["model.hidden_act", "relu"]),
        ("convnet_group_norm", "model.num_groups=4", ["model.num_groups is 4", "channels"]),
        ("bert_embedding", "model.pooling=sum", ["model.pooling", "mean"]),
        ("mlp_ema", "loss.label_smothing=0.1", ["loss.label_smothing", "loss.label_smoothing"]),
        ("mlp_ema", "loss.class_weights=[1, 2]", ["loss.class_weights", "5"]),
        ("mlp_ema", "loss.type=info_nce", ["loss.type", "info_nce"]),
        ("bert_embedding", "loss.temperature=0", ["loss.temperature"]),
        ("mlp_ema", "optimizer.ema_decay=1.5", ["optimizer.ema_decay"]),
        ("mlp_regressor", "optimizer.momentun=0.9", ["optimizer.momentun", "optimizer.momentum"]),
        ("mlp_groups", "optimizer.groups.head.match=layers.4", ["optimizer.groups.head", "layers.4"]),
        ("mlp_groups", "optimizer.groups.head.match=layers.2", ["layers.2.weight", "head", "signs"]),
        ("mlp_ema", "schedule.type=step", ["schedule.step_size"]),
        ("mlp_ema", "schedule.type=exponential", ["schedule.gamma"]),
        ("mlp_plateau", "train.eval_every=0", ["plateau", "train.eval_every"]),
        ("convnet", "data.axes=nhwx", ["data.axes"]),
        ("convnet", "data.std=0", ["data.std"]),
    ],
)
def test_a_setting_that_makes_no_sense_is_refused(tmp_path, name, override, words):
    Task(name, tmp_path).attempt(override).failed("config", *words)
