"""Runs the program as a user would, and reads what it leaves behind."""

import copy
import json
import os
import re
import shlex
import subprocess
import time
from dataclasses import dataclass, fields
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

import cases
from variants import ALL_CASES

ROOT = Path(__file__).parents[2]
BIN = Path(os.environ.get("LOCKSTEP_BIN_DIR", ROOT / "build/bin")).resolve()

# Only against hanging. It is below faults.timeout's default, so a job that waits for that fails its test.
TIME_LIMIT_S = 240
EXIT_CODES = {"config": 2, "data": 3, "memory": 4, "numerical": 5, "device": 6, "distributed": 7, "io": 8}
STOPPED = 75

# FP32 PyTorch stays within 6e-6 of the float64 results (make_reference.py --compare).
FP32_TOLERANCE = 1e-4
UNIT_ROUNDOFF = {"bf16": 2**-8, "fp16": 2**-11}

ONE_HOST = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMP_NUM_THREADS": "1",
}

DROPOUT = {
    "gpt2": ("model.embd_pdrop=0.1", "model.attn_pdrop=0.2", "model.resid_pdrop=0.1"),
    "llama": ("model.attention_dropout=0.2",),
}

needs_emulator = pytest.mark.skipif(
    not (BIN / "lockstep_emulated").exists(), reason="a build without CUDA has no lockstep_emulated"
)
measures_memory = pytest.mark.skipif(
    re.search(r"lib[at]san", subprocess.getoutput(shlex.join(["ldd", str(BIN / "lockstep")]))) is not None,
    reason="a sanitizer's own memory would be counted",
)


@dataclass(frozen=True)
class Layout:
    data: int = 1
    tensor: int = 1
    micro_batch: int = 0
    pipeline: int = 1
    interleave: int = 1
    zero: int = 0
    sequence: bool = False
    recompute: str = "none"
    expert: int = 1
    context: int = 1
    offload: str = "none"

    def __str__(self):
        chosen = (f.name for f in fields(self)[2:] if getattr(self, f.name) != f.default)
        return f"{self.data}x{self.tensor}" + "".join(f"-{name}={getattr(self, name)}" for name in chosen)

    @property
    def ranks(self):
        return self.data * self.context * self.tensor * self.pipeline

    @property
    def overrides(self):
        keys = ("tensor", "pipeline", "interleave", "zero", "sequence", "expert", "context", "offload")
        overrides = [
            f"parallel.{key}={getattr(self, key)}"
            for key in keys
            if getattr(self, key) != getattr(Layout, key)
        ]
        if self.recompute != "none":
            overrides.append(f"train.recompute={self.recompute}")
        if self.micro_batch:
            # These tiny models would otherwise fit one bucket.
            overrides += [f"train.micro_batch_size={self.micro_batch}", "parallel.bucket_size=4KiB"]
        return overrides


ONE_RANK = Layout()
TWO_BY_TWO = Layout(data=2, tensor=2, micro_batch=3)


def sharing_cores(folder):
    """The environment for an mpirun beside other work. Two would race to make and remove a shared folder."""
    return {
        "OMPI_MCA_orte_tmpdir_base": folder,
        "OMPI_MCA_hwloc_base_binding_policy": "none",
        "OMPI_MCA_mpi_yield_when_idle": "1",
        "PRTE_MCA_prte_tmpdir_base": folder,  # Open MPI 5 has other names
        "PRTE_MCA_hwloc_default_binding_policy": "none",
    }


def command_line(*arguments, ranks=1, emulated=False):
    line = [BIN / ("lockstep_emulated" if emulated else "lockstep"), *arguments]
    return ["mpirun", "--oversubscribe", "-n", str(ranks), *line] if ranks > 1 else line


