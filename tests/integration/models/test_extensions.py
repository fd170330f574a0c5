"""Programs that bring their own model, op, loss or optimizer: the example, and tests/api/extensions.cpp."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose

from harness import (
    BIN,
    FP32_TOLERANCE,
    ONE_RANK,
    ROOT,
    Layout,
    assert_close,
    assert_same_bits,
    command_line,
    needs_emulator,
)
from interruptions import TIMEOUT

EXAMPLE = ROOT / "examples/custom_model"
FEATURES, SAMPLES, BATCH, RATE = 6, 24, 8, 0.1


class Program:
    """Runs a program in the place of lockstep, on a small table."""

    def __init__(self, path, experiment, model, labels):
        self.path, self.experiment, self.labels = path, experiment, labels
        self.inputs = np.random.default_rng(1).normal(size=(SAMPLES, FEATURES)).astype(np.float32)
        experiment.write_data("table.h5", {"inputs": self.inputs, "labels": labels})
        experiment.config = {
            "device": "cpu",
            "model": model,
            "data": {"train": "table.h5", "eval": "table.h5", "shuffle": False},
            "train": {"steps": 6, "batch_size": BATCH},
            "optimizer": {"type": "sgd", "lr": RATE, "momentum": 0.9},
        }

    def attempt(self, *overrides, **options):
        line, output, env = self.experiment.invocation(*overrides, **options)
        line = [self.path if str(word).startswith(str(BIN)) else word for word in line]
        return self.experiment.execute(line, output, env)

    def train(self, *overrides, **options):
        return self.attempt(*overrides, **options).succeeded()


def cmake(*arguments):
    done = subprocess.run(["cmake", *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An installation that has been moved, so that nothing can point at where it was made."""
    folder = tmp_path_factory.mktemp("installed")
    cmake("--install", BIN.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "second")


def build_example(installed, folder, *options, edit=lambda source: source):
    shutil.copytree(EXAMPLE, folder / "source")
    source = folder / "source/softsign_net.cpp"
    source.write_text(edit(source.read_text()))
    cmake("-S", folder / "source", "-B", folder / "build", f"-DCMAKE_PREFIX_PATH={installed}", *options)
    cmake("--build", folder / "build")
    return folder / "build/softsign_net"


def classifier(path, experiment):
    model = {"model_type": "softsign_net", "width": 16, "depth": 2, "num_labels": 3}
    return Program(path, experiment("gpt2"), model, np.arange(SAMPLES) % 3)


def softsign_net_loss(weights, inputs, labels):
    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    x = linear("input", inputs.astype(np.float64))
    for block in ("blocks.0", "blocks.1"):
        normal = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        up = linear(f"{block}.up", normal * weights[f"{block}.norm.weight"] + weights[f"{block}.norm.bias"])
        x = x + linear(f"{block}.down", up / (1 + np.abs(up)))
    logits = linear("head", x)
    return np.mean(np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(labels)), labels])


def test_the_example_is_short():
    assert len((EXAMPLE / "softsign_net.cpp").read_text().splitlines()) < 100


def test_a_moved_installation_runs_and_has_the_examples_and_the_manual(installed, experiment):
    example = installed / "share/lockstep/examples/quickstart.yaml"
    experiment("gpt2").execute(
        [installed / "bin/lockstep", "plan", example, "--ranks", "2", "--no-data"]
    ).succeeded()
    assert {"LICENSE", "README.md", "docs"} <= {
        file.name for file in (installed / "share/doc/lockstep").iterdir()
    }


@pytest.fixture(scope="module")
def example(installed, tmp_path_factory):
    return build_example(installed, tmp_path_factory.mktemp("example"))


