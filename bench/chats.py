#!/usr/bin/env python3
"""Fine-tunes on chats of uneven length, with Lockstep and with transformers and PEFT, and compares them.

Lockstep runs as users run it, with no tuning keys. Both sides take the same batches with the same loss mask.
It needs a Python with transformers, jinja2 and h5py, and for the other side torch and peft.

  bench/chats.py                 every case, which takes many minutes on a CPU
  bench/chats.py lora-fp32 --steps 1 --only lockstep,single --model generated --layers 4       a quick one
  bench/chats.py --survey        only Lockstep, with a tiny model, over all the chats
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
from transformers import AutoTokenizer

from chat_file import chat_lengths, write_chats
from chat_models import GENERATED, PUBLISHED, model_folder
from chat_results import NAMES, Case, Step, comparison, survey
from options import common_parser, positive
from watching import LONGEST_POLL_S, running

CASES = ["full-fp32", "lora-fp32", "full-bf16", "lora-bf16"]
LORA_RANK = 16
TIMED_STEPS = {"cpu": 3, "cuda": 60}
# What the published model has room for in 24 GiB of memory, and on a GPU of 80 GB.
PASS_TOKENS = {"cpu": 4096, "cuda": 24576}

METHOD = """\
Speed is the real tokens of the timed steps over their time. Ratios are on the steps that both sides finished.
transformers has SDPA, fused AdamW, its data in memory, and in BF16 autocast and frozen weights of that type.
LoRA has rank {rank} on every linear layer of the blocks. A padded pass holds up to {pass_tokens:,} tokens."""


def parse_options() -> argparse.Namespace:
    parser = common_parser(__doc__, rounds=1)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)} (default: all)")
    add("--survey", action="store_true", help="shows the share of real tokens, and step time against tokens")
    add(
        "--only",
        type=lambda text: text.split(","),
        default=["lockstep", "single", "padded"],
        metavar="NAME,...",
        help=f"the contenders, of {', '.join(NAMES)} (default: all but the last)",
    )
    add(
        "--model",
        help=f"a name on the Hugging Face hub (default: {PUBLISHED}), a folder, `generated` for that one's"
        " shape with random weights, or `tiny`",
    )
    add("--layers", type=positive, help="of a generated or tiny model")
    add("--device", choices=TIMED_STEPS, default="cpu", help="default: cpu")
    add("--ranks", type=positive, default=1, help="Lockstep's (default: 1)")
    add("--batch-size", type=positive, default=16, help="default: 16")
    add("--warmup-steps", type=positive, default=1, help="the first has the shortest chats (default: 1)")
    add("--time-limit", type=float, default=1500, metavar="S", help="of each contender (default: 1500)")
    add("--pass-tokens", type=positive, help=f"the most in a padded pass (default: {PASS_TOKENS})")
    add("--chats", type=positive, default=2000, help="default: 2000")
    add("--median", type=positive, default=200, help="tokens in a chat (default: 200)")
    add("--longest", type=positive, default=6000, help="default: 6000")
    add("--seed", type=int, default=0, help="of the chats' order and words (default: 0)")
    add("--json", type=Path, metavar="FILE", help="also gets every step")
    add("--keep", type=Path, metavar="FOLDER", help="is made, and gets the chats and what each job printed")
    options = parser.parse_args()

    options.model = options.model or ("tiny" if options.survey else PUBLISHED)
    options.steps = options.steps or TIMED_STEPS[options.device]
    options.pass_tokens = options.pass_tokens or PASS_TOKENS[options.device]
    for chosen, known in ((options.cases, CASES), (options.only, list(NAMES))):
        if unknown := [name for name in chosen if name not in known]:
            parser.error(f"{unknown[0]} is not one of {', '.join(known)}")
    if options.layers and options.model not in GENERATED:
        parser.error("--layers needs --model generated or --model tiny")
    if options.longest < options.median:
        parser.error("--longest is below --median")
    if options.chats < (needed := (options.warmup_steps + options.steps) * options.batch_size):
        parser.error(f"these steps take {needed} chats, and --chats is {options.chats}")
    return options


class Bench:
    """The model and the prepared chats, in a scratch folder."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.model = model_folder(options.model, options.layers, scratch)
        self.data = scratch / "train.h5"
        chats = (options.keep or scratch) / "chats.jsonl"
        lengths = chat_lengths(options.chats, options.median, options.longest)
        write_chats(
            chats, AutoTokenizer.from_pretrained(self.model), lengths, options.seed, options.batch_size
        )
        prepare = [options.program, "prepare", "chat", chats, "-o", self.data, "--tokenizer", self.model]
        if subprocess.call(prepare, env={"LOCKSTEP_PYTHON": sys.executable} | os.environ, stdout=sys.stderr):
            raise SystemExit("the chats could not be prepared")
        with h5py.File(self.data) as file:
            self.lengths = [len(row) for row in file["tokens"][:]]

    def title(self) -> str:
        options = self.options
        model = f"`{options.model}`" + (f" with {options.layers} layers" if options.layers else "")
        median, longest = statistics.median(self.lengths), max(self.lengths)
        return (
            f"{model} on {options.device}, in batches of {options.batch_size} from {len(self.lengths):,}"
            f" chats of median {median:,.0f} and at most {longest:,} tokens."
        )

    def command(self, key: str, config: Path) -> list[str]:
        options = self.options
        if key == "lockstep":
            mpirun = ["mpirun", "--oversubscribe", "-n", str(options.ranks)] if options.ranks > 1 else []
            return [*mpirun, str(options.program), "train", str(config), *options.set]
        line = [sys.executable, str(Path(__file__).with_name("pytorch_chats.py")), str(config)]
        line += [] if key == "single" else [f"--pass-tokens={options.pass_tokens}"]
        return line + (["--compile"] if key == "compiled" else [])

    def train(self, key: str, label: str, settings: dict[str, object]) -> list[Step]:
        """Returns the steps that ended within the time limit."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as name:
            folder = Path(name)
            config = {
                "output": str(folder / "run"),
                "device": self.options.device,
                "model": {"from": str(self.model)},
                "data": {"train": str(self.data)},
                "optimizer": {"lr": 2e-5},
            }
            (file := folder / "experiment.yaml").write_text(json.dumps(config | settings))
            with running([self.command(key, file)], None, folder) as job:
                while job.is_running() and time.monotonic() < job.launched + self.options.time_limit:
                    time.sleep(LONGEST_POLL_S)
                steps = job.metrics()
            if self.options.keep:
                (self.options.keep / f"{label}-{key}.txt").write_text(job.read("printed"))
        if any(step.get("skipped") for step in steps):
            raise SystemExit(f"{label}: {key} skipped steps, so its speed means nothing")
        return steps

    def compare(self, name: str) -> Case:
        options, size = self.options, self.options.batch_size
        count = options.warmup_steps + options.steps
        # A model reads all of a row's tokens but the last.
        tokens = [sum(self.lengths[step * size : (step + 1) * size]) - size for step in range(count)]
        case = Case(name, tokens, options.warmup_steps)
        settings: dict[str, object] = {
            "precision": case.precision,
            "data": {"train": str(self.data), "shuffle": False},  # the file is in random order
            "train": {"steps": count, "batch_size": size},
        }
        if name.startswith("lora"):
            settings["finetune"] = {"lora": {"rank": LORA_RANK}}
        for key in options.only * options.rounds:
            case.steps.setdefault(key, []).extend(self.train(key, name, settings))
            print(" | ".join(case.row(key)), file=sys.stderr)
        case.check_first_losses()
        return case


def run(bench: Bench, options: argparse.Namespace) -> None:
    def save(report: object) -> None:
        if options.json:
            options.json.write_text(json.dumps(report, indent=2) + "\n")

    if options.survey:
        steps = bench.train("lockstep", "survey", {"train": {"epochs": 1, "batch_size": options.batch_size}})
        if not steps:
            raise SystemExit("no step ended within the time limit")
        print(bench.title(), survey(steps), sep="\n\n")
        save(steps)
        return
    cases = []
    try:
        for name in options.cases or CASES:
            cases.append(bench.compare(name))
    finally:
        # A failure does not lose the cases before it.
        if cases:
            method = METHOD.format(rank=LORA_RANK, pass_tokens=options.pass_tokens)
            print(bench.title(), comparison(cases), method, sep="\n\n")
            save({case.name: case.as_json() for case in cases})


def main() -> None:
    # Being terminated then ends the job and removes its files, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    options = parse_options()
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        run(Bench(options, Path(scratch)), options)


if __name__ == "__main__":
    main()