@dataclass
class Run:
    output: Path
    code: int
    stdout: str
    stderr: str
    seconds: float

    def metrics(self, key):
        """The lines of metrics.jsonl that have `key`."""
        lines = map(json.loads, (self.output / "metrics.jsonl").read_text().splitlines())
        return [line for line in lines if key in line]

    def __getitem__(self, key):
        return [line[key] for line in self.metrics(key)]

    def skipped_steps(self):
        return [line["step"] for line in self.metrics("skipped") if line["skipped"]]

    def status(self):
        return json.loads((self.output / "status.json").read_text())

    def weights(self):
        return load_file(self.output / "model/model.safetensors")

    def checkpoints(self):
        """The steps that have one, in order."""
        return sorted(int(path.name.removeprefix("step-")) for path in self.output.glob("checkpoints/*"))

    def checkpoint(self, step):
        return self.output / f"checkpoints/step-{step}"

    def logged(self, prefix):
        """The messages that start with `prefix`, such as "warning", each with its indented lines."""
        return re.findall(rf"^{re.escape(prefix)}.*(?:\n  .*)*", self.stderr, re.MULTILINE)

    def succeeded(self):
        assert self.code == 0, self.stderr
        return self

    def stopped(self, reason):
        """Asserts an early stop with a checkpoint of the last logged step."""
        assert self.code == STOPPED, self.stderr
        assert "error[" not in self.stderr
        status = self.status()
        assert (status["state"], status["reason"]) == ("stopped", reason)
        assert [line["step"] for line in self.metrics("loss")] == list(range(1, status["step"] + 1))
        assert self.checkpoints()[-1] == status["step"]
        return self

    def failed(self, category, *words):
        """Asserts an exit with the category's code and one message, which holds all the words."""
        assert self.code == EXIT_CODES[category], self.stderr
        assert re.findall(r"error\[(\w+)\]", self.stderr) == [category], self.stderr
        message = re.search(r"error\[.*(\n  .*)*", self.stderr).group()
        for word in words:
            assert word in message
        return self


