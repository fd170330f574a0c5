"""Follows each page of docs/recipes, with tiny models in place of those that it downloads.

The data is the page's own sample, many times over, so a model that trains must learn it by heart.
"""

import contextlib
import gzip
import json
import re

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open

import cases
import networks
from clusters import Slurm, wait_for
from preparing import small_tokenizer
from recipes import RECIPES, Recipe

PAGES = sorted(page.stem for page in RECIPES.glob("*.md") if page.stem != "README")

TOKENS = 330  # Of small_tokenizer.
TINY_LLAMA = {
    "vocab_size": TOKENS,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
}
QUICKLY = ("train.batch_size=8", "optimizer.lr=5e-3", "schedule.warmup_steps=5")
TINY_PRETRAINING = (f"model={json.dumps(TINY_LLAMA)}", "data.seq_len=96", "train.steps=200", *QUICKLY)
RIVER = "The river rises in the hills and reaches the sea"


def read(page):
    return Recipe((RECIPES / f"{page}.md").read_text())


@pytest.fixture
def recipe(request, tmp_path):
    """The page that the test is named after, with its files in a folder of their own."""
    recipe = read(request.node.name.removeprefix("test_").replace("_", "-"))
    recipe.set_up(tmp_path)
    return recipe


def download(recipe):
    """The folder that the recipe's download would fill."""
    (name,) = recipe.downloaded_folders()
    return recipe.folder / name


def repeat_sample(recipe, name, times=100, header_lines=0):
    lines = recipe.files[name].splitlines(keepends=True)
    (recipe.folder / name).write_text("".join(lines[:header_lines] + lines[header_lines:] * times))


def write_json(file, content):
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(content))


def write_bert(recipe, architecture, **config):
    """Its vocabulary is the words of the page's samples."""
    from tokenizers.pre_tokenizers import BertPreTokenizer

    pieces = BertPreTokenizer().pre_tokenize_str(" ".join(recipe.files.values()).lower())
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted({word for word, _ in pieces})]
    config |= {
        "model_type": "bert",
        "architectures": [architecture],
        "vocab_size": len(words),
        "max_position_embeddings": 512,
        "type_vocab_size": 2,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    cases.write_model(download(recipe), config, networks.initial_weights(config, features=None))
    (download(recipe) / "vocab.txt").write_text("\n".join(words) + "\n")


def weight_types(file):
    with safe_open(file, "numpy") as opened:
        names = opened.keys()
        return {opened.get_slice(name).get_dtype() for name in names}


def last_evaluation(run):
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if "eval_loss" in line][-1]


def test_pretraining(recipe):
    small_tokenizer().save_pretrained(download(recipe))
    repeat_sample(recipe, "corpus.jsonl", times=200)
    recipe.follow(*TINY_PRETRAINING)
    assert recipe.output("lockstep generate").startswith(RIVER)
    assert "<svg" in (recipe.folder / "report.html").read_text()
    assert weight_types(recipe.folder / "my-model/model.safetensors") == {"BF16"}
    assert (recipe.folder / "my-model/tokenizer.json").exists()


def test_chat(recipe):
    config = TINY_LLAMA | {"model_type": "llama", "tie_word_embeddings": False, "eos_token_id": 1}
    cases.write_model(download(recipe), config, cases.initial_weights(config))
    small_tokenizer().save_pretrained(download(recipe))
    repeat_sample(recipe, "chats.jsonl")
    recipe.follow("train.steps=150", *QUICKLY)
    (trained,) = re.findall(r"assistant\s+⟦(.*)<\|im_end\|>⟧", recipe.output("lockstep inspect"))
    assert trained in ("We open at nine.", "Yes, any card works.")
    before = json.loads(recipe.output("lockstep eval"))["eval_loss"]
    assert last_evaluation(recipe.folder / "runs/chat-finetune")["eval_loss"] < before / 2
    assert recipe.output("lockstep generate").strip() == "We open at nine."
    assert json.loads((recipe.folder / "my-adapter/adapter_config.json").read_text())["r"] == 16


def test_preferences(recipe):
    config = TINY_LLAMA | {"model_type": "llama", "tie_word_embeddings": False, "eos_token_id": 1}
    cases.write_model(download(recipe), config, cases.initial_weights(config))
    small_tokenizer().save_pretrained(download(recipe))
    repeat_sample(recipe, "pairs.jsonl", times=50)
    recipe.follow(*QUICKLY)
    evaluation = json.loads(recipe.output("lockstep eval"))
    assert evaluation["eval_accuracy"] == 1
    assert evaluation["eval_model/margin"] > 1


def test_text_classifier(recipe):
    write_bert(recipe, "BertForMaskedLM")
    repeat_sample(recipe, "tickets.csv", header_lines=1)
    # A model that has read three sentences cannot be asked about others.
    with (recipe.folder / "new.csv").open("a") as new:
        new.write(
            "The app crashes when I log in\nMy parcel has not arrived\nI was charged twice this month\n"
        )
    recipe.follow(*QUICKLY)
    assert json.loads(recipe.output("lockstep eval"))["eval_accuracy"] == 1
    assert recipe.output("import h5py").split()[2:] == ["technical", "shipping", "billing"]


