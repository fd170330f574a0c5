"""What a rank's host does must not grow with the size of the job."""

import json
import signal
from collections import Counter

import numpy as np
import pytest
from safetensors.numpy import load_file

import cases
from harness import Layout, assert_close, assert_same_weights
from interruptions import file_fault


def test_sixteen_ranks_train_over_tcp_with_few_descriptors(experiment):
    job = experiment("llama")
    tcp = {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}
    line, output, env = job.invocation("train.steps=2", layout=Layout(data=16, zero=1), env=tcp)
    program = line.index("16") + 1
    line[program:program] = ["sh", "-c", 'ulimit -S -n 31 && exec "$@"', "sh"]
    assert_close(job.execute(line, output, env).succeeded(), job.train("train.steps=2"))


@pytest.mark.parametrize("zero", [0, 1])
def test_a_resumed_rank_opens_only_its_own_shard(experiment, zero):
    job, layout = experiment("llama"), Layout(data=4, zero=zero)
    job.train("train.steps=1", layout=layout, output="run")
    log = job.folder / "reads"
    job.train("train.steps=2", layout=layout, output="run", env=file_fault("^open .*step-0*1/shard", log=log))
    shards = Counter((line.split()[0], line[-len("0.safetensors")]) for line in log.read_text().splitlines())
    assert shards.keys() == {(str(rank), str(rank)) for rank in range(4)}


def test_a_rank_opens_only_its_share_of_many_data_files_and_those_that_it_reads(experiment):
    job = experiment("stream")
    log = job.folder / "opens"
    for part in range(60):
        tokens = cases.generator(str(part)).randint(cases.VOCABULARY, size=200 + part).astype(np.uint16)
        storage = {"compression": "gzip"} if part == 7 else {}
        job.write_data(f"part-{part}.h5", {"tokens": tokens}, **storage)
    job.config["data"] = {"train": "part-*.h5", "seq_len": cases.LENGTH}
    fault = file_fault("^open .*/part-", log=log)
    run = job.train("train.steps=2", layout=Layout(data=6), output="run", env=fault)
    assert_close(run, job.train("train.steps=2"))
    opened = Counter(line.split()[0] for line in set(log.read_text().splitlines()))
    assert max(opened[str(rank)] for rank in range(1, 6)) < 30
    job.train("train.steps=3", output="run")  # with the same fingerprint


def test_ranks_share_the_export_and_it_heeds_a_stop(experiment):
    job, layout = experiment("llama_lora"), Layout(data=3)
    job.config["checkpoint"] = {"model_shard_size": "20KB"}
    log = job.folder / "writes"
    slow = file_fault("^create .*/model-0", once=1, rank=1, delay_ms=2100, signal=signal.SIGTERM.value)
    stopped = job.attempt("train.steps=2", layout=layout, output="run", env=slow).stopped("signal")
    assert not list(stopped.output.glob("*model*/"))

    run = job.train(
        "train.steps=2", layout=layout, output="run", env=file_fault("^create .*/model-0", log=log)
    )
    assert {line.split()[0] for line in log.read_text().splitlines()} == {"0", "1", "2"}
    index = json.loads((run.output / "model/model.safetensors.index.json").read_text())["weight_map"]
    job.command("export", "run", "whole").succeeded()
    assert_same_weights(
        {name: load_file(run.output / "model" / file)[name] for name, file in index.items()},
        load_file(job.folder / "whole/model.safetensors"),
    )


def test_steps_go_on_while_their_metrics_cannot_be_written(experiment):
    run = experiment("llama").train(env=file_fault("^write .*metrics.jsonl$", once=1, delay_ms=2000))
    assert len(run["loss"]) == cases.TRAIN["steps"]
    assert max(run["step_s"]) < 2
