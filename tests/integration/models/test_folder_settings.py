"""What a Hugging Face folder says besides its weights is honoured, and its exports say the same.

tests/experiment/folder_test.cpp has the settings that are refused.
"""

import json
import shutil
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

from harness import FP32_TOLERANCE, assert_same_weights
from preparing import prepare, read
from task_cases import MASKED_LM, TASK_CASES
from task_data import CLASSES, CLS, SEP, WORDS
from tasks import Task

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
# The first is resnet-50's, at a smaller size.
PROCESSORS = {
    "ConvNext": {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 14, "crop_pct": 0.875}
    | IMAGENET,
    "ViT": {"image_processor_type": "ViTImageProcessor", "size": {"height": 30, "width": 12}},
}
IMAGES = np.random.default_rng(1).integers(0, 256, (6, 20, 27, 3), np.uint8)
PROCESSED = ("data.scale=1", "data.mean=0", "data.std=1", "data.resize=0")


def put(job, name, content):
    path = job.folder / "model" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def read_json(path):
    return json.loads(path.read_text())


def assert_near(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=FP32_TOLERANCE)


def pixel_values(folder, kind):
    import transformers

    processor = getattr(transformers, f"{kind}ImageProcessorPil").from_pretrained(folder)
    return processor(list(IMAGES), return_tensors="np")["pixel_values"]


@pytest.fixture
def resnet(tmp_path):
    job = Task("resnet_basic", tmp_path)
    job.write_data("images.h5", {"inputs": IMAGES, "labels": np.arange(len(IMAGES)) % CLASSES})
    job.config["data"] = {"train": "images.h5", "eval": "images.h5"}
    job.config["train"] = {"steps": 2, "batch_size": 3}
    job.use_constant_rate(1e-3)
    return job


@pytest.mark.parametrize("kind", PROCESSORS)
def test_a_model_sees_what_the_folder_s_processor_gives_and_so_does_its_export(resnet, kind):
    put(resnet, "preprocessor_config.json", PROCESSORS[kind])
    theirs = pixel_values(resnet.folder / "model", kind)
    resnet.write_data("processed.h5", {"inputs": theirs})
    wanted = resnet.predict("data.eval=processed.h5", *PROCESSED)["predictions"]
    assert_near(resnet.predict()["predictions"], wanted)

    run = resnet.train()
    shutil.rmtree(resnet.folder / "model")
    resnet.command("export", run.output, "out").succeeded()
    assert (
        read_json(resnet.folder / "out/preprocessor_config.json")["image_processor_type"]
        == "BitImageProcessor"
    )
    assert_near(pixel_values(resnet.folder / "out", "Bit"), theirs)


def test_an_export_s_processor_has_the_config_s_own_normalisation_and_crop(resnet):
    put(resnet, "preprocessor_config.json", PROCESSORS["ConvNext"])
    run = resnet.train("data.mean=0.25", "data.std=2", "data.crop=[16, 19]")
    wanted = (IMAGES[:, 2:18, 4:23] / 255 - 0.25) / 2
    assert_near(pixel_values(run.output / "model", "Bit"), wanted.transpose(0, 3, 1, 2))


def test_floats_are_not_taken_for_a_processor_s_pixels(resnet):
    put(resnet, "preprocessor_config.json", PROCESSORS["ConvNext"])
    resnet.write_data("images.h5", {"inputs": IMAGES / 255, "labels": np.zeros(len(IMAGES), int)})
    resnet.attempt().failed("data", "uint8", "data.scale")


def test_a_run_that_began_without_a_processor_goes_on_without_it(resnet):
    whole = resnet.train()
    resnet.train("train.steps=1", output="run")
    put(resnet, "preprocessor_config.json", PROCESSORS["ConvNext"])
    assert_same_weights(resnet.train(output="run").weights(), whole.weights())


