"""The stages that measure. Each adds its tables to timings.md, and returns a line for the summary."""

import json
import re
import shlex
import sys
from collections import defaultdict
from pathlib import Path

from host import ROOT, Shell, StageFailed, StageSkipped, libraries_of
from training import launch

REHEARSED = "it runs; emulation says nothing of speed"
PROFILED = ("precision=bf16", "train.steps=4", "profile.after=2", "profile.steps=2")

# A row of bytes has no token 0, and so is one document. cuDNN takes no documents, and no FP32.
ATTENTION_ROUTES = {
    "cuDNN, deterministic": [],
    "Ours, on tensor cores": ["data.isolate_documents=true", "data.document_end=0"],
    "Ours, with dropout": ["model.attention_dropout=0.1"],
    "Ours, in FP32": ["precision=fp32"],
}
ATTENTION_TOKENS = 16384

# One block of each, with the samples of a pass and their length.
REAL_SHAPES = {
    "GPT-2 124M": ("gpt2", "n_embd=768 n_layer=1 n_head=12 n_positions=1024 vocab_size=50257", 64, 1024),
    "Qwen2.5 1.5B": (
        "llama",
        "hidden_size=1536 intermediate_size=8960 num_hidden_layers=1 num_attention_heads=12"
        " vocab_size=151936 tie_word_embeddings=true",
        8,
        1024,
    ),
    "Llama 8B, without its vocabulary": (
        "llama",
        "hidden_size=4096 intermediate_size=14336 num_hidden_layers=1 num_attention_heads=32"
        " num_key_value_heads=8 max_position_embeddings=8192",
        1,
        8192,
    ),
}


def sized(shell: Shell, model: str, samples: int, length: int) -> list[str]:
    """The overrides for one pass of that size. A rehearsal stays tiny."""
    if shell.host.emulated:
        return []
    batch = [f"train.batch_size={samples}", f"train.micro_batch_size={samples}", f"data.seq_len={length}"]
    return [*(f"model.{key}" for key in model.split()), *batch]


def from_line(start: str, printed: str) -> str:
    """What was printed from the first line that holds `start`."""
    return printed[printed.rfind("\n", 0, printed.index(start)) + 1 :]


def device(shell: Shell) -> str:
    libraries = libraries_of(shell.host.lockstep)
    files = "\n".join(str(Path(path).resolve()) for path in libraries.values() if path)
    shell.report("Libraries", files, verbatim=True)
    if shell.host.emulated:
        raise StageSkipped("needs a real GPU")
    shell.report("The GPUs", shell.run(["nvidia-smi", "--query"]), verbatim=True)
    cudnn = next((path for name, path in libraries.items() if name.startswith("libcudnn.")), None)
    if not cudnn:
        raise StageFailed("cuDNN was not found")
    saved = shell.host.results / "cudnn-device.json"
    shell.run([sys.executable, str(Path(__file__).with_name("cudnn_device.py")), cudnn, str(saved)])
    return f"cuDNN's properties of the GPU are in {saved.name}"


def attention_rates(run: Path) -> list[str]:
    """The TFLOP/s forward and backward."""
    flops: dict[str, float] = defaultdict(float)
    microseconds: dict[str, float] = defaultdict(float)
    for event in json.loads((run / "profile.json").read_text())["traceEvents"]:
        if event.get("cat") == "kernel" and "attention" in event["args"]["op"]:
            flops[event["args"]["phase"]] += event["args"]["flops"]
            microseconds[event["args"]["phase"]] += event["dur"]
    if not flops["forward"] or not flops["backward"]:
        raise StageFailed("the profile has no attention")
    return [
        f"{flops[phase] / microseconds[phase] / 1e6:,.0f}" if microseconds[phase] else "no time"
        for phase in ("forward", "backward")
    ]


