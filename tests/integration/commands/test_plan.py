"""`lockstep plan` and the memory budget say what a job needs, and what to change if it is too much."""

import json
import re
import shutil
import sys

import numpy as np
import pytest

from harness import ROOT, Layout, assert_same_bits, measures_memory, needs_emulator

GIB = 2**30
LLAMA_8B = ROOT / "examples/llama-8b.yaml"
LLAMA_70B = ROOT / "examples/llama-70b.yaml"
PLAIN = (
    "parallel={tensor: 8, sequence: false, pipeline: 1, interleave: 1, zero: 0}",
    "model.num_hidden_layers=8",
)


@pytest.fixture
def job(experiment):
    job = experiment("gpt2_deep")
    job.invocation()  # writes experiment.yaml
    return job


def plan(job, *arguments, config="experiment.yaml"):
    return job.command("plan", config, "output=run", *arguments)


def plan_json(job, *arguments, **options):
    run = plan(job, *arguments, "--json", **options)
    result = json.loads(run.stdout)
    assert run.code == (0 if result["fits"] else 4), run.stderr
    return result


def advice(run):
    return re.search(r"The smallest change that fits: (.*)", run.stderr).group(1).split()


def test_the_plan_is_the_jobs_own_arena(job):
    layout = Layout(data=4, zero=2)
    result = plan_json(job, *layout.overrides, "--ranks", "4")
    assert not (job.folder / "run").exists()
    parts = result["memory_bytes"]
    assert sum(parts.values()) == result["peak_bytes"]
    assert result["parameters"] == sum(tensor.size for tensor in job.weights.values())
    arena = result["peak_bytes"] - parts["reserve"] - parts["snapshot"]
    assert f"with {arena / 2**20:.1f} MiB of tensors" in job.train(layout=layout).stdout


@measures_memory
def test_zero_3_ranks_stay_within_their_plan_from_start_to_export(job):
    model = {
        "hidden_size": 768,
        "intermediate_size": 2560,
        "num_attention_heads": 12,
        "num_hidden_layers": 11,
    }
    job.config["model"] = {"model_type": "llama", "vocab_size": 8192} | model
    line, _, _ = job.invocation("train.steps=1", "data.eval=null", layout=Layout(data=4, zero=3))
    planned = plan_json(job, "parallel.zero=3", "data.eval=null", "--ranks", "4")["peak_bytes"]
    measure = "subprocess.run(sys.argv[1:], check=True); print(resource.getrusage(-1).ru_maxrss * 1024)"
    run = job.execute(
        [sys.executable, "-c", f"import resource, subprocess, sys; {measure}", *line]
    ).succeeded()
    measured = int(run.stdout.splitlines()[-1])
    shutil.rmtree(job.folder / "run-2")
    assert planned == pytest.approx(measured, rel=0.05)
    assert measured < 0.4 * plan_json(job, "--ranks", "1")["peak_bytes"]