def modules(*names):
    paths = {"Transformer": "", "Pooling": "pool", "Normalize": "2_Normalize"}
    return [{"path": paths[name], "type": f"sentence_transformers.models.{name}"} for name in names]


def test_sentence_transformers_settings_apply_and_are_exported(tmp_path):
    job = Task("bert_embedding", tmp_path)
    job.write_tokenizer()
    job.config["data"] = {"train": "train.h5", "eval": "cut.h5"}
    job.config["train"] = {"steps": 1, "batch_size": 4}
    job.write_data("cut.h5", {"tokens": [[CLS, 7, 8, 9, SEP], [CLS, 7, 12, 13, SEP]]})
    job.write_data("long.h5", {"tokens": [[CLS, 7, 8, 9, 10, SEP], [CLS, 7, 12, 13, 14, SEP]]})
    units = job.predict()["predictions"]

    settings = {"prompts": {"query": f"{WORDS[7]} ", "document": ""}, "default_prompt_name": "query"}
    settings |= {"truncate_dim": 20, "similarity_fn_name": "dot"}
    put(job, "config_sentence_transformers.json", settings)
    put(
        job,
        "tokenizer_config.json",
        read_json(tmp_path / "model/tokenizer_config.json") | {"model_max_length": 5},
    )
    put(job, "pool/config.json", {"embedding_dimension": 48, "pooling_mode": "mean", "include_prompt": True})
    put(job, "modules.json", modules("Transformer", "Pooling", "Normalize"))
    assert_near(job.predict("data.eval=long.h5")["predictions"], units[:, :20])

    put(job, "modules.json", modules("Transformer", "Pooling"))
    job.use_constant_rate(1e-12)
    out = job.train("data.eval=null").output / "model"
    assert read_json(out / "config_sentence_transformers.json") == settings
    assert len(read_json(out / "modules.json")) == 2
    (tmp_path / "a.txt").write_text("w8 w9 w10\nw12 w13\n")
    job.command("embed", out, "a.txt", "-o", "a.h5", env={"LOCKSTEP_PYTHON": sys.executable}).succeeded()
    lengths = read(tmp_path / "a.h5", "embeddings") / units[:, :20]
    assert_allclose(lengths, np.broadcast_to(lengths[:, :1], lengths.shape), rtol=1e-3)
    assert lengths.min() > 2  # a layer norm leaves 48 elements of about 1 each


def test_prepared_texts_must_have_the_default_prompt(tmp_path):
    job = Task("bert_embedding", tmp_path)
    put(job, "config_sentence_transformers.json", {"prompts": {"a": "1:"}, "default_prompt_name": "a"})
    job.write_model(
        job.model | {"vocab_size": 256},
        job.weights | {"embeddings.word_embeddings.weight": np.ones((256, 48), np.float32)},
    )
    job.config["data"] = {"eval": "a.h5"}
    (tmp_path / "a.txt").write_text("ab\n")
    command = ("sentences", "a.txt", "-o", "a.h5", "--tokenizer", "bytes")
    prepare(tmp_path, *command).succeeded()
    job.attempt("-o", "out.h5", verb="predict").failed("data", "a.h5", "--prompt '1:'")
    prepare(tmp_path, *command, "--prompt", "1:").succeeded()
    assert_array_equal(read(tmp_path / "a.h5", "tokens")[0], list(b"1:ab"))
    assert job.predict()["predictions"].shape == (1, 48)


@pytest.fixture
def headless(tmp_path):
    job = Task("bert_classifier", tmp_path)
    job.write_model(MASKED_LM, TASK_CASES["bert_masked_lm"].initial_weights())
    job.config["model"] |= {"task": "classification", "num_labels": 3}
    job.config["finetune"] = {"lora": {"rank": 2}}
    job.use_constant_rate(0.01)
    return job


