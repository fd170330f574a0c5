"""`lockstep export RUN FILE.gguf`, read back with the `gguf` package. scripts/llama-cpp runs such files."""

import json

import gguf
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cases
from generation_cases import MODELS, weights
from preparing import CHATML, SENTENCE, small_tokenizer

TYPES = gguf.GGMLQuantizationType
ONE_STEP = ("train.steps=1", "train.batch_size=1", "data.eval=null")
LLAMA3 = cases.LLAMA["rope_scaling"]


def trained(job, family, *overrides, **keys):
    """With the byte tokenizer, which needs no Python, unless the model's folder has one."""
    config = MODELS[family] | keys
    job.write_model(config, weights(config))
    (job.folder / "text.txt").write_text(SENTENCE)
    if not (job.folder / "model/tokenizer.json").exists():
        job.command("prepare", "text", "text.txt", "-o", "bytes.h5", "--tokenizer", "bytes").succeeded()
        job.config["data"] = {"train": "bytes.h5", "seq_len": 4}
    job.use_constant_rate(0.05)
    return job.train(*ONE_STEP, *overrides, output="run")


def exported(job, *options):
    """The file's keys and its tensors."""
    job.command("export", "run", "model.gguf", *options).succeeded()
    reader = gguf.GGUFReader(job.folder / "model.gguf")
    keys = {name: field.contents() for name, field in reader.fields.items()}
    return keys, {tensor.name: tensor for tensor in reader.tensors}