def test_memory_traffic_and_bubble_follow_arithmetic(job):
    """Eight of the 70B model's layers, on 4 replicas of 2 stages of 8 ranks."""
    overrides = (
        *PLAIN,
        "parallel.pipeline=2",
        "parallel.zero=1",
        "train.batch_size=32",
        "train.micro_batch_size=1",
    )
    result = plan_json(job, *overrides, "--ranks", "64", "--no-data", config=LLAMA_70B)
    width, tokens, passes = 8192, 8192, 8
    layer = width * (2 * width + 2 * 1024 + 3 * 28672)
    assert result["layers_by_chunk"] == [4, 4]
    held = (4 * layer + 128256 * width) / 8
    expected = {"weights": 2 * held, "gradients": 4 * held, "optimizer": 12 * held / 4, "reserve": 2 * GIB}
    assert {key: result["memory_bytes"][key] for key in expected} == pytest.approx(expected, rel=2e-3)

    stream = 2 * tokens * width
    all_reduces = 4 * 4 + 1  # four a layer, and the embedding's or the head's
    sent = {
        "tensor": passes * all_reduces * 2 * stream * 7 / 8,
        "data": (4 + 2) * held * 3 / 4,
        "pipeline": passes * stream,
    } | dict.fromkeys(["expert", "context", "host"], 0)
    assert result["sent_bytes"] == pytest.approx(sent, rel=5e-3)
    # The first stage runs once and then waits for the last, which has the head. Transfers add to that.
    first, last = 4 * layer, 4 * layer + 128256 * width
    idle = 1 - passes * (first + last) / 2 / (first + passes * last)
    transfers = 2 * passes * stream / 40e9 / result["estimate"]["step_s"]
    assert result["estimate"]["pipeline_bubble"] == pytest.approx(idle + transfers, abs=0.02)
    # The last stage's products, attention and links, one after another. The small kernels come on top.
    each = sent["tensor"] / passes / all_reduces
    in_node = all_reduces * (each + (each * 4e6) ** 0.5) / 350e9
    attention = 4 * 2 * tokens**2 * width / 8 * (1 / 532e12 + 2.5 / 330e12)
    one_pass = 6 * last * tokens / 8 / 760e12 + attention + in_node + 2 * stream / 40e9
    assert 1 < result["estimate"]["step_s"] / ((passes + 1) * one_pass) < 1.25


def test_the_text_labels_its_estimate(job):
    text = (
        plan(job, "device=cuda", "parallel.pipeline=2", "--ranks", "4", "--hardware", "A100")
        .succeeded()
        .stdout
    )
    for words in ("2 data x 1 tensor x 2 pipeline", "optimizer", "it fits", "no deadlock", "pipeline bubble"):
        assert words in text
    assert "An estimate, not a measurement, for a100: 248 TFLOP/s" in text


@pytest.mark.parametrize(
    ("memory", "given", "keys"),
    [
        ("30GiB", ["train.micro_batch_size=8"], ["train.micro_batch_size"]),
        ("20GiB", [], ["parallel.zero"]),
        ("9GiB", [], ["parallel.sequence", "parallel.zero"]),
    ],
)
def test_a_job_that_does_not_fit_is_told_a_change_that_does(job, memory, given, keys):
    arguments = (*PLAIN, *given, "--ranks", "64", "--no-data", "--device-memory", memory)
    run = plan(job, *arguments, config=LLAMA_70B).failed(
        "memory", "weights", "activations", f"{memory[:-3]}.00 GiB"
    )
    assert "does not fit" in run.stdout
    assert [change.split("=")[0] for change in advice(run)] == keys
    assert not plan_json(job, *arguments, config=LLAMA_70B)["fits"]
    assert plan_json(job, *arguments, *advice(run), config=LLAMA_70B)["fits"]


@pytest.mark.parametrize("auto", [[], ["--auto"]])
def test_a_job_that_no_layout_fits_is_told_so(job, auto):
    run = plan(job, *PLAIN, "--ranks", "8", "--no-data", "--device-memory", "2.5GiB", *auto, config=LLAMA_70B)
    run.failed("memory", "No layout of 8 ranks fits")


def test_the_refusal_names_other_ways_to_fit(job):
    options = ("--no-data", "--device-memory=24GiB", "data.seq_len=2048", "parallel.zero=0")
    config = ROOT / "examples/llama-8b.yaml"
    plan(job, *options, "--ranks=1", config=config).failed(
        "memory", "The smallest change that fits: parallel.offload=all"
    )
    plan(job, *options, "--ranks=1", "device=cpu", "checkpoint.every=0", config=config).failed(
        "memory", "No layout of 1 rank fits, but one of 8 does"
    )


