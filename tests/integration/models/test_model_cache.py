"""Models that are given by their name in the Hugging Face cache."""

import shutil

import pytest
import yaml
from huggingface_hub import snapshot_download

import cases
from harness import assert_same_weights

NAME, FIRST, SECOND = "some-org/tiny.model", "1" * 40, "2" * 40
VARIABLES = {
    "HF_HUB_CACHE": "",
    "HF_HOME": "hub",
    "XDG_CACHE_HOME": "huggingface/hub",
    "HOME": ".cache/huggingface/hub",
}
UNSET = dict.fromkeys([*list(VARIABLES)[:-1], "HUGGINGFACE_HUB_CACHE"], "")


def download(model, cache, commit):
    """Lays a folder out as huggingface_hub does, which must then find it too."""
    repository = cache / f"models--{NAME.replace('/', '--')}"
    shutil.copytree(model, repository / "blobs" / commit)
    (snapshot := repository / "snapshots" / commit).mkdir(parents=True)
    for file in model.iterdir():
        (snapshot / file.name).symlink_to(f"../../blobs/{commit}/{file.name}")
    (repository / "refs").mkdir(exist_ok=True)
    (repository / "refs/main").write_text(commit)
    assert snapshot_download(NAME, cache_dir=cache, local_files_only=True) == str(snapshot)


@pytest.mark.parametrize("variable", VARIABLES)
def test_the_cache_is_where_its_variables_say(experiment, variable):
    job = experiment("llama")
    download(job.folder / "model", job.folder / "place" / VARIABLES[variable], FIRST)
    weaker = list(VARIABLES)[list(VARIABLES).index(variable) + 1 :]
    env = UNSET | dict.fromkeys(weaker, str(job.folder)) | {variable: str(job.folder / "place")}
    assert job.command("inspect", NAME, env=env).succeeded().stdout == job.command("inspect", "model").stdout


def test_a_miss_names_the_download(experiment):
    job = experiment("llama")
    env = {"HF_HUB_CACHE": str(job.folder)}
    job.attempt(f"model.from={NAME}", env=env).failed("data", f"`hf download {NAME}`")
    job.command("generate", f"{NAME}@v2", "--prompt", "1", env=env).failed("data", f"{NAME} --revision v2`")
    for kind, option in (("text", "--tokenizer"), ("images", "--processor")):
        job.command("prepare", kind, "a", "-o", "a.h5", option, NAME, env=env).failed(
            "config", f"download {NAME}"
        )


def test_a_run_keeps_to_the_snapshot_that_it_began_with(experiment):
    job = experiment("llama")
    env = {"HF_HUB_CACHE": str(job.folder / "cache")}
    download(job.folder / "model", job.folder / "cache", FIRST)
    job.use_constant_rate(1e-3)
    expected = job.attempt("train.steps=4").succeeded()
    job.config["model"]["from"] = NAME
    run = job.attempt("train.steps=2", output="run", env=env).succeeded()
    assert yaml.safe_load((run.output / "config.yaml").read_text())["model"]["from"] == f"{NAME}@{FIRST}"

    cases.write_model(
        job.folder / "model", job.model, {name: 2 * value for name, value in job.weights.items()}
    )
    download(job.folder / "model", job.folder / "cache", SECOND)
    job.attempt("train.steps=4", output="run", env=env).failed("data", SECOND, "not those", "config.yaml")
    job.command("train", "run/config.yaml", "train.steps=4", env=env).succeeded()
    assert_same_weights(run.weights(), expected.weights())
