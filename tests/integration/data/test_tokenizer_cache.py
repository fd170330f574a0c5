"""A tokenizer that has been met before gives the same results without transformers."""

import json
import random
import string
import sys

import numpy as np
import pytest

from generation_cases import MODELS, weights
from preparing import SENTENCE, prepare, read, small_tokenizer

TEXTS = [SENTENCE, " aaaaaaaa<|im_end|> Hello", "Hi " * 40] * 8


class Place:
    """A folder with texts, a cache, and a Python that notes when it imports transformers."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "a.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in TEXTS))
        (folder / "python").write_text(f'#!/bin/sh\nexec {sys.executable} -X importtime "$@" 2> imports\n')
        (folder / "python").chmod(0o755)
        self.env = {"XDG_CACHE_HOME": str(folder / "cache"), "LOCKSTEP_PYTHON": "./python"}

    def ids(self, *options):
        line = ("sentences", "a.jsonl", "-o", "a.h5", "--tokenizer", "model", *options)
        prepare(self.folder, *line, env=self.env).succeeded()
        return [row.tolist() for row in read(self.folder / "a.h5", "tokens")]

    @property
    def imported_transformers(self):
        return " transformers\n" in (self.folder / "imports").read_text()


def test_ids_are_transformers_however_the_cache_stands(tmp_path):
    place, tokenizer = Place(tmp_path), small_tokenizer()
    tokenizer.backend_tokenizer.enable_truncation(5)  # which transformers ignores
    tokenizer.save_pretrained(tmp_path / "model")
    wanted = tokenizer(TEXTS).input_ids
    assert place.ids() == wanted and place.imported_transformers
    assert place.ids() == wanted and not place.imported_transformers
    assert place.ids("--max-length", "9") == tokenizer(TEXTS, truncation=True, max_length=9).input_ids

    (damaged,) = tmp_path.glob("cache/lockstep/tokenizers/*.backend")
    damaged.write_bytes(damaged.read_bytes().replace(b'"<s>":0', b'"<s>":9'))
    assert place.ids() == wanted and place.imported_transformers

    other = small_tokenizer("metaspace")
    other.save_pretrained(tmp_path / "model")
    assert place.ids() == other(TEXTS).input_ids != wanted

    place.env["XDG_CACHE_HOME"] = str(tmp_path / "a.jsonl")  # where no folder can be made
    assert place.ids() == other(TEXTS).input_ids


def test_scores_that_do_not_survive_as_text_are_not_taken_from_the_cache(tmp_path):
    from transformers import XLMRobertaTokenizer

    place, chance = Place(tmp_path), random.Random(0)
    pieces = ["\u2581", *(letter * count for letter in string.ascii_lowercase for count in (1, 2, 3))]
    vocabulary = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>", "<mask>")]
    vocabulary += [(piece, float(np.float32(chance.uniform(-14, -8)))) for piece in pieces]
    XLMRobertaTokenizer(vocab=vocabulary).save_pretrained(tmp_path / "model")
    texts = [letter * count for letter in string.ascii_lowercase for count in range(4, 30)]
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    wanted = XLMRobertaTokenizer.from_pretrained(tmp_path / "model")(texts).input_ids
    assert [place.ids(), place.ids()] == [wanted, wanted]


@pytest.mark.parametrize("style", ["byte-level", "metaspace"])
def test_a_long_text_is_streamed_as_transformers_decodes_it(experiment, style):
    job, tokenizer = experiment("llama"), small_tokenizer(style)
    config = MODELS["llama"] | {"vocab_size": len(tokenizer), "max_position_embeddings": 256}
    job.write_model(config, weights(config))
    tokenizer.save_pretrained(job.folder / "model")
    place = Place(job.folder)
    line = ("generate", "model", "--prompt", "Hello", "--temperature=5", "--max-tokens=150", "--seed=1")
    (job.folder / "model/generation_config.json").write_text('{"min_new_tokens": 150}')
    tokens = json.loads(job.command(*line, "--json", env=place.env).succeeded().stdout)["tokens"]
    streamed = job.command(*line, env=place.env).succeeded().stdout
    assert len(tokens) == 150 and not place.imported_transformers
    wanted = tokenizer.decode(tokenizer.encode("Hello", add_special_tokens=False) + tokens) + "\n"
    assert streamed.splitlines() == wanted.splitlines()
