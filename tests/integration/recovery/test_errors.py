"""A fault on any rank ends all of them promptly, with one message and its exit code."""

from pathlib import Path

import numpy as np
import pytest

from harness import ONE_RANK, Layout

FOUR_RANKS = Layout(data=2, tensor=2)


@pytest.mark.parametrize("layout", [ONE_RANK, FOUR_RANKS], ids=str)
def test_an_unknown_key_gets_a_suggestion(experiment, layout):
    run = experiment("gpt2").attempt("optimizer.weight_dekay=0.1", layout=layout)
    run.failed("config", "weight_dekay", "weight_decay")


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("train.steps=1.5", ["train.steps", "1.5"]),
        ("train.batch_size=0", ["train.batch_size"]),
        ("precision=fp64", ["precision", "bf16"]),
        ("model.n_layers=3", ["n_layers", "n_layer"]),
        ("model.n_head=5", ["n_head", "32"]),
        ("model.model_type=llama", ["model_type", "gpt2"]),
        ("model.pad_token_id=300", ["pad_token_id", "vocab_size"]),
        ("model.eos_token_id=abc", ["eos_token_id"]),
        ("train={batch_size: 1e9, micro_batch_size: 1e9}", ["micro_batch_size", "1048576"]),
    ],
)
def test_a_bad_value_is_refused_by_key(experiment, override, words):
    experiment("gpt2").attempt(override).failed("config", *words)


def test_a_model_larger_than_the_host_is_a_memory_error(experiment):
    job = experiment("llama")
    job.config["model"] = {"model_type": "llama", "hidden_size": 2**20, "head_dim": 8}
    job.attempt().failed("memory", "GiB")


def test_a_missing_config_is_named(experiment):
    experiment("gpt2").command("train", "absent.yaml").failed("config", "absent.yaml")


def test_the_tensor_size_must_divide_the_ranks(experiment):
    run = experiment("gpt2").attempt("parallel.tensor=2", layout=Layout(data=3))
    run.failed("config", "parallel.tensor", "3")


@pytest.mark.parametrize(("heads", "kv_heads", "tensor"), [(4, 4, 3), (6, 3, 2), (3, 1, 3)])
def test_the_tensor_size_must_suit_the_heads(experiment, heads, kv_heads, tensor):
    job = experiment("llama")
    job.config["model"] = job.model | {
        "hidden_size": 24,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
    }
    job.attempt(layout=Layout(tensor=tensor)).failed("config", "parallel.tensor", "head")


def test_samples_must_fit_the_models_positions(experiment):
    job = experiment("gpt2")
    for file in job.files:
        job.write_samples(np.ones(500, np.uint8), file=file)
    job.attempt("data.seq_len=25").failed("config", "25", "24")
    assert len(job.train("data.seq_len=24", "train.steps=1")["loss"]) == 1


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("data.train=absent.h5", ["absent.h5"]),
        ("data.train=absent-*.h5", ["absent-*.h5"]),
        ("data.train=model/config.json", ["config.json"]),
        ("data.eval=absent.h5", ["absent.h5"]),
        ("data.inputs=words", ["words", ".h5"]),
        ("model.from=absent", ["absent"]),
    ],
)
def test_missing_inputs_are_refused_before_training(experiment, override, words):
    run = experiment("gpt2").attempt(override, layout=Layout(data=2)).failed("data", *words)
    assert run.status()["state"] == "failed"
    assert not (run.output / "metrics.jsonl").exists() or run["loss"] == []


def test_a_mask_must_have_the_shape_of_the_inputs(experiment):
    job = experiment("gpt2")
    datasets = job.files["train.h5"]
    job.write_samples(datasets["tokens"], datasets["loss_mask"][:-1])
    job.attempt().failed("data", "train.h5", "loss_mask", "29", "30")


@pytest.mark.parametrize("token", [67, -1, 2**32 + 5])
def test_a_token_outside_the_vocabulary_on_one_rank_stops_all(experiment, token):
    job = experiment("llama")
    tokens = job.files["train.h5"]["tokens"].astype(np.int64)
    tokens[23, 4] = token  # The last sample of step 3, which is rank 1's.
    job.write_samples(tokens)
    run = job.attempt("train.batch_size=8", layout=Layout(data=2))
    run.failed("data", "rank 1", "train.h5", "tokens", str(token), "67")

    status = run.status()
    assert status["state"] == "failed"
    assert status["error"].items() >= {"category": "data", "rank": 1, "recoverable": False}.items()
    assert "train.h5" in status["error"]["message"]
    assert not (run.output / "model").exists()


@pytest.mark.parametrize("layout", [Layout(data=2), FOUR_RANKS], ids=str)
def test_a_corrupt_chunk_on_one_replica_stops_all(experiment, layout):
    job = experiment("llama")
    job.corrupt_training_sample(23)

    run = job.attempt("train.batch_size=8", layout=layout).failed("data", "rank", "train.h5")
    assert run.status()["error"]["rank"] in range(1, layout.ranks)


def test_an_output_that_cannot_be_made_stops_all(experiment):
    job = experiment("gpt2")
    (job.folder / "taken").write_text("a file, not a folder")
    job.attempt(output="taken/run", layout=Layout(data=2)).failed("io", "taken")


@pytest.mark.parametrize("layout", [ONE_RANK, Layout(data=2)], ids=str)
def test_cuda_without_a_gpu_is_a_device_error(experiment, layout):
    experiment("gpt2").attempt("device=cuda", layout=layout, env={"CUDA_VISIBLE_DEVICES": ""}).failed(
        "device"
    )


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="needs hardware: a machine without a GPU")
def test_auto_does_not_drop_to_the_cpu_when_a_gpu_was_allocated(experiment):
    experiment("gpt2").attempt("device=auto", env={"CUDA_VISIBLE_DEVICES": "0"}).failed("device")


def test_auto_uses_the_cpu_when_no_gpu_was_allocated(experiment):
    job = experiment("gpt2")
    job.assert_matches_pytorch(job.train("device=auto", env={"CUDA_VISIBLE_DEVICES": ""}))