class Experiment:
    """A folder with a reference case's model, data and config, in which commands run."""

    def __init__(self, name, folder):
        case = ALL_CASES[name]
        self.name, self.folder, self.runs = name, folder, 0
        self.model = case.model
        self.weights = cases.initial_weights(case.model)
        self.files = cases.data_files(case.data, "train") | cases.data_files(case.data, "eval")
        self.config = {
            "device": "cpu",
            "model": {"from": "model"},
            "data": {"train": "train*.h5", "eval": "eval*.h5", "shuffle": False},
            "train": dict(cases.TRAIN),
            "optimizer": dict(cases.OPTIMIZER),
            "schedule": dict(cases.SCHEDULE),
        }
        self.config["data"] |= {"targets": "labels"} if case.data == "targets" else {"mask": "loss_mask"}
        if case.data == "stream":
            self.config["data"]["seq_len"] = cases.LENGTH
        if case.data == "documents":
            self.config["data"] |= {"isolate_documents": True, "document_end": cases.DOCUMENT_END}
        if case.finetune:
            self.config["finetune"] = copy.deepcopy(case.finetune)
        self.write_model()
        for file, datasets in self.files.items():
            self.write_data(file, datasets)

    def write_model(self, config=None, weights=None):
        cases.write_model(self.folder / "model", config or self.model, weights or self.weights)

    def write_data(self, file, datasets, **storage):
        with h5py.File(self.folder / file, "w") as opened:
            for name, array in datasets.items():
                opened.create_dataset(name, data=array, **storage)

    def write_samples(self, tokens, mask=None, file="train.h5"):
        mask = np.ones(tokens.shape, np.uint8) if mask is None else mask
        self.write_data(file, {"tokens": tokens, "loss_mask": mask})

    def corrupt_training_sample(self, row):
        """Stores train.h5 in compressed chunks of a row each, and overwrites that row's with zeros."""
        wide = {name: array.astype(np.int64) for name, array in self.files["train.h5"].items()}
        self.write_data("train.h5", wide, compression="gzip", chunks=(1, 20))
        with h5py.File(self.folder / "train.h5") as file:
            chunk = file["tokens"].id.get_chunk_info_by_coord((row, 0))
        with (self.folder / "train.h5").open("r+b") as file:
            file.seek(chunk.byte_offset)
            file.write(bytes(chunk.size))

    def use_constant_rate(self, lr):
        del self.config["schedule"]
        self.config["optimizer"]["lr"] = lr

    def command(self, *arguments, output="", ranks=1, emulated=False, env=None):
        return self.execute(command_line(*arguments, ranks=ranks, emulated=emulated), output, env)

    def execute(self, line, output="", env=None):
        start = time.monotonic()
        # SIGTERM first, so that mpirun takes its ranks with it.
        done = subprocess.run(
            ["timeout", "--kill-after=10", str(TIME_LIMIT_S), *line],
            cwd=self.folder,
            env=os.environ | ONE_HOST | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        seconds = time.monotonic() - start
        messages = done.stderr.decode().replace("\0", "")  # Open MPI 5 ends its banners with one
        return Run(self.folder / output, done.returncode, done.stdout.decode(), messages, seconds)

    def invocation(self, *overrides, verb="train", layout=ONE_RANK, output=None, emulated=False, env=None):
        """Writes the config, and returns the arguments of `execute` that run it."""
        self.runs += 1
        output = output or f"run-{self.runs}"
        (self.folder / "experiment.yaml").write_text(json.dumps(self.config, indent=2))
        settings = [f"output={output}", *layout.overrides, *overrides]
        if emulated:
            settings.append("device=cuda")
            if "precision" not in self.config and not any(key.startswith("precision=") for key in settings):
                settings.append("precision=fp32")  # that of the runs which it is compared with
            env = {"LOCKSTEP_EMULATED_GPUS": str(layout.ranks)} | (env or {})
        line = command_line(verb, "experiment.yaml", *settings, ranks=layout.ranks, emulated=emulated)
        return line, output, env

    def attempt(self, *overrides, **options):
        """Runs the config, by default into a fresh run folder, whether or not that succeeds."""
        return self.execute(*self.invocation(*overrides, **options))

    def train(self, *overrides, **options):
        return self.attempt(*overrides, **options).succeeded()

    def evaluate(self, *overrides, **options):
        return json.loads(self.attempt(*overrides, verb="eval", **options).succeeded().stdout)

    def assert_matches_pytorch(self, run):
        expected = cases.expected(self.name)
        for key in ("loss", "grad_norm", "eval_loss"):
            assert_allclose(run[key], expected[key], rtol=0, atol=FP32_TOLERANCE, err_msg=key)
        assert_allclose(run["lr"], expected["lr"], rtol=1e-6)
        assert set(run["eval_samples"]) == {expected["eval_samples"]}
        if "eval_accuracy" in expected:
            assert_allclose(run["eval_accuracy"], expected["eval_accuracy"], rtol=0, atol=FP32_TOLERANCE)
        final = run.weights()
        self.assert_has_fingerprints(final, expected["weights"])
        for name, checksum in expected.get("frozen", {}).items():
            assert cases.checksum(final[name]) == checksum, name

    def assert_has_fingerprints(self, final, expected):
        """Batch norm's counts of batches, on which nothing depends, have none."""
        assert {name for name in final if not name.endswith("num_batches_tracked")} == expected.keys()
        for name, numbers in expected.items():
            actual = cases.fingerprint(name, self.weights[name], final[name])
            assert_allclose(actual, numbers, rtol=0, atol=FP32_TOLERANCE, err_msg=name)

    def assert_starts_like_pytorch(self, *overrides, **options):
        """Three steps are enough for an emulated GPU to capture its graphs and replay them."""
        run = self.train("train.steps=3", *overrides, **options)
        for key in ("loss", "grad_norm"):
            expected = cases.expected(self.name)[key][:3]
            assert_allclose(run[key], expected, rtol=0, atol=FP32_TOLERANCE, err_msg=key)
        return run


def assert_close(run, other):
    """The same FP32 training, but for the order of additions."""
    for key in ("loss", "grad_norm", "eval_loss"):
        assert_allclose(run[key], other[key], rtol=0, atol=FP32_TOLERANCE, err_msg=key)


def assert_within_rounding(run, other, precision):
    """In units of the type's roundoff, PyTorch's own 16-bit runs stray from the float64 results by up to 0.9
    in the loss and 4.6 in the gradient norm (make_reference.py --compare). Rounding in other places draws
    other errors of that size, so this allows about three times as much."""
    for key, roundoffs in (("loss", 3), ("eval_loss", 3), ("grad_norm", 12)):
        assert_allclose(run[key], other[key], rtol=roundoffs * UNIT_ROUNDOFF[precision], err_msg=key)


def assert_same_weights(weights, other):
    assert weights.keys() == other.keys()
    assert [name for name in weights if weights[name].tobytes() != other[name].tobytes()] == []


def assert_same_bits(run, other):
    for key in ("loss", "grad_norm", "lr", "eval_loss"):
        assert run[key] == other[key], key
    assert_same_weights(run.weights(), other.weights())