def test_auto_finds_a_layout_that_fits_and_beats_the_obvious_ones(job):
    arguments = (*PLAIN, "train.batch_size=64", "--ranks", "32", "--no-data", "--device-memory", "40GiB")
    best = plan_json(job, *arguments, "--auto", config=LLAMA_70B)
    assert best["fits"]
    assert plan_json(job, *arguments, *best["overrides"], config=LLAMA_70B) == best
    for obvious in (
        ["parallel.zero=1"],
        ["parallel.tensor=1", "parallel.zero=3", "train.recompute=full"],
        ["parallel.pipeline=4"],
    ):
        other = plan_json(job, *arguments, *obvious, config=LLAMA_70B)
        assert other["fits"]
        assert best["estimate"]["step_s"] <= other["estimate"]["step_s"]


def test_what_auto_prints_last_can_be_trained(job):
    overrides = plan(job, "--ranks", "4", "--auto").succeeded().stdout.splitlines()[-1].split()
    job.assert_matches_pytorch(job.train(*overrides, layout=Layout(data=4)))


@pytest.mark.parametrize(
    ("arguments", "category", "words"),
    [
        (["--ranks", "6", "parallel.tensor=4"], "config", ["parallel.tensor is 4"]),
        (["--ranks", "8", "--ranks-per-node", "2", "parallel.tensor=4"], "config", ["2 ranks of a node"]),
        (["--ranks", "1", "--no-data"], "config", ["data.seq_len"]),
        (["--ranks", "1", "--device-memory", "lots"], "config", ["--device-memory is 'lots'"]),
        (["--ranks", "1", "train.stepz=1"], "config", ["train.steps"]),
        (["--ranks", "1", "data.train=absent.h5"], "data", ["absent.h5"]),
        (["--ranks", "1", "model.n_layer=6"], "data", ["transformer.h.5", "missing"]),
    ],
)
def test_plan_refuses_what_the_job_would(job, arguments, category, words):
    plan(job, *arguments).failed(category, *words)


def test_slow_routes_are_named_and_priced(job):
    def plan_8b(*overrides):
        sizes = ("model.num_hidden_layers=2", "data.seq_len=2048", "train.batch_size=1")
        return plan_json(job, *sizes, *overrides, "--ranks", "1", "--no-data", config=LLAMA_8B)

    fast = plan_8b("precision=auto")
    assert (fast["precision"], fast["slow_routes"]) == ("bf16", [])
    for override, words in (
        ("precision=fp32", "fp32 uses no tensor"),
        ("model.head_dim=126", "no multiple of 8"),
    ):
        slow = plan_8b(override)
        (route,) = slow["slow_routes"]
        assert words in route["description"]
        loss = slow["estimate"]["step_s"] - fast["estimate"]["step_s"]
        assert route["cost_s"] == pytest.approx(loss, rel=0.2)
    # Dropout leaves cuDNN for our own kernel, which is slower but still on tensor cores.
    dropped = plan_8b("model.attention_dropout=0.1")
    assert dropped["slow_routes"] == []
    assert 1 < dropped["estimate"]["step_s"] / fast["estimate"]["step_s"] < 1.1


def test_lora_takes_no_pass_of_its_own_over_the_activations(job):
    lora = ("finetune.lora.rank=16", "data.seq_len=2048", "train.batch_size=32")
    result = plan_json(job, *lora, "--ranks", "1", "--no-data", "--ops", config=LLAMA_8B)
    assert [op for op in result["ops"] if op.startswith(("add", "join_columns"))] == []
    assert 0 < result["estimate"]["adapter_s"] < 0.1 * result["estimate"]["step_s"]
    assert result["real_share"] == 1


def test_plan_reads_samples_unless_told_not_to(job):
    job.corrupt_training_sample(3)
    plan(job, "--ranks", "1").failed("data", "train.h5")
    plan(job, "--ranks", "1", "--no-data", "data.seq_len=19").succeeded()