def test_a_fresh_head_is_trained_beside_adapters_and_saved_with_them(headless, tmp_path):
    job = headless
    job.attempt("finetune.freeze=classifier").failed("config", "classifier.weight", "finetune.trainable")

    job.train("train.steps=1", output="run")
    run = job.train("train.steps=2", output="run")
    assert run.logged("warning") == []
    job.command("export", "run", "adapter", "--adapter").succeeded()
    config = read_json(tmp_path / "adapter/adapter_config.json")
    assert (config["task_type"], config["modules_to_save"]) == (
        "SEQ_CLS",
        ["bert.pooler.dense", "classifier"],
    )
    saved = load_file(tmp_path / "adapter/adapter_model.safetensors")
    for name in (f"{module}.{part}" for module in config["modules_to_save"] for part in ("weight", "bias")):
        assert_array_equal(saved[f"base_model.model.{name}"], run.weights()[name])
    assert np.abs(run.weights()["classifier.bias"]).min() > 0  # which starts as zeros


def test_peft_gets_the_same_logits_from_an_adapter_with_its_head(headless, tmp_path):
    import peft
    import torch

    headless.train(output="run")
    headless.command("export", "run", "adapter", "--adapter").succeeded()
    model = peft.AutoPeftModelForSequenceClassification.from_pretrained(tmp_path / "adapter", num_labels=3)
    texts = {key: torch.tensor(array).long() for key, array in headless.files["eval.h5"].items()}
    logits = model(texts["tokens"], texts["attention_mask"], token_type_ids=texts["token_type_ids"]).logits
    assert_near(headless.predict(output="run")["predictions"], logits.detach())


def test_a_token_classifier_s_head_is_trained_anew_or_refused(headless):
    weights = TASK_CASES["bert_classifier"].initial_weights()
    headless.write_model(headless.model | {"architectures": ["BertForTokenClassification"]}, weights)
    headless.attempt("-o", "out.h5", verb="predict").failed("config", "BertForTokenClassification")
    assert (headless.train("train.steps=1").weights()["classifier.bias"] != weights["classifier.bias"]).all()


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("model.rope_theta=500", ["model.rope_theta was 500", "100"]),
        ("model.rope_scaling=null", ["model.rope_scaling was null"]),
        ("finetune.quantize=q8_0", ["quantized", "--allow-exact-base"]),
        (None, ["needs a base"]),
    ],
)
def test_an_adapter_that_would_be_another_model_in_peft_is_refused(experiment, override, words):
    job = experiment("llama")
    if override is None:
        job.config["model"] = job.model
    job.train("train.steps=1", "finetune.lora.rank=2", *filter(None, [override]), output="run")
    job.command("export", "run", "out", "--adapter").failed("config", *words, "without --adapter")


def test_transformers_reads_an_export_s_labels_as_text_and_finds_a_version(tmp_path):
    import transformers

    job = Task("bert_classifier", tmp_path)
    job.config["model"] = {key: value for key, value in job.model.items() if "label" not in key}
    run = job.train("train.steps=1", "model.id2label={0: 007, 1: true, 2: 1.50}")
    config = transformers.AutoConfig.from_pretrained(run.output / "model")
    assert config.id2label == {0: "007", 1: "true", 2: "1.50"}
    assert config.label2id == {"007": 0, "true": 1, "1.50": 2}
    # Any older, and transformers may advise mending the tokenizer's pattern.
    assert read_json(run.output / "model/config.json")["transformers_version"] == "5.0.0"


@pytest.mark.parametrize("name", ["gpt2", "qwen3", "bert_classifier", "resnet_basic"])
def test_every_key_that_transformers_has_is_read_or_listed(experiment, tmp_path, name):
    import transformers

    job = Task(name, tmp_path) if name in TASK_CASES else experiment(name)
    config = transformers.AutoConfig.from_pretrained(job.folder / "model")
    config.to_json_file(job.folder / "model/config.json", use_diff=False)
    assert f"Model: {job.model['architectures'][0]}" in job.command("inspect", "model").succeeded().stdout
