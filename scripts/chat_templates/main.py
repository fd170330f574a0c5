"""Puts chats of several kinds through every chat template that trl ships, as `lockstep prepare chat` does.

Each answer must carry loss in full, right after transformers' generation prompt, or the chat must be refused.
It needs `pip install transformers jinja2` and `pip install --no-deps trl`.
"""

import argparse
import importlib
import importlib.metadata
import importlib.util
import re
import sys
from collections import Counter
from pathlib import Path

from reference import fault_in, runs_of, tokenizer_for
from samples import SAMPLES

OUTCOMES = ("one row", "several rows", "refused", "wrong")


def trl_templates() -> Path:
    package = importlib.util.find_spec("trl")
    if package is None or package.origin is None:
        sys.exit("Run `pip install --no-deps trl`, or name a folder of templates.")
    print(f"trl {importlib.metadata.version('trl')}")
    return Path(package.origin).parent / "chat_templates"


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/chat-templates", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="other .jinja files to try in place of trl's")
    parser.add_argument("--verbose", action="store_true", help="print each refusal, and what carries loss")
    arguments = parser.parse_args()
    files = sorted((arguments.folder or trl_templates()).glob("*.jinja"))
    if not files:
        sys.exit("There is no .jinja file.")
    sys.modules["torch"] = None  # type: ignore[assignment]  # where it is installed, it adds many seconds
    ours = importlib.import_module("chat_rows")  # the code that the program embeds, from data/tokenizer/

    counts: Counter[tuple[str, str]] = Counter()
    causes: Counter[str] = Counter()
    for file in files:
        tokenizer = tokenizer_for(file.read_text())
        encoder = ours.ChatEncoder(tokenizer)
        for kind, sample in SAMPLES.items():
            try:
                rows = encoder.chat(sample.messages, list(sample.answers), sample.options)["rows"]
            except ours.Refusal as refusal:
                outcome, detail = "refused", str(refusal).splitlines()[0]
                causes[re.sub(r" of message \d+|: .*", "", detail)] += 1
            else:
                fault = fault_in(rows, sample, tokenizer)
                outcome = "wrong" if fault else "one row" if len(rows) == 1 else "several rows"
                detail = fault or repr(tokenizer.decode(runs_of(rows[0])[0]))
            counts[kind, outcome] += 1
            if arguments.verbose or outcome == "wrong":
                print(f"{file.stem}, {kind}: {outcome}: {detail}")

    print(f"{len(files)} templates, transformers {importlib.metadata.version('transformers')}")
    print(f"{'':20}" + "".join(f"{outcome:>14}" for outcome in OUTCOMES))
    for kind in SAMPLES:
        print(f"{kind:20}" + "".join(f"{counts[kind, outcome]:14}" for outcome in OUTCOMES))
    for cause, count in causes.most_common():
        print(f"{count:5} refused because {cause}")
    return int(any(outcome == "wrong" for _, outcome in counts))


if __name__ == "__main__":
    sys.exit(main())
