"""ZeRO, pipelines, sequence parallelism and recompute train the same model, alone and together."""

import os
import random
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

import cases
from harness import (
    DROPOUT,
    FP32_TOLERANCE,
    Layout,
    assert_close,
    assert_same_bits,
    assert_within_rounding,
    needs_emulator,
)
from interruptions import QUICK_END, killed_after, resume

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


@needs_emulator
@pytest.mark.parametrize(
    ("name", "layout"), [*ALONE[::2], ALONE[9], ALONE[13], ALONE[15], TOGETHER[0]], ids=str
)
def test_every_mode_runs_on_emulated_gpus(experiment, name, layout):
    """Three steps capture the graphs of each slot and replay them."""
    job = experiment(name)
    gpu = job.train("train.steps=3", layout=layout, emulated=True)
    for key in ("loss", "grad_norm"):
        assert_allclose(gpu[key], cases.expected(name)[key][:3], rtol=0, atol=FP32_TOLERANCE, err_msg=key)
    assert_close(gpu, job.train("train.steps=3"))


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize(("name", "layout"), TOGETHER[2:], ids=str)
def test_all_modes_together_in_mixed_precision(experiment, name, layout, precision):
    job = experiment(name)
    overrides = (f"precision={precision}", "train.steps=6")
    run, one = job.train(*overrides, layout=layout), job.train(*overrides)
    assert run.skipped_steps() == one.skipped_steps()
    assert_within_rounding(run, one, precision)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_recompute_changes_no_bit_with_dropout(experiment, name, precision):
    job, overrides = experiment(name), (f"precision={precision}", *DROPOUT[name])
    kept = job.train(*overrides)
    for mode in ("selective", "full"):
        assert_same_bits(job.train(*overrides, f"train.recompute={mode}"), kept)


def draw_job(seed):
    """A model and a layout of up to eight ranks, with sizes that divide badly."""
    draw = random.Random(seed)
    shapes = [(d, t, p) for d in (1, 2, 3) for t in (1, 2, 3, 4) for p in (1, 2, 3) if 1 < d * t * p <= 8]
    data, tensor, pipeline = draw.choice(shapes)
    interleave = draw.choice([1, 2]) if pipeline > 1 else 1
    layers = pipeline * interleave + draw.randrange(3)
    heads, head_dim = tensor * draw.choice([1, 2]), draw.choice([12, 24])
    model = {
        "vocab_size": draw.randrange(67, 200),
        "tie_word_embeddings": draw.random() < 0.5,
        "initializer_range": 0.1,
    }
    if draw.random() < 0.5:
        model |= {"model_type": "gpt2", "n_layer": layers, "n_head": heads, "n_embd": heads * head_dim // 2}
        model |= {"n_positions": 19, "n_inner": draw.randrange(9, 70)}
    else:
        model |= {
            "model_type": "llama",
            "num_hidden_layers": layers,
            "num_attention_heads": heads,
            "head_dim": head_dim,
        }
        model |= {
            "num_key_value_heads": draw.choice([1, tensor]),
            "attention_dropout": 0.1,
            "mlp_bias": draw.random() < 0.5,
        }
        model |= {"hidden_size": heads * draw.randrange(3, 9), "intermediate_size": draw.randrange(9, 70)}
    layout = Layout(
        data,
        tensor,
        micro_batch=draw.randrange(4),
        pipeline=pipeline,
        interleave=interleave,
        zero=draw.randrange(4),
        sequence=tensor > 1 and draw.random() < 0.6,
        recompute=draw.choice(["none", "selective", "full"]),
    )
    batch_size = draw.randrange(1, 14)
    context = 2 if heads // tensor == 2 and layout.ranks <= 4 else 1
    return (
        model,
        replace(layout, context=context, offload=draw.choice(["none", "optimizer", "all"])),
        batch_size,
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("LOCKSTEP_LAYOUT_DRAWS", "16"))))
def test_any_layout_trains_what_one_rank_does(experiment, seed):
    job = experiment("gpt2")
    job.config["model"], layout, batch_size = draw_job(seed)
    overrides = (f"seed={seed}", "train.steps=4", f"train.batch_size={batch_size}", "data.shuffle=true")
    overrides += (f"parallel.slices={1 + seed % 3}",)
    run, one = job.train(*overrides, layout=layout), job.train(*overrides)
    assert_close(run, one)
    expected = one.weights()
    assert run.weights().keys() == expected.keys()
    for name, values in run.weights().items():
        assert_allclose(values, expected[name], rtol=0, atol=FP32_TOLERANCE, err_msg=f"{name} on {layout}")


