"""`profile` says where a step's time goes, and `lockstep plan` counts what the step does."""

import errno
import itertools
import json
import re
import signal

import pytest

import cases
from harness import DROPOUT, Layout, assert_same_bits, needs_emulator
from interruptions import TWO_RANKS, assert_carries_on, file_fault

WIDTH, INNER, HEADS, HEAD, LAYERS, VOCABULARY, BATCH = 32, 48, 4, 8, 2, 128, 6
TOKENS = BATCH * cases.LENGTH
MATRIX_WEIGHTS = LAYERS * (4 * WIDTH * WIDTH + 3 * WIDTH * INNER) + WIDTH * VOCABULARY
# One product over the half of the scores that is not masked. Forward has two, and backward five.
ATTENTION_PRODUCT = LAYERS * BATCH * HEADS * HEAD * cases.LENGTH**2
STEP_FLOPS = 6 * TOKENS * MATRIX_WEIGHTS + 7 * ATTENTION_PRODUCT
HIDDEN_BYTES, ID_BYTES = 4 * TOKENS * WIDTH, 4 * TOKENS

HOSTS = "waiting for other ranks' hosts"
PIPELINE = Layout(pipeline=2, micro_batch=2, recompute="full")


@pytest.fixture
def job(experiment):
    job = experiment("llama")
    job.config["model"] = {
        "model_type": "llama",
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_attention_heads": HEADS,
        "num_hidden_layers": LAYERS,
    }
    job.config["train"] = {"steps": 7, "batch_size": BATCH}
    return job


def slices(run):
    """The trace's slices, each with the names of its process and track."""
    events = json.loads((run.output / "profile.json").read_text())["traceEvents"]
    names = {(e["name"], e["tid"]): e["args"].get("name") for e in events if e["ph"] == "M"}
    return [
        e["args"] | e | {"process": names["process_name", e["pid"]], "track": names["thread_name", e["tid"]]}
        for e in events
        if e["ph"] == "X"
    ]


def steps_in(run):
    return sorted({each["step"] for each in slices(run) if each["cat"] == "kernel"})


def table(run):
    """The milliseconds and the slowest rank on each line of the sum, which ends with the step."""
    text = re.search(r"ms a step.*?\n(.*?\nstep .*?)\n", run.stdout, re.DOTALL).group(1)
    lines = re.findall(r"^(.*?) +(-?\d+\.\d{3}) +-?\d+\.\d%.*?(?:rank (\d+): \S+)?$", text, re.MULTILINE)
    return {name: float(ms) for name, ms, _ in lines}, {name: rank for name, _, rank in lines}


def assert_adds_up(run):
    ms, _ = table(run)
    parts = [time for name, time in ms.items() if name != "step" and not name.startswith(" ")]
    assert min(parts) >= 0
    assert sum(parts) == pytest.approx(ms["step"], abs=0.005)
    for _, track in itertools.groupby(slices(run), lambda each: each["tid"]):
        for first, second in itertools.pairwise(track):
            assert 0 <= first["ts"] <= first["ts"] + first["dur"] <= second["ts"]


def census(job, *arguments, ranks=1):
    job.invocation()  # writes experiment.yaml
    return job.command("plan", "experiment.yaml", "output=run", *arguments, "--ranks", str(ranks)).succeeded()


def test_the_trace_has_each_kernel_of_the_chosen_steps(job):
    run = job.train("profile.steps=2")
    assert steps_in(run) == [4, 5]
    assert_adds_up(run)
    kernels = [each for each in slices(run) if each["cat"] == "kernel"]
    assert sum(each["flops"] for each in kernels) == 2 * STEP_FLOPS
    assert {each["phase"] for each in kernels} == {"forward", "backward", "update"}
    assert len(kernels) == 2 * json.loads(census(job, "--json").stdout)["step"]["kernels"]

    swiglu = next(each for each in kernels if each["name"] == "swiglu")
    assert (swiglu["module"], swiglu["track"]) == ("model.layers.0.mlp", "compute stream")
    assert re.search(r"\.cpp:\d+$", swiglu["source"])
    assert swiglu["inputs"] == f"fp32[{BATCH}, {cases.LENGTH}, {2 * INNER}]"
    assert (swiglu["bytes_read"], swiglu["bytes_written"]) == (8 * TOKENS * INNER, 4 * TOKENS * INNER)

    ms, _ = table(run)
    traced = sum(each["dur"] for each in kernels if each["name"] == "matmul (backward)")
    assert ms["  matmul (backward)"] == pytest.approx(traced / 2000, abs=0.005)
    assert re.search(r"^  attention .* \w?FLOP/s\n(.|\n)*by shape\n  \w+ ", run.stdout, re.MULTILINE)
    assert re.search(r"^  swiglu .* \w?B/s$", run.stdout, re.MULTILINE)


def test_a_pipeline_keeps_its_bits_and_has_one_clock(job):
    overrides = ("train.eval_every=2", "checkpoint.every=2", *DROPOUT["llama"])
    run = job.train(*overrides, "profile={steps: 3, after: 0}", layout=PIPELINE)
    plain = job.train(*overrides, layout=PIPELINE)
    assert_same_bits(run, plain)
    assert "profile" not in (plain.output / "config.yaml").read_text()
    assert not (plain.output / "profile.json").exists()

    assert_adds_up(run)
    ms, _ = table(run)
    assert min(ms["exposed communication"], ms["evaluation and checkpoints"], ms["  matmul (recomputed)"]) > 0
    everything = slices(run)
    assert len({(each["process"], each["track"]) for each in everything}) == 2 * 3
    first, second = (
        [e for e in everything if e.get("op") == "transfer" and e["process"].startswith(f"rank {rank} ")]
        for rank in (0, 1)
    )
    assert len(first) == 3 * 2 * 3  # steps, directions and micro-batches
    for one, other in zip(first, second, strict=True):
        sender, receiver = (one, other) if one["inputs"] else (other, one)
        assert sender["ts"] < receiver["ts"] + receiver["dur"]


