"""`lockstep inspect` on data files, models, adapters, checkpoints and runs."""

import re

import numpy as np
import pytest

from harness import Experiment, Layout
from preparing import prepare


def inspect(experiment, *arguments):
    return experiment.command("inspect", *arguments).succeeded().stdout


def listed_tensors(text):
    """{name: (how many, type, shape)}"""
    rows = re.findall(r"^ +(\d+) x (\S+) +(\w+) \[(.*)\]$", text, re.MULTILINE)
    return {name: (int(count), dtype, shape) for count, name, dtype, shape in rows}


@pytest.fixture
def llama(experiment):
    return experiment("llama")


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """An experiment and its LoRA run on two ranks."""
    llama = Experiment("llama", tmp_path_factory.mktemp("tuned"))
    lora = ("finetune.lora.rank=3", "finetune.lora.targets=[q_proj]")
    return llama, llama.train(*lora, "checkpoint.every=6", layout=Layout(data=2))


def test_a_file_is_listed_and_a_sample_shows_which_tokens_carry_loss(llama):
    ids = np.array([list(b"Q: 1+1 A: 2."), list(b"Q: 2+2 A: 4.")], ">u2")
    mask = np.tile(np.arange(12) >= 10, (2, 1))
    llama.write_data("a.h5", {"chat/ids": ids, "chat/keep": mask}, compression="gzip", chunks=(1, 12))
    listing = inspect(llama, "a.h5")
    assert "/chat/ids: big-endian uint16 [2, 12], chunks of [1, 12], gzip" in listing
    assert "/chat/keep: bool [2, 12]" in listing
    choice = ("a.h5", "--dataset", "chat/ids", "--mask", "chat/keep", "--sample", "1")
    assert "Q: 2+2 A: ⟦4.⟧" in inspect(llama, *choice, "--tokenizer", "bytes")
    assert "65 58 32 ⟦52 46⟧" in inspect(llama, *choice)


def test_a_prepared_stream_is_decoded_with_its_own_tokenizer(llama):
    (llama.folder / "a.txt").write_text("0123456789abcdefghij")
    prepare(llama.folder, "text", "a.txt", "-o", "a.h5").succeeded()
    text = inspect(llama, "a.h5", "--seq-len", "4", "--sample", "2")
    assert "tokenizer: bytes" in text and "Sample 2 of 4" in text and "8⟦9abc⟧" in text


def test_a_model_is_described_with_its_layers_folded(llama):
    text = inspect(llama, "model")
    parameters = sum(array.size for array in llama.weights.values())
    assert f"LlamaForCausalLM, {parameters} parameters, vocabulary 67, up to 128 positions" in text
    assert "Tokenizer: none" in text and f"{len(llama.weights)} tensors" in text
    tensors = listed_tensors(text)
    assert tensors["model.layers.*.mlp.down_proj.weight"] == (2, "F32", "32, 48")
    assert tensors["lm_head.weight"] == (1, "F32", "67, 32")
    assert sum(count for count, _, _ in tensors.values()) == len(llama.weights)
    assert listed_tensors(inspect(llama, "model/model.safetensors")) == tensors


def test_a_model_that_cannot_be_loaded_is_still_listed(llama):
    llama.write_model(llama.model | {"model_type": "mamba"})
    text = inspect(llama, "model")
    assert "not one that Lockstep can load" in text and "mamba" in text
    assert "lm_head.weight" in listed_tensors(text)
    llama.write_model(llama.model | {"num_hidden_layers": 3})
    assert re.search(r"model\.layers\.2\.\S+ is missing", inspect(llama, "model"))


def test_an_adapter_is_listed(tuned):
    llama, run = tuned
    llama.command("export", run.output, "adapter", "--adapter", "--dtype", "bf16").succeeded()
    text = inspect(llama, "adapter")
    layer = "base_model.model.model.layers.*.self_attn.q_proj"
    assert "PEFT adapter" in text
    assert listed_tensors(text) == {
        f"{layer}.lora_A.weight": (2, "BF16", "3, 32"),
        f"{layer}.lora_B.weight": (2, "BF16", "64, 3"),
    }


def test_a_checkpoint_tells_its_step_loss_base_and_config(tuned):
    llama, run = tuned
    text = inspect(llama, run.checkpoint(6))
    assert "Step 6, after 42 samples" in text and "2 shards" in text
    assert f"Evaluation loss: {run['eval_loss'][0]:.4f}" in text
    assert f"Frozen weights: in {llama.folder / 'model'}" in text
    assert "  finetune.lora.rank: 3\n" in text and "  train.batch_size: 7\n" in text


def test_a_run_lists_its_checkpoints_and_describes_the_newest(tuned):
    llama, run = tuned
    text = inspect(llama, run.output)
    assert "steps 6, 12" in text and text.endswith(inspect(llama, run.checkpoint(12)))


def test_what_cannot_be_described_is_refused(llama):
    (llama.folder / "empty").mkdir()
    (llama.folder / "a.txt").write_text("Not HDF5")
    llama.command("inspect", "empty").failed("data", "empty")
    llama.command("inspect", "nowhere").failed("data", "nowhere")
    llama.command("inspect", "a.txt").failed("data", "a.txt", "HDF5")
    llama.command("inspect", "train.h5", "--dataset", "ids").failed("data", "ids", "tokens", "loss_mask")
    llama.command("inspect", "train.h5", "--sample", "30").failed("config", "no sample 30")
    checkpoint = llama.train("train.steps=1").checkpoint(1)
    (checkpoint / "shard-00000.safetensors").unlink()
    llama.command("inspect", checkpoint).failed("io", "damaged", "shard-00000.safetensors")
