"""`lockstep schema` and `lockstep init`, the example configs, and --help."""

import json
import re
import shlex

import jsonschema
import numpy as np
import pytest
import yaml

from harness import BIN, ROOT, Experiment
from task_cases import TASK_CASES
from variants import ALL_CASES

EXAMPLES = sorted((ROOT / "examples").glob("*.yaml"))


class Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number, as YAML 1.2 and editors do."""


Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[\d.]+e-?\d+$"), list("0123456789"))


@pytest.fixture
def job(experiment):
    return experiment("gpt2")


@pytest.fixture(scope="module")
def validator(tmp_path_factory):
    schema = json.loads(
        Experiment("gpt2", tmp_path_factory.mktemp("schema")).command("schema").succeeded().stdout
    )
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_the_manuals_reference_is_current(job):
    """`lockstep schema --markdown > docs/reference/keys.md` renews it."""
    page = (ROOT / "docs/reference/keys.md").read_text()
    assert page == job.command("schema", "--markdown").succeeded().stdout


def test_every_key_outside_config_json_has_a_meaning(validator):
    def undescribed(schema, path):
        for variant in schema.get("allOf", []):
            yield from undescribed(variant["then"], path)
        for key, inner in schema.get("properties", {}).items():
            if inner is not True and key != "model":
                yield from [] if "description" in inner else [f"{path}{key}"]
                yield from undescribed(inner, f"{path}{key}.")

    assert list(undescribed(validator.schema, "")) == []


def test_the_schema_takes_the_examples_and_the_reference_cases(validator, job):
    configs = [yaml.load(file.read_text(), Loader) for file in EXAMPLES]
    configs += [case.config() | {"model": case.model} for case in TASK_CASES.values()]
    configs += [job.config | {"model": case.model, "finetune": case.finetune} for case in ALL_CASES.values()]
    configs.append(yaml.load((job.train("train.steps=1").output / "config.yaml").read_text(), Loader))
    for config in configs:
        validator.validate(config)


@pytest.mark.parametrize(
    "change",
    [
        {"sead": 1},
        {"seed": -1},
        {"precision": "fp4"},
        {"train": {"steps": 1.5}},
        {"parallel": {"zero": 4}},
        {"model": {"model_type": "gpt2", "intermediate_size": 8}},
        {"model": {"model_type": "gpt2", "attn_pdrop": 1}},
        {"loss": {"type": "cross_entropy", "delta": 1}},
        {"optimizer": {"momentum": 0.9}},
        {"optimizer": {"betas": [0.9, 1.5]}},
        {"optimizer": {"groups": {"a": {"match": "mlp", "type": "lion", "eps": 1}}}},
        {"finetune": {"lora": {"r": 0}}},
    ],
    ids=json.dumps,
)
def test_the_schema_and_the_program_refuse_alike(validator, job, change):
    for key, value in change.items():
        job.config[key] = job.config.get(key, {}) | value if isinstance(value, dict) else value
    assert not validator.is_valid(job.config)
    job.attempt().failed("config")


def test_a_programs_own_parts_are_in_its_schema(job):
    schema = json.loads(job.execute([BIN / "lockstep_extended", "schema"]).succeeded().stdout)
    own = jsonschema.Draft7Validator(schema)
    assert own.is_valid(
        {"loss": {"type": "own_mse", "factor": 2}, "model": {"model_type": "own_mlp", "hidden": 3}}
    )
    assert not own.is_valid({"loss": {"type": "own_mse", "facter": 2}})
    assert not own.is_valid({"model": {"model_type": "own_mlp", "hidden": "wide"}})


@pytest.mark.parametrize("family", ["llama", "bert", "mlp", "convnet"])
def test_a_starter_trains_on_what_its_first_lines_prepare(validator, job, family):
    random = np.random.default_rng(0)
    labels = np.arange(60) % 2
    (job.folder / "book.txt").write_text("It was a dark and stormy night. " * 200)
    (job.folder / "reviews.csv").write_text("text,label\n" + "".join(f"review {n},{n}\n" for n in labels))
    (job.folder / "table.csv").write_text(
        "x,y,label\n" + "".join(f"{random.normal()},{n},{n}\n" for n in labels)
    )
    np.save(job.folder / "images.npy", random.integers(0, 256, (60, 8, 8), np.uint8))
    np.save(job.folder / "labels.npy", labels)

    (job.folder / "train.h5").unlink()
    job.command("init", "start.yaml", "--model", family.upper()).succeeded()
    text = (job.folder / "start.yaml").read_text()
    validator.validate(yaml.load(text, Loader))
    assert json.loads((job.folder / re.search(r"\$schema=(.*)", text)[1]).read_text()) == validator.schema
    assert all("# " in line for line in text.splitlines() if ": " in line)
    job.command(*shlex.split(re.search(r"lockstep (prepare .*)", text)[1])).succeeded()
    run = job.command(
        "train", "start.yaml", "train.steps=2", "device=cpu", output=f"runs/{family}"
    ).succeeded()
    assert (len(run["loss"]), len(run["eval_loss"])) == (2, 1)


def test_init_replaces_a_file_only_by_force(job):
    (job.folder / "experiment.yaml").write_text("mine")
    job.command("init").failed("config", "experiment.yaml exists", "--force")
    assert (job.folder / "experiment.yaml").read_text() == "mine"
    job.command("init", "--force").succeeded()
    assert "model_type: llama" in (job.folder / "experiment.yaml").read_text()


def test_init_makes_the_folder_and_refuses_names_that_mislead(job):
    job.command("init", "new/start.yaml").succeeded()
    assert (job.folder / "new/lockstep.schema.json").exists()
    job.command("init", "new", "--force").failed("config", "a folder")
    job.command("init", "lockstep.schema.json").failed("config", "schema")
    job.command("init", "bert").failed("config", "--model bert")


def test_a_result_that_cannot_be_written_is_an_error(job):
    job.execute(["sh", "-c", '"$0" schema > /dev/full', BIN / "lockstep"]).failed("io", "No space left")


@pytest.mark.parametrize(
    "example", [file for file in EXAMPLES if "from:" not in file.read_text()], ids=lambda file: file.stem
)
def test_every_example_passes_plan(job, example):
    """Those that start from a published model need its folder, so test_recipes.py plans them."""
    script = example.with_suffix(".sbatch")
    nodes = re.search(r"--nodes=(\d+)", script.read_text()) if script.exists() else None
    images = ["model.input_shape=[28, 28, 1]"] if "fashion" in example.stem else []
    ranks = 8 * int(nodes[1]) if nodes else 2
    run = job.command("plan", example, *images, "--ranks", str(ranks), "--no-data", "--json").succeeded()
    assert json.loads(run.stdout)["fits"]


def test_every_commands_help_has_an_example_of_it(job):
    commands, seen = [()], 0
    for command in commands:
        text = job.command(*command, "--help").succeeded().stdout
        assert re.search(rf"Example: .*{' '.join(['lockstep', *command])}\b", text), command
        listed = re.split(r"(?im)^subcommands:$", text)[1:]
        commands += [(*command, name) for part in listed for name in re.findall(r"(?m)^  (\w+) ", part)]
        seen += 1
    assert {("doctor",), ("prepare", "csv")} < set(commands[:seen])