def test_embeddings(recipe):
    write_bert(recipe, "BertModel")
    modules = [("Transformer", ""), ("Pooling", "1_Pooling"), ("Normalize", "2_Normalize")]
    write_json(
        download(recipe) / "modules.json",
        [
            {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for index, (kind, path) in enumerate(modules)
        ],
    )
    pooling = {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": True}
    write_json(download(recipe) / "1_Pooling/config.json", pooling)
    repeat_sample(recipe, "pairs.jsonl")
    recipe.follow(*QUICKLY)
    before = json.loads(recipe.output("lockstep eval"))["eval_loss"]
    assert last_evaluation(recipe.folder / "runs/embeddings")["eval_loss"] < before
    assert recipe.output("import h5py").splitlines() == [
        "Choose Forgot password on the login page.",
        "We refund any purchase within thirty days.",
    ]


def test_reranker(recipe):
    write_bert(recipe, "BertForSequenceClassification", id2label={"0": "LABEL_0"})
    repeat_sample(recipe, "judgements.jsonl")
    recipe.follow(*QUICKLY)
    assert "binary_cross_entropy" in (recipe.folder / "runs/reranker/config.yaml").read_text()
    ranking = [line.split(maxsplit=1) for line in recipe.output("import h5py").splitlines()]
    assert ranking[0][1] == "Choose Forgot password on the login page."
    assert [float(score) > 0 for score, _ in ranking] == [True, False, False]


def test_images(recipe):
    config = {
        "model_type": "resnet",
        "architectures": ["ResNetForImageClassification"],
        "id2label": {str(label): f"breed {label}" for label in range(10)},
        "num_channels": 3,
        "embedding_size": 8,
        "hidden_sizes": [16, 16],
        "depths": [1, 1],
        "layer_type": "bottleneck",
    }
    cases.write_model(download(recipe), config, networks.initial_weights(config, features=None))
    processor = {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 28, "crop_pct": 0.875}
    write_json(download(recipe) / "preprocessor_config.json", processor)

    random = cases.generator("photos")
    (recipe.folder / "new").mkdir()
    for channel, animal in enumerate(["cat", "dog", "rabbit"]):
        (recipe.folder / "photos" / animal).mkdir(parents=True)
        for file in [f"new/{animal}.jpg", *(f"photos/{animal}/{number}.jpg" for number in range(12))]:
            pixels = random.randint(100, size=(*random.randint(40, 80, size=2), 3), dtype=np.uint8)
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(recipe.folder / file)

    recipe.follow("train.steps=60", *QUICKLY)
    assert recipe.output('predictions.h5"').splitlines() == [
        "cat.jpg cat",
        "dog.jpg dog",
        "rabbit.jpg rabbit",
    ]
    assert (recipe.folder / "runs/image-classifier/model/preprocessor_config.json").exists()


@pytest.fixture
def cluster():
    with contextlib.ExitStack() as cleanup:
        slurm = Slurm(cleanup)
        yield slurm
        slurm.cancel_all()


def test_cluster(recipe, cluster):
    small_tokenizer().save_pretrained(download(recipe))
    (recipe.folder / "corpus").mkdir()
    part = gzip.compress(recipe.files["held-out.jsonl"].encode() * 100)
    (recipe.folder / "corpus/part-00.jsonl.gz").write_bytes(part)
    repeat_sample(recipe, "held-out.jsonl", times=4)
    recipe.follow(
        *TINY_PRETRAINING,
        replacing={"-per-node 8": "-per-node 1"},
        env=cluster.env,
        after_each=lambda: wait_for(lambda: not cluster.run("squeue", "--noheader")),
    )
    assert "All checks pass" in recipe.output("lockstep doctor")
    assert json.loads(recipe.output("status.json"))["state"] == "finished"
    (log,) = recipe.folder.glob("slurm-*.out")
    assert "2 data" in log.read_text()
    assert recipe.output("lockstep generate").startswith(RIVER)


@pytest.mark.parametrize("page", PAGES)
def test_each_page_has_a_test_and_an_example(page):
    assert f"test_{page.replace('-', '_')}" in globals()
    assert any(name.startswith("examples/") for name in read(page).files)


def test_the_shared_setup_only_downloads():
    assert all(step.is_download for step in read("README").steps)


@pytest.mark.parametrize(
    "page",
    [
        "```bash\nlockstep train a.yaml\n```\n",
        "```\nlockstep train a.yaml\n```\n",
        "Run:\n\n    lockstep train a.yaml\n",
        "Run `lockstep train a.yaml`.\n",
    ],
)
def test_a_command_that_would_not_be_run_is_noticed(page):
    with pytest.raises(AssertionError, match="would not be run"):
        Recipe(page)


def test_a_command_does_not_pass_as_part_of_a_download():
    (step,) = Recipe("```sh\nhf download a/b && lockstep train a.yaml\n```\n").steps
    assert not step.is_download