@pytest.mark.parametrize("layout", [ONE_RANK, Layout(tensor=2)], ids=str)
def test_the_example_resumes_a_run_of_the_first_release(example, experiment, layout):
    job, fixture = experiment("gpt2"), ROOT / "tests/integration/fixtures/version-1/custom-model"
    shutil.copy(fixture / "data.h5", job.folder)
    shutil.copytree(fixture / "checkpoints", job.folder / "run/checkpoints")
    line = command_line(
        "train", fixture / "experiment.yaml", "output=run", *layout.overrides, ranks=layout.ranks
    )
    run = job.execute([example if word == BIN / "lockstep" else word for word in line], "run").succeeded()
    curve = json.loads((fixture / "curve.json").read_text())
    assert_allclose(run["loss"], curve[5:], rtol=0, atol=FP32_TOLERANCE)


def test_the_example_trains_on_every_layout(example, experiment):
    program = classifier(example, experiment)
    zero = Layout(data=2, zero=3)

    # One step of plain SGD shows the gradient, and finite differences say what it should be.
    start = program.train("train.steps=1", "optimizer.lr=0").weights()
    start = {name: tensor.astype(np.float64) for name, tensor in start.items()}
    stepped = program.train("train.steps=1", "data.eval=null", layout=zero)
    batch = program.inputs[:BATCH], program.labels[:BATCH]
    assert_allclose(stepped["loss"], [softsign_net_loss(start, *batch)], rtol=0, atol=FP32_TOLERANCE)
    for name, tensor in stepped.weights().items():
        nudge = 1e-6 * np.random.default_rng(2).choice([-1, 1], tensor.shape)
        up, down = (softsign_net_loss(start | {name: start[name] + sign * nudge}, *batch) for sign in (1, -1))
        gradient = (start[name] - tensor) / RATE
        assert_allclose((gradient * nudge).sum() * 1e6, (up - down) / 2e-6, rtol=0, atol=FP32_TOLERANCE)

    sharded = program.train(layout=zero)
    assert_close(sharded, program.train())
    assert_close(sharded, program.train(layout=Layout(tensor=2, pipeline=2, sequence=True, recompute="full")))
    assert_same_bits(program.train(layout=zero, output=stepped.output.name), sharded)


def test_a_nan_in_the_examples_backward_rule_is_reported_with_its_line(installed, experiment, tmp_path):
    sound, planted = "1 - abs(pass.output())", "sqrt(abs(pass.output()) - 1)"
    path = build_example(installed, tmp_path, edit=lambda source: source.replace(sound, planted))

    def place_of(text):
        lines = (EXAMPLE / "softsign_net.cpp").read_text().splitlines()
        (number,) = (number for number, line in enumerate(lines, 1) if text in line)
        return f"softsign_net.cpp:{number}"

    run = classifier(path, experiment).attempt("faults.on_nonfinite=stop", layout=Layout(data=2, zero=3))
    run.failed(
        "numerical", "step 1", "sqrt made a NaN", "(backward) in blocks.1", place_of("record(Softsign()")
    )
    run.failed("numerical", f"gradient rule of softsign at {tmp_path}/source/{place_of(sound)}")


@needs_emulator
def test_the_examples_gpu_kernel_compiles(installed, experiment, tmp_path):
    cache = (BIN.parent / "CMakeCache.txt").read_text().splitlines()
    (nvcc,) = (line for line in cache if line.startswith("CMAKE_CUDA_COMPILER:"))
    path = build_example(installed, tmp_path, "-DWITH_CUDA=ON", f"-D{nvcc}")
    assert b"softsign_on_gpu" in path.read_bytes()
    assert len(classifier(path, experiment).train()["loss"]) == 6


@pytest.fixture
def extended(experiment):
    model = {"model_type": "own_mlp", "hidden": 5, "num_labels": 2}
    targets = np.random.default_rng(3).normal(size=(SAMPLES, 2))
    return Program(BIN / "lockstep_extended", experiment("gpt2"), model, targets)


OWN_PARTS = ("loss.type=own_mse", "optimizer.type=own_sgd")