def in_llama_cpp_s_form(run, architecture):
    number = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}[architecture]
    names = gguf.get_tensor_name_map(number, 4)
    tensors = {}
    for name, values in run.weights().items():
        if architecture == "llama" and ("q_proj" in name or "k_proj" in name):
            values = values.reshape(-1, 2, 8, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
        if architecture == "gpt2" and ".h." in name:
            values = values.T
        if architecture == "gemma3" and "norm" in name:
            values = (values + 1) * (0.25 if "q_norm" in name else 1)  # the root of 16 / 256
        tensors[names.get_name(name, (".weight", ".bias"))] = values
    if architecture == "olmo2":
        tensors.setdefault("output.weight", tensors["token_embd.weight"])
    return tensors


@pytest.fixture
def job(experiment):
    return experiment("llama")


@pytest.mark.parametrize(
    ("family", "changes", "architecture", "expected"),
    [
        ("gpt2", {}, "gpt2", {"context_length": 192, "feed_forward_length": 256}),
        ("llama", {"attention_bias": True}, "llama", {"attention.head_count_kv": 2, "rope.freq_base": 100}),
        ("mistral", {"tie_word_embeddings": True}, "llama", {"context_length": 11}),
        ("olmo3", {"rope_theta": 5e5, "tie_word_embeddings": True}, "olmo2", {"rope.scaling.type": "yarn"}),
        ("phi3", {}, "phi3", {"rope.dimension_count": 8}),
        ("gemma3", {}, "gemma3", {"attention.sliding_window_pattern": 2, "final_logit_softcapping": 5}),
    ],
)
def test_a_file_has_the_merged_model(job, family, changes, architecture, expected):
    run = trained(job, family, "finetune.lora.rank=2", **changes)
    keys, tensors = exported(job)

    assert keys["general.architecture"] == architecture
    assert {key: keys[f"{architecture}.{key}"] for key in expected} == expected
    assert keys["tokenizer.ggml.eos_token_id"] == 255
    wanted = in_llama_cpp_s_form(run, architecture)
    assert tensors.keys() == wanted.keys()
    for name, values in wanted.items():
        assert_array_equal(tensors[name].data, values, name, strict=True)


def test_matrices_are_stored_as_asked_where_their_rows_allow(job):
    wanted = in_llama_cpp_s_form(trained(job, "llama", intermediate_size=40), "llama")
    for options, blocks, tables, ragged in [
        (["--dtype", "bf16"], TYPES.BF16, TYPES.BF16, TYPES.BF16),
        (["--quantize", "q8_0"], TYPES.Q8_0, TYPES.Q8_0, TYPES.F32),
        (["--quantize", "q4_0", "--dtype", "fp16"], TYPES.Q4_0, TYPES.Q8_0, TYPES.F16),
    ]:
        keys, tensors = exported(job, "--force", *options)
        assert keys["general.file_type"] == gguf.LlamaFileType[f"MOSTLY_{blocks.name}"]
        for name, values in wanted.items():
            kind = ragged if "ffn_down" in name else blocks if name.startswith("blk") else tables
            kind = TYPES.F32 if values.ndim == 1 else kind
            assert tensors[name].tensor_type == kind, name
            assert tensors[name].data.tobytes() == gguf.quantize(values, kind).tobytes(), name


def test_a_file_has_the_tokenizer_and_every_end_token(job):
    tokenizer = small_tokenizer()
    tokenizer.add_tokens(["<think>"])
    tokenizer.save_pretrained(job.folder / "model")
    (job.folder / "model/generation_config.json").write_text('{"eos_token_id": [1, 3]}')
    trained(job, "llama", vocab_size=340, rope_scaling=LLAMA3)
    keys, tensors = exported(job)

    keys = {key.removeprefix("tokenizer.").removeprefix("ggml."): value for key, value in keys.items()}
    count = len(tokenizer)
    assert (keys["model"], keys["pre"], keys["chat_template"]) == ("gpt2", "gpt-2", CHATML)
    assert keys["tokens"][:count] == tokenizer.convert_ids_to_tokens(range(count))
    assert len(set(keys["tokens"])) == 340
    kinds = gguf.TokenType
    padding = [kinds.UNUSED] * (340 - count)
    assert keys["token_type"] == [kinds.CONTROL] * 4 + [kinds.NORMAL] * (count - 5) + [
        kinds.USER_DEFINED,
        *padding,
    ]
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    assert keys["merges"] == [" ".join(pair) for pair in merges]
    assert [keys[f"{role}_token_id"] for role in ("bos", "eos", "eot")] == [0, 1, 3]
    assert keys["add_bos_token"]
    # Llama 3 keeps the wavelengths below 32 / 4, slows those above 32, and blends those between.
    kept = np.clip((32 / (2 * np.pi * 100 ** (np.arange(8) / 8)) - 1) / 3, 0, 1)
    assert_allclose(tensors["rope_freqs.weight"].data, 1 / (kept + (1 - kept) / 4), rtol=1e-5)


def assert_refused(job, category, words, *options):
    before = set(job.folder.iterdir())
    job.command("export", "run", "model.gguf", *options).failed(category, words)
    assert set(job.folder.iterdir()) == before


@pytest.mark.parametrize(
    ("family", "changes", "words"),
    [
        ("smollm3", {}, "no_rope_layers"),
        ("qwen3", {"rope_scaling": LLAMA3}, "rope_scaling"),
        ("gemma3", {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
    ],
)
def test_what_llama_cpp_would_compute_otherwise_is_refused(job, family, changes, words):
    trained(job, family, **changes)
    assert_refused(job, "config", words)


def test_a_tokenizer_that_llama_cpp_lacks_is_refused(job):
    small_tokenizer("metaspace").save_pretrained(job.folder / "model")
    trained(job, "llama", vocab_size=340)
    assert_refused(job, "config", "byte fallback")


def test_a_bad_request_leaves_no_file(job):
    job.train("train.steps=1", output="run")
    assert_refused(job, "config", "no tokenizer")
    assert_refused(job, "config", "--adapter is for a folder", "--adapter")
    job.command("export", "run", "folder", "--quantize", "q8_0").failed("config", ".gguf")
    (job.folder / "model.gguf").write_text("mine")
    assert_refused(job, "config", "--force")
    assert_refused(job, "config", "no tokenizer", "--force")
    assert (job.folder / "model.gguf").read_text() == "mine"


def test_a_failure_while_writing_leaves_no_file(job):
    trained(job, "llama", "optimizer.lr=1e5", "finetune.trainable=[lm_head]")
    assert_refused(job, "numerical", "output.weight has values beyond the range of fp16", "--dtype", "fp16")


def test_another_family_is_refused(tmp_path):
    from tasks import Task

    job = Task("mlp_regressor", tmp_path)
    job.train("train.steps=1", output="run")
    assert_refused(job, "config", "its family is mlp, and not llama")