def attention(shell: Shell) -> str:
    model = "hidden_size=2048 num_hidden_layers=1 num_attention_heads=16 num_key_value_heads=4"
    model += " max_position_embeddings=8192"
    rows = ["Route | Length | Forward TFLOP/s | Backward TFLOP/s | Notices", "--- | --- | --- | --- | ---"]
    for length in (8,) if shell.host.emulated else (1024, 8192):
        size = sized(shell, model, ATTENTION_TOKENS // length, length)
        for route, settings in ATTENTION_ROUTES.items():
            job = launch(shell, "llama", *PROFILED, *size, *settings)
            # One may say that another route was taken after all.
            notices = " ".join(re.findall(r"^(?:note|warning): (.*)", job.printed, re.MULTILINE))
            rows.append(" | ".join([route, f"{length:,}", *attention_rates(job.output), notices]))
    shell.report("Causal attention, 16 heads of 128", "\n".join(f"| {row} |" for row in rows))
    return REHEARSED if shell.host.emulated else f"{len(ATTENTION_ROUTES)} routes are timed"


def products(shell: Shell) -> str:
    for name, (family, model, samples, length) in REAL_SHAPES.items():
        printed = launch(shell, family, *PROFILED, *sized(shell, model, samples, length)).printed
        shell.report(f"One block of {name}", from_line("ms a step", printed), verbatim=True)
    return REHEARSED if shell.host.emulated else f"{len(REAL_SHAPES)} models are profiled, by op and by shape"


def reserve(shell: Shell) -> str:
    """What a GPU holds beyond the plan: its context, the libraries, the graphs and NCCL."""
    family, model, samples, length = REAL_SHAPES["GPT-2 124M"]
    settings = ["precision=bf16", *sized(shell, model, samples, length)]
    found = []
    for ranks in range(1, min(shell.host.gpus, 2) + 1):
        job = launch(shell, family, *settings, ranks=ranks)
        plan = [shell.host.lockstep, "plan", str(job.config), f"output={job.output}", "device=cuda"]
        plan += [*settings, "cuda.reserve=0", f"--ranks={ranks}"]
        planned, _ = json.JSONDecoder().raw_decode(from_line("{", shell.run([*plan, "--json"])))
        beyond = max(step["memory_bytes"] for step in job.steps) - planned["peak_bytes"]
        found.append(f"{beyond / 2**20:,.0f} MiB beyond the plan on {ranks} GPU(s)")
    shell.report("The reserve", "; ".join(found))
    return REHEARSED if shell.host.emulated else "; ".join(found)


def torch_kernels(shell: Shell) -> str:
    command = [*shell.python_with("torch"), str(ROOT / "bench/pytorch_kernels.py")]
    printed = shell.run([*command, *(["--rehearse"] if shell.host.emulated else [])])
    shell.report("NVIDIA's kernels, through PyTorch", from_line("| Kernel |", printed))
    return REHEARSED if shell.host.emulated else "attention, and products in BF16, in FP8 and sustained"


def speed(workload: str, steps: int, shell: Shell) -> str:
    python = shell.python_with("torch")
    name, mode = ("smoke", "eager") if shell.host.emulated else (workload, "compile")
    saved = shell.host.scratch / f"{workload}.json"
    command = [sys.executable, str(ROOT / "bench/compare.py"), name, f"--only=lockstep,{mode}", "--rounds=1"]
    command += [f"--program={shell.host.lockstep}", f"--torch-python={shlex.join(python)}"]
    shell.report(
        workload, from_line("tokens a step", shell.run([*command, f"--steps={steps}", f"--json={saved}"]))
    )
    ours, theirs = (one["tokens_per_s"] for one in json.loads(saved.read_text())[name]["contenders"].values())
    if shell.host.emulated:
        return REHEARSED
    return (
        f"{workload} in BF16: {ours:,.0f} tokens/s, {ours / theirs:.2f} times torch.compile's {theirs:,.0f}"
    )


def chat_lora(shell: Shell) -> str:
    python = shell.python_with("torch", "transformers", "peft", "jinja2", "h5py")
    kept = shell.host.scratch / "chats"
    command = [*python, str(ROOT / "bench/chats.py"), "lora-bf16", f"--program={shell.host.lockstep}"]
    command += [f"--keep={kept}", f"--json={kept / 'report.json'}"]
    # The profile is taken during the warm-up.
    command += ["--warmup-steps=4", "--set=profile.after=1", "--set=profile.steps=1"]
    if shell.host.emulated:
        command += ["--model=tiny", "--set=device=cuda", "--only=lockstep,padded", "--steps=1"]
        command += ["--chats=20", "--median=12", "--longest=30", "--batch-size=2"]
    else:
        command += [f"--model={shell.host.chat_model}", "--device=cuda", "--steps=20", "--time-limit=60"]
        command += ["--only=lockstep,single,padded,compiled"]
    shell.report("LoRA on chats", from_line("in batches of", shell.run(command)))
    profile = from_line("ms a step", (kept / "lora-bf16-lockstep.txt").read_text())
    shell.report("A step of LoRA on chats", profile, verbatim=True)
    result = json.loads((kept / "report.json").read_text())["lora-bf16"]
    if result["ratio"] is None:
        raise StageFailed("one side finished no step in time")
    if shell.host.emulated:
        return REHEARSED
    ours = result["contenders"]["lockstep"]["tokens_per_s"]
    return f"{ours:,.0f} real tokens/s, {result['ratio']:.2f} times the best of transformers and PEFT"