@pytest.mark.parametrize(("example", "ranks"), [("gpt2-124m", 8), ("llama-8b", 32), ("llama-70b", 1024)])
def test_the_examples_fit(job, example, ranks):
    assert plan_json(job, "--ranks", str(ranks), "--no-data", config=ROOT / f"examples/{example}.yaml")[
        "fits"
    ]
    script = (ROOT / f"examples/{example}.sbatch").read_text()
    assert f"--nodes={ranks // 8}\n" in script


@pytest.mark.parametrize(
    ("options", "choice"),
    [
        (["--ranks=1", "--hardware=rtx4090", "data.seq_len=2048"], "parallel.offload=all"),
        (
            ["--ranks=8", "--ranks-per-node=2", "data.seq_len=32768", "model.num_hidden_layers=1"],
            "parallel.context=",
        ),
    ],
    ids=["offload", "context"],
)
def test_the_search_finds_room_for_large_models_and_long_rows(job, options, choice):
    found = plan_json(
        job, *options, "train.batch_size=1", "--no-data", "--auto", config=ROOT / "examples/llama-8b.yaml"
    )
    assert found["fits"]
    assert any(override.startswith(choice) for override in found["overrides"])


def test_a_context_group_shares_out_the_products_of_long_rows(job):
    config = ROOT / "examples/llama-8b.yaml"
    options = ["--no-data", "data.seq_len=32768", "model.num_hidden_layers=1", "train.batch_size=1"]
    one = plan_json(job, *options, "--ranks=1", config=config)["step"]["flops"]
    four = plan_json(job, *options, "--ranks=4", "parallel.context=4", config=config)["step"]["flops"]
    assert four == pytest.approx(one / 4, rel=1e-3)


def test_groups_that_run_packed_passes_together_are_verified_together(job):
    config = ROOT / "examples/qwen3-30b-a3b.yaml"
    small = [
        "model.num_hidden_layers=2",
        "data.seq_len=256",
        "train.batch_size=8",
        "train.micro_batch_size=2",
    ]
    assert plan_json(
        job, *small, "parallel={context: 2, expert: 2}", "--ranks=16", "--no-data", config=config
    )["fits"]


@needs_emulator
def test_the_micro_batch_shrinks_to_fit_and_is_kept_while_it_does(job):
    gpu = ("precision=fp32", "cuda.reserve=0", "train.steps=3", "train.batch_size=12")

    def memory_for(rows):
        arguments = (*gpu, "device=cuda", f"train.micro_batch_size={rows}", "--ranks", "1")
        return {"LOCKSTEP_EMULATED_MEMORY": str(plan_json(job, *arguments)["peak_bytes"])}

    run = job.train(*gpu, emulated=True, env=memory_for(4))
    assert "as 3 x 4 on a rank" in run.stdout
    assert_same_bits(run, job.train(*gpu, "train.micro_batch_size=4", emulated=True))
    again = {"emulated": True, "output": run.output.name}
    assert "as 3 x 4 on a rank" in job.train(*gpu, "train.steps=4", **again).stdout
    assert "as 6 x 2 on a rank" in job.train(*gpu, "train.steps=5", **again, env=memory_for(2)).stdout


@needs_emulator
def test_a_job_that_does_not_fit_stops_before_it_allocates(job):
    layout, gpu = Layout(data=2, micro_batch=1), ("precision=fp32", "cuda.reserve=1MiB", "train.steps=2")
    needed = plan_json(job, *gpu, *layout.overrides, "device=cuda", "--ranks", "2")["peak_bytes"]
    options = {"layout": layout, "emulated": True, "env": {"LOCKSTEP_EMULATED_MEMORY": str(needed - 1)}}
    run = job.attempt(*gpu, **options).failed(
        "memory", f"({needed} bytes)", f"({needed - 1} bytes)", "gradients"
    )
    assert advice(run) == ["parallel.zero=1"]
    job.train(*gpu, *advice(run), **options)


GPT2_124M = ROOT / "examples/gpt2-124m.yaml"