def test_kernels_still_run_while_a_collective_is_under_way(job):
    run = job.train("profile.steps=4", "parallel.bucket_size=4KiB", layout=TWO_RANKS)
    collectives, kernels = ([e for e in slices(run) if e["cat"] == cat] for cat in ("collective", "kernel"))
    assert any(
        kernel["pid"] == each["pid"] and each["ts"] < kernel["ts"] < each["ts"] + each["dur"]
        for each in collectives
        for kernel in kernels
    )


def test_a_slow_reader_is_data_wait_on_its_rank_and_holds_up_the_other(job):
    """One read, in the middle of the profile, takes far longer than all of its steps."""
    steps, delay_ms = 20, 4000
    slow = file_fault("^read .*/train.h5", rank=1, once=400, delay_ms=delay_ms)
    run = job.train(
        f"profile.steps={steps}", "train.steps=23", "train.batch_size=32", layout=TWO_RANKS, env=slow
    )
    ms, slowest = table(run)
    assert (slowest["data wait"], slowest[HOSTS]) == ("1", "0")
    assert min(ms["data wait"], ms[HOSTS]) > delay_ms / steps / 2 / 2  # half of it, on one rank of two


@pytest.mark.parametrize(("length", "expected"), [(1, [1]), (3, [3]), (5, [4, 5])])
def test_a_short_run_has_fewer_steps_profiled(job, length, expected):
    assert steps_in(job.train("profile.steps=5", f"train.steps={length}")) == expected


def test_a_stop_inside_the_window_leaves_a_profile_and_a_run_that_resumes(job):
    stop = file_fault("^write .*/metrics.jsonl", once=5, signal=signal.SIGTERM.value)
    run = job.attempt("profile.steps=50", "train.steps=100", env=stop).stopped("signal")
    assert steps_in(run) == list(range(4, run.status()["step"] + 1))
    assert_adds_up(run)
    assert_carries_on(job, run, "profile={steps: 1, after: 1}")
    assert steps_in(run) == [run.status()["step"] - 1]


def test_a_trace_that_cannot_be_written_does_not_end_the_run(job):
    full = file_fault(r"^write .*profile\.json", errno=errno.ENOSPC)
    run = job.train("profile.steps=1", layout=TWO_RANKS, env=full)
    assert any("trace is lost" in warning for warning in run.logged("warning"))
    assert list(run.output.glob("*profile*")) == []


@pytest.mark.parametrize(
    ("overrides", "word"),
    [
        (["profile.steps=101"], "100"),
        (["profile.step=1"], "steps"),
        (["profile.steps=1", "faults.detect_anomaly=true"], "detect_anomaly"),
    ],
)
def test_refusals(job, overrides, word):
    job.attempt(*overrides).failed("config", "profile.step", word)


@needs_emulator
def test_emulated_gpus_leave_their_graphs_for_a_step_and_keep_their_bits(job):
    options = {"layout": Layout(pipeline=2, micro_batch=3), "emulated": True}
    overrides = ("train.steps=4", "data.eval=null")
    run = job.train(*overrides, "profile={steps: 1, after: 2}", **options)
    assert_same_bits(run, job.train(*overrides, **options))
    assert_adds_up(run)
    assert sum(each.get("flops", 0) for each in slices(run)) == STEP_FLOPS


def test_the_census_counts_the_bytes_that_kernels_touch(job):
    plan = json.loads(census(job, "train.micro_batch_size=3", "data.mask=none", "--json", "--ops").stdout)
    step, ops = plan["step"], plan["ops"]
    assert (step["flops"], step["collectives"], step["bytes_exchanged"]) == (STEP_FLOPS, 0, 0)
    assert step == {key: sum(op[key] for op in ops.values()) for key in step}

    def counts(name):
        return [ops[name][key] for key in ("kernels", "bytes_read", "bytes_written")]

    # Only the tokens' rows of the table. The first pass writes all of its gradient, the second adds to some.
    table_bytes, rows = 4 * VOCABULARY * WIDTH, HIDDEN_BYTES / 2
    assert counts("embedding") == [2, HIDDEN_BYTES + ID_BYTES, HIDDEN_BYTES]
    assert counts("embedding (backward)") == [2, HIDDEN_BYTES + ID_BYTES + rows, table_bytes + rows]
    inner_bytes = LAYERS * 4 * TOKENS * INNER
    assert counts("swiglu (backward)") == [2 * LAYERS, 3 * inner_bytes, 2 * inner_bytes]


def test_the_census_counts_a_ring_of_replicas(job):
    plan = json.loads(census(job, "precision=bf16", "--json", "--ops", ranks=3).stdout)
    assert plan["step"]["flops"] == STEP_FLOPS / 3
    # Within the padding of the buckets.
    parameters, adamw = plan["parameters"], plan["ops"]["adamw"]
    assert plan["step"]["bytes_exchanged"] == pytest.approx(4 * parameters * 2 * 2 / 3, rel=0.03)
    assert adamw["bytes_read"] == pytest.approx(16 * parameters, rel=0.03)
    assert adamw["bytes_written"] == pytest.approx(14 * parameters, rel=0.03)

    assert "several CUDA launches" in census(job).stdout
    assert "swiglu" not in census(job).stdout
    assert re.search(rf"swiglu \(backward\) +{LAYERS} ", census(job, "--ops").stdout)
