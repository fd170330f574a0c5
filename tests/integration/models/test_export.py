"""`lockstep export`, and the way of a tokenizer from the data or the base model to the exported folder."""

import json
import shutil
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors import deserialize
from safetensors.numpy import load_file

from generation_cases import LLAMA, bigram_model, weights
from harness import FP32_TOLERANCE, Experiment, Layout, assert_same_weights
from preparing import CHATML, SENTENCE, prepare, small_tokenizer

PLAIN_FILES = {"config.json", "generation_config.json", "model.safetensors"}
LORA = ("finetune.lora.rank=3", "finetune.lora.alpha=5")
PYTHON = {"LOCKSTEP_PYTHON": sys.executable}


def export(experiment, source, *options, to="out"):
    return experiment.command("export", source, to, *options, output=to)


def exported(experiment, source, *options, to="out"):
    return export(experiment, source, *options, to=to).succeeded().output


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def weights_in(folder):
    return load_file(folder / "model.safetensors")


def read_json(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A run that matches PyTorch, with checkpoints of the steps 6 and 12."""
    llama = Experiment("llama", tmp_path_factory.mktemp("finished"))
    run = llama.train("checkpoint.every=6")
    llama.assert_matches_pytorch(run)
    return run


@pytest.fixture
def llama(experiment):
    return experiment("llama")


def test_a_run_stands_for_its_newest_checkpoint(llama, finished):
    run = export(llama, finished.output, to="new/folder").succeeded()
    assert "step 12" in run.stdout
    assert contents(run.output) == contents(finished.output / "model")
    assert contents(run.output).keys() == PLAIN_FILES
    assert llama.model.items() <= read_json(run.output / "config.json").items()


def test_an_older_checkpoint_exports_by_itself_wherever_it_is(llama, finished):
    halfway = llama.train("train.steps=6")
    assert_same_weights(weights_in(exported(llama, finished.checkpoint(6))), halfway.weights())
    shutil.copytree(halfway.checkpoint(6), llama.folder / "kept")
    shutil.rmtree(halfway.output)
    shutil.rmtree(llama.folder / "model")
    assert contents(exported(llama, "kept/", to="copy")) == contents(llama.folder / "out")


@pytest.mark.parametrize(
    ("name", "layout"),
    [("gpt2", Layout(tensor=2, pipeline=2)), ("llama_tied", Layout(data=2, zero=3))],
)
def test_the_shards_of_many_ranks_become_pytorch_s_tensors(experiment, name, layout):
    case = experiment(name)
    run = case.train(layout=layout)
    shutil.rmtree(run.output / "model")
    exported(case, run.output, to=run.output / "model")
    case.assert_matches_pytorch(run)


def to_bf16(array):
    """Rounds to the nearest, and ties to even."""
    bits = array.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


@pytest.mark.parametrize(
    ("dtype", "stored", "name", "convert"),
    [("bf16", "BF16", "bfloat16", to_bf16), ("fp16", "F16", "float16", np.float16)],
)
def test_weights_are_rounded_to_the_type_asked_for(llama, finished, dtype, stored, name, convert):
    out = exported(llama, finished.output, "--dtype", dtype)
    assert dict(deserialize((out / "model.safetensors").read_bytes())) == {
        tensor: {"dtype": stored, "shape": list(array.shape), "data": convert(array).tobytes()}
        for tensor, array in finished.weights().items()
    }
    config = read_json(out / "config.json")
    assert config["dtype"] == config["torch_dtype"] == name


def test_shards_keep_to_their_size_and_the_index_names_them(llama, finished):
    out = exported(llama, finished.output, "--shard-size", "8400")  # the embedding alone has 8576 bytes
    shards = {path.name: load_file(path) for path in sorted(out.glob("*.safetensors"))}
    assert list(shards) == [f"model-{i + 1:05}-of-{len(shards):05}.safetensors" for i in range(len(shards))]
    sizes = [sum(array.nbytes for array in shard.values()) for shard in shards.values()]
    assert all(size <= 8400 or len(shard) == 1 for size, shard in zip(sizes, shards.values(), strict=True))
    assert all(size + following > 8400 for size, following in zip(sizes, sizes[1:], strict=False))
    assert read_json(out / "model.safetensors.index.json") == {
        "metadata": {"total_size": sum(array.nbytes for array in finished.weights().values())},
        "weight_map": {name: file for file, shard in shards.items() for name in shard},
    }
    joined = {name: array for shard in shards.values() for name, array in shard.items()}
    assert_same_weights(joined, finished.weights())
    assert llama.evaluate("model.from=out")["eval_loss"] == finished["eval_loss"][-1]


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_the_merged_model_is_the_base_plus_the_adapter_s_product(experiment, name):
    case = experiment(name)
    run = case.train(*LORA)
    adapter = exported(case, run.output, "--adapter", to="adapter")
    assert contents(adapter).keys() == {
        "adapter_config.json",
        "adapter_model.safetensors",
        "generation_config.json",
    }
    config, factors = (
        read_json(adapter / "adapter_config.json"),
        load_file(adapter / "adapter_model.safetensors"),
    )
    assert (config["r"], config["lora_alpha"], config["fan_in_fan_out"]) == (3, 5, name == "gpt2")
    assert config["base_model_name_or_path"] == str(case.folder / "model")
    assert len(factors) == 2 * len(config["target_modules"]) == {"gpt2": 16, "llama": 28}[name]

    wanted = dict(case.weights)
    for layer in config["target_modules"]:
        down, up = (factors[f"base_model.model.{layer}.lora_{which}.weight"] for which in "AB")
        update = 5 / 3 * up @ down
        assert np.abs(update).max() > 1e-3
        wanted[f"{layer}.weight"] = wanted[f"{layer}.weight"] + (update.T if name == "gpt2" else update)
    merged = weights_in(exported(case, run.output))
    assert merged.keys() == wanted.keys()
    for tensor, array in wanted.items():
        assert_allclose(merged[tensor], array, rtol=0, atol=1e-6, err_msg=tensor)
    assert case.evaluate("model.from=out")["eval_loss"] == pytest.approx(
        run["eval_loss"][-1], abs=FP32_TOLERANCE
    )


def test_a_base_that_has_moved_must_be_named_and_be_the_same(llama):
    run = llama.train(*LORA)
    export(llama, run.output, "--force", to="model").failed("config", "frozen weights", "another folder")
    (llama.folder / "model").rename(llama.folder / "moved")
    export(llama, run.output).failed("data", str(llama.folder / "model"), "--base")
    llama.write_model(weights={name: array + 1 for name, array in llama.weights.items()})
    export(llama, run.output).failed("data", "does not hold the frozen weights")
    assert_same_weights(weights_in(exported(llama, run.output, "--base", "moved")), run.weights())


def test_an_adapter_is_refused_unless_it_holds_all_that_was_trained(llama):
    run = llama.train(*LORA, "finetune.trainable=model.norm")
    export(llama, run.output, "--adapter").failed("config", "model.norm.weight", "without --adapter")


def test_force_replaces_all_of_a_model_and_nothing_else(llama, finished):
    out = exported(llama, finished.output, "--shard-size", "20kB")
    stale = ["adapter_config.json", "adapter_model.safetensors", "pytorch_model.bin", "tokenizer.json"]
    stale += ["tokenizer_config.json", "merges.txt", "chat_template.jinja"]
    own = {"README.md": b"Mine", "model_notes.txt": b"Also mine"}
    own |= dict.fromkeys(
        ["model_old.bin", "model.bin", "model_v1.safetensors", "pytorch_model_backup.bin"], b"Mine"
    )
    for name, content in (dict.fromkeys(stale, b"{}") | own).items():
        (out / name).write_bytes(content)
    before = contents(out)
    export(llama, finished.output).failed("config", "out is not empty", "--force")
    assert contents(out) == before
    assert contents(exported(llama, finished.output, "--force")) == contents(finished.output / "model") | own
    assert "model.safetensors" not in contents(
        exported(llama, finished.output, "--force", "--shard-size", "20kB")
    )


def test_an_export_that_fails_midway_leaves_the_old_model(llama):
    llama.weights["model.layers.1.mlp.down_proj.weight"][0, 0] = 1e5
    llama.write_model()
    run = llama.train("train.steps=1")
    before = contents(exported(llama, run.output, "--dtype", "bf16"))
    failure = export(llama, run.output, "--dtype", "fp16", "--shard-size", "10kB", "--force")
    failure.failed("numerical", "model.layers.1.mlp.down_proj.weight", "bf16")
    assert contents(failure.output) == before


def test_every_file_of_a_checkpoint_is_checked(llama, finished):
    names = contents(finished.checkpoint(12))
    assert len(names) == 3
    for name, content in names.items():
        copy = shutil.copytree(finished.checkpoint(12), llama.folder / "copy", dirs_exist_ok=True)
        (copy / name).write_bytes(content[:-9] + bytes([content[-9] ^ 1]) + content[-8:])
        export(llama, "copy").failed("io", "damaged", name)
        assert not (llama.folder / "out").exists()


def test_a_run_whose_newest_checkpoint_is_damaged_exports_the_one_before(llama, finished):
    run = shutil.copytree(finished.output, llama.folder / "run")
    (run / "checkpoints/step-12/shard-00000.safetensors").write_bytes(b"")
    done = export(llama, "run").succeeded()
    assert "step 6" in done.stdout and "step-12" in done.logged("warning")[0]
    assert (run / "checkpoints/step-12").exists()


def test_a_bad_request_is_refused(llama, finished):
    export(llama, "nowhere").failed("data", "nowhere")
    export(llama, "model").failed("data", "model", "checkpoint")
    export(llama, finished.output, to="train.h5").failed("config", "train.h5 is a file")
    export(llama, finished.output, "--force", to=finished.output).failed("config", "is a run")
    export(llama, finished.output, to=finished.checkpoint(12) / "hf").failed("config", "checkpoints")
    export(llama, finished.output, "--force", to=finished.output.parent / "model").failed(
        "config", "started from"
    )
    export(llama, finished.output, "--adapter").failed("config", "finetune.lora")
    export(llama, finished.output, "--dtype", "int8").failed("config", "--dtype", "bf16")
    export(llama, finished.output, "--shard-size", "0").failed("config", "--shard-size")
    assert not (llama.folder / "out").exists()


def use_text_as_bytes(experiment):
    (experiment.folder / "a.txt").write_text(SENTENCE * 4)
    prepare(experiment.folder, "text", "a.txt", "-o", "a.h5", "--tokenizer", "bytes").succeeded()
    experiment.config["data"] = {"train": "a.h5", "seq_len": 16}
    del experiment.config["train"]["eval_every"]
    config = LLAMA | {"vocab_size": 330}
    experiment.write_model(config, weights(config))


def test_the_base_model_s_tokenizer_and_settings_outlive_its_folder(llama):
    small_tokenizer().save_pretrained(llama.folder / "model")
    carried = contents(llama.folder / "model")
    del carried["config.json"], carried["model.safetensors"]
    assert {"tokenizer.json", "chat_template.jinja"} <= carried.keys()
    settings = {"do_sample": True, "bos_token_id": 0, "eos_token_id": [1, 3]}
    (llama.folder / "model/generation_config.json").write_text(json.dumps(settings))
    run = llama.train("train.steps=1", "model.bos_token_id=5")
    shutil.rmtree(llama.folder / "model")
    for folder in (exported(llama, run.output), run.output / "model"):
        assert carried.items() <= contents(folder).items()
        assert read_json(folder / "generation_config.json") == settings | {"bos_token_id": 5}


def test_a_model_trained_on_bytes_gets_a_tokenizer_that_transformers_loads(llama):
    from transformers import AutoTokenizer

    use_text_as_bytes(llama)
    run = llama.train("train.steps=1")
    (llama.folder / "a.h5").unlink()
    tokenizer = AutoTokenizer.from_pretrained(exported(llama, run.output))
    assert tokenizer(SENTENCE)["input_ids"] == list(SENTENCE.encode())
    assert len(tokenizer) == 256
    for model in ("out", run.output):
        done = llama.command("generate", model, "--prompt", "Zw", env={"LOCKSTEP_PYTHON": "not-needed"})
        assert done.succeeded().stdout.startswith("Zw")


def test_data_from_another_tokenizer_is_refused(llama):
    use_text_as_bytes(llama)
    small_tokenizer().save_pretrained(llama.folder / "model")
    for verb, *options in (["train"], ["eval"], ["plan", "--ranks", "2"]):
        run = llama.attempt("data.eval=a.h5", *options, verb=verb)
        run.failed("data", "another tokenizer", "a.h5 records bytes", "--tokenizer model")
        assert not (run.output / "metrics.jsonl").exists()


def test_a_base_model_learns_the_assistant_s_turns_and_then_answers_in_the_template(llama):
    tokenizer = small_tokenizer()
    tokenizer.chat_template = None
    tokenizer.save_pretrained(llama.folder / "model")
    logits = np.random.RandomState(1).normal(size=(len(tokenizer), len(tokenizer)))
    config, tensors = bigram_model(logits)
    llama.write_model(config | {"eos_token_id": tokenizer.eos_token_id}, tensors)
    answer = "Zwölf 😀"
    records = [{"prompt": SENTENCE[:length], "completion": answer} for length in range(1, 50, 7)]
    (llama.folder / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    (llama.folder / "chatml.jinja").write_text(CHATML)
    options = ("--tokenizer", "model", "--chat-template", "chatml.jinja")
    prepare(llama.folder, "chat", "a.jsonl", "-o", "a.h5", *options).succeeded()

    llama.config |= {"data": {"train": "a.h5"}, "train": {"steps": 12, "batch_size": len(records)}}
    llama.use_constant_rate(0.5)
    run = llama.train("finetune.trainable=lm_head", "optimizer.weight_decay=0")
    ids = tokenizer(f"\n{answer}<|im_end|>", add_special_tokens=False)["input_ids"]
    chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    assert run["loss"][0] == pytest.approx(-np.log(chances[ids[:-1], ids[1:]]).mean(), abs=FP32_TOLERANCE)
    # Column t of the head holds the logits that follow token t, so only the answer's have had a gradient.
    moved = (run.weights()["lm_head.weight"] != tensors["lm_head.weight"]).any(axis=0)
    assert set(np.flatnonzero(moved)) == set(ids[:-1])

    out = exported(llama, run.output)
    reply = llama.command("generate", out, "--chat", "--prompt", "Hi", env=PYTHON).succeeded()
    assert reply.stdout == answer + "\n"