@pytest.mark.parametrize(
    ("layout", "emulated"),
    [
        (ONE_RANK, False),
        (Layout(data=2, pipeline=2, zero=2, micro_batch=3), False),
        pytest.param(Layout(data=2, zero=1), True, marks=needs_emulator),
    ],
    ids=str,
)
def test_own_parts_train_as_their_built_in_twins(extended, layout, emulated):
    own = extended.train(*OWN_PARTS, layout=layout, emulated=emulated)
    extended.experiment.config["model"] = {"model_type": "mlp", "task": "regression", "hidden_sizes": [5]}
    built_in = extended.train("model.num_labels=2")
    assert_close(own, built_in)
    for name, tensor in built_in.weights().items():
        assert_allclose(own.weights()[name], tensor, rtol=0, atol=FP32_TOLERANCE, err_msg=name)


def test_an_own_optimizers_state_survives_a_resume(extended):
    extended.train(*OWN_PARTS, "train.steps=3", "data.eval=null", output="run")
    assert_same_bits(extended.train(*OWN_PARTS, output="run"), extended.train(*OWN_PARTS))


def test_an_own_model_loads_its_export(extended):
    run = extended.train()
    extended.experiment.config["model"] = {"from": str(run.output / "model")}
    result = json.loads(extended.attempt(verb="eval").succeeded().stdout)
    assert_allclose(result["eval_loss"], run["eval_loss"][-1], rtol=1e-6)


def test_keys_reach_an_own_loss_and_model(extended):
    plain = extended.train("train.steps=1")
    changed = extended.train("train.steps=1", "loss={type: own_mse, factor: 3}", "model.penalty=2")
    assert_allclose(changed["loss"], [3 * plain["loss"][0] + 2], rtol=1e-6)
    assert_allclose(changed["grad_norm"], [3 * plain["grad_norm"][0]], rtol=1e-6)


def test_a_programs_own_model_takes_the_place_of_a_built_in_one(extended):
    run = extended.train("model.model_type=resnet")
    assert sorted(run.weights()) == [f"layers.{i}.{kind}" for i in (0, 1) for kind in ("bias", "weight")]


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("model.mistake=shapes", ["fp32[8, 2]", "fp32[8, 6]", "extensions.cpp:"]),
        ("model.mistake=along_the_batch", ["mean mixes the samples", "extensions.cpp:"]),
        ("model.mistake=same_name", ["declares layers.0.weight twice"]),
        ("model.mistake=drops_an_axis", ["predicts [16]", "targets [8, 2]"]),
        ("model.mistake=no_inputs", ["empty.weight would have the shape [2, 0]"]),
        ("model.mistake=rope", ["attention has 2 rope frequencies"]),
        ("model.hiden=3", ["unknown key model.hiden", "model.hidden"]),
        ("loss={type: own_mse, facter: 2}", ["unknown key loss.facter", "loss.factor"]),
        ("loss.type=nothing", ["own_mse", "cross_entropy"]),
    ],
)
def test_a_mistake_is_named(extended, override, words):
    extended.attempt(override).failed("config", *words)


def test_a_kernel_that_never_returns_is_named(extended):
    extended.attempt("model.mistake=endless", TIMEOUT).failed("distributed", "is stuck in own_loop")


def test_a_pipeline_refuses_a_tensor_that_skips_a_block(extended):
    run = extended.attempt("model.mistake=skips_a_block", layout=Layout(pipeline=2))
    run.failed("config", "parallel.pipeline cannot split this model")


@needs_emulator
def test_an_op_without_a_gpu_kernel_is_named(extended):
    extended.attempt("model.mistake=no_gpu_kernel", emulated=True).failed("device", "own_copy has no kernel")


def test_a_dropout_layer_that_is_called_twice_draws_two_masks(extended):
    """The model predicts the difference of two masks, which is 0 if they are equal and otherwise 0 or ±2."""
    extended.experiment.write_data("table.h5", {"inputs": extended.inputs, "labels": np.zeros((SAMPLES, 2))})
    run = extended.train("model.mistake=one_dropout_twice", "train.batch_size=24", "train.steps=20")
    assert np.mean(run["loss"]) == pytest.approx(2, abs=4 * 2 / np.sqrt(24 * 2 * 20))