@pytest.mark.parametrize(
    "arguments",
    [
        "model.n_layer=2 model.vocab_size=250000 model.n_head=3 data.seq_len=128"
        " parallel.zero=0 --ranks 2 --device-memory 4.5GiB",
        "train.batch_size=100000 train.micro_batch_size=64 --ranks 1 --device-memory 5GiB",
    ],
    ids=["zero 1 needs less than zero 3", "one sample a pass would be too many passes"],
)
def test_advice_is_found_where_the_most_frugal_layout_is_not_the_obvious_one(job, arguments):
    arguments = (*arguments.split(), "--no-data")
    change = advice(plan(job, *arguments, config=GPT2_124M).failed("memory"))
    assert len(change) == 1
    assert plan_json(job, *arguments, *change, config=GPT2_124M)["fits"]


def test_advice_fits_to_the_byte_on_every_rank(job):
    layout = "device=cpu model.n_layer=4 parallel.tensor=2 parallel.pipeline=2"
    layout += " train.micro_batch_size=1 --ranks 8 --no-data"
    peak = plan_json(job, *layout.split(), "parallel.zero=1", config=GPT2_124M)["peak_bytes"]
    arguments = (*layout.split(), "parallel.zero=0", "--device-memory", f"{peak - 1}B")
    change = advice(plan(job, *arguments, config=GPT2_124M).failed("memory"))
    assert plan_json(job, *arguments, *change, config=GPT2_124M)["fits"]


@measures_memory
def test_a_cpu_job_that_lacks_only_its_snapshot_is_told_so(job):
    arguments = ("device=cpu", "train.micro_batch_size=1", "--ranks", "1", "--no-data")
    peak = plan_json(job, *arguments, "checkpoint.every=0", config=GPT2_124M)["peak_bytes"]
    for memory, is_told in ((peak, True), (peak - 1, False)):
        run = plan(job, *arguments, "checkpoint.every=5", "--device-memory", f"{memory}B", config=GPT2_124M)
        assert ("checkpoint.every=0" in run.failed("memory").stderr) == is_told


def test_long_evaluation_samples_get_smaller_passes(experiment):
    job = experiment("llama")
    job.write_samples(np.zeros((2, 2049), np.uint8), file="eval.h5")
    job.invocation()
    assert plan_json(job, "device=cuda", "train.batch_size=800", "--ranks", "1")["micro_batch_size"] == 800


def test_the_price_of_bitwise_is_against_the_same_layout_without_it(job):
    layout = ("train.micro_batch_size=1", "parallel.zero=1", "--ranks=2")
    without = plan_json(job, *layout)["estimate"]
    bitwise = plan_json(job, "train.bitwise=true", *layout)["estimate"]
    assert "step_s_without_bitwise" not in without
    assert bitwise["step_s_without_bitwise"] == without["step_s"] != bitwise["step_s"]
    price = 100 * (bitwise["step_s"] / without["step_s"] - 1)
    assert f"train.bitwise costs {price:+.1f}%" in plan(job, "train.bitwise=true", *layout).stdout


def test_a_bitwise_search_keeps_the_micro_batch_and_shares_no_experts(job):
    job.config["model"] = {"model_type": "mixtral", "num_hidden_layers": 1, "num_local_experts": 4}
    job.config["data"] = {"train": "absent.h5", "seq_len": 32}
    job.invocation()
    search = ("device=cuda", "train.micro_batch_size=1", "--no-data", "--auto")
    search += ("--ranks=2", "--ranks-per-node=1")
    free = plan_json(job, *search)["overrides"]
    assert "train.micro_batch_size=1" not in free
    assert "parallel.expert=2" in free
    bitwise = plan_json(job, "train.bitwise=true", *search)
    assert bitwise["fits"]
    assert "train.micro_batch_size=1" in bitwise["overrides"]
    assert not any("expert" in override for override in bitwise["overrides"])