def test_a_run_resumes_through_every_kind_of_sharding(experiment):
    job = experiment("gpt2_deep")
    run = killed_after(job, 2, layout=Layout(data=3, zero=3))
    for step, layout in [
        (4, Layout(data=2, pipeline=2, zero=1)),
        (6, Layout(tensor=2, sequence=True, pipeline=2, interleave=2, recompute="full")),
        (9, Layout(data=2, tensor=2, zero=2)),
    ]:
        run = killed_after(job, step, layout=layout)
    job.assert_matches_pytorch(resume(job, run))


def test_a_sharded_run_resumes_to_the_same_bits(experiment):
    job = experiment("gpt2_deep")
    options = {"layout": Layout(data=2, pipeline=2, zero=1)}
    overrides = ("precision=bf16", "data.shuffle=true", *DROPOUT["gpt2"])
    resumed = resume(job, killed_after(job, 5, *overrides, **options), *overrides, **options)
    assert_same_bits(resumed, job.train(*overrides, **options))


def test_ranks_save_equal_shares_and_each_element_once(experiment):
    job = experiment("gpt2")
    run = job.train("train.steps=1", layout=Layout(data=2, pipeline=2, zero=3))
    shards = [load_file(file) for file in sorted(run.checkpoint(1).glob("shard-*"))]
    sizes = [
        sum(block.size for name, block in shard.items() if name.startswith("weight/")) for shard in shards
    ]
    assert sum(sizes) == sum(tensor.size for tensor in job.weights.values())
    assert max(sizes) < 0.35 * sum(sizes)


def test_eval_alone_runs_on_a_sharded_pipeline(experiment):
    job = experiment("gpt2_deep")
    result = job.evaluate(layout=Layout(data=2, pipeline=2, interleave=2, zero=3))
    expected = job.evaluate()
    assert result["eval_samples"] == expected["eval_samples"] == 5
    assert abs(result["eval_loss"] - expected["eval_loss"]) < FP32_TOLERANCE


@pytest.mark.parametrize("layer", [1, 4])
def test_an_overflow_is_traced_to_its_stage(experiment, layer):
    job = experiment("gpt2_deep")
    job.weights[f"transformer.h.{layer}.ln_2.bias"][0] = 100
    job.weights[f"transformer.h.{layer}.mlp.c_fc.weight"][0, 100] = np.float32(3e38)
    job.write_model()
    layout = Layout(data=2, pipeline=2, zero=3, recompute="full")
    run = job.attempt("faults.on_nonfinite=stop", layout=layout, env=QUICK_END)
    run.failed("numerical", "matmul made an infinity", f"in transformer.h.{layer}.mlp.c_fc,")
    assert run.status()["error"]["rank"] // 2 == layer // 4


@pytest.mark.parametrize(
    ("ranks", "overrides", "words"),
    [
        (1, ["parallel.sequence=true"], ["parallel.sequence", "parallel.tensor is 1"]),
        (1, ["parallel.interleave=2"], ["parallel.interleave", "parallel.pipeline is 1"]),
        (2, ["parallel.tensor=2", "parallel.pipeline=2"], ["parallel.pipeline is 2", "ranks, which is 2"]),
        (3, ["parallel.pipeline=3"], ["3 chunks", "only 2 layers"]),
        (3, ["parallel.tensor=3"], ["4 attention heads"]),
    ],
)
def test_a_combination_that_makes_no_sense_is_refused(experiment, ranks, overrides, words):
    experiment("llama").attempt(*overrides, layout=Layout(data=ranks)).failed("config", *words)
