"""Experiments on the cases of task_cases.py."""

import json

import h5py
import numpy as np

import cases
import task_data
from harness import Experiment, Layout
from task_cases import TASK_CASES

THREE_RANKS = Layout(data=3)


class Task(Experiment):
    def __init__(self, name, folder):
        self.case, self.expected = TASK_CASES[name], cases.expected(name)
        self.name, self.folder, self.runs = name, folder, 0
        self.model, self.weights, self.config = (
            self.case.model,
            self.case.initial_weights(),
            self.case.config(),
        )
        self.files = {f"{split}.h5": task_data.datasets(self.case.data, split) for split in task_data.ROWS}
        self.write_model()
        self.rewrite_data(lambda datasets: {})

    def rewrite_data(self, change):
        """`change` takes a file's original datasets, and gives those that differ, with None to drop one."""
        for file, datasets in self.files.items():
            with h5py.File(self.folder / file, "w") as opened:
                for name, array in (datasets | change(datasets)).items():
                    if array is not None:
                        dtype = h5py.vlen_dtype(np.int32) if array.dtype == object else None
                        opened.create_dataset(name, data=array, dtype=dtype)

    def write_tokenizer(self):
        """Into the model's folder. Its tokens are task_data.WORDS."""
        from tokenizers import BertWordPieceTokenizer

        vocabulary = {word: token for token, word in enumerate(task_data.WORDS)}
        BertWordPieceTokenizer(vocabulary).save(str(self.folder / "model/tokenizer.json"))
        roles = {f"{token[1:-1].lower()}_token": token for token in task_data.SPECIAL_TOKENS}
        settings = roles | {"tokenizer_class": "BertTokenizer"}
        (self.folder / "model/tokenizer_config.json").write_text(json.dumps(settings))

    def predict(self, *overrides, **options):
        """The datasets that it writes."""
        file = self.folder / f"predictions-{self.runs}.h5"
        self.attempt(*overrides, "-o", file, verb="predict", **options).succeeded()
        with h5py.File(file) as opened:
            return {name: opened[name][:] for name in opened}
