"""Evaluates, samples, quantizes, fine-tunes and exports GPT-2 and SmolLM2 on the CPU, against transformers.

It needs torch, transformers, jinja2 and peft in $LOCKSTEP_PYTHON, or else python3, and 5 GB in $TMPDIR.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from program import Failure, Lockstep

ROOT = Path(__file__).resolve().parents[2]
MODEL_FILES = ["config.json", "generation_config.json", "model.safetensors"]
TOKENIZER_FILES = ["tokenizer*.json", "special_tokens_map.json", "vocab.json", "merges.txt", "*.jinja"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/real-models", description=__doc__)
    built = ROOT / "build/bin/lockstep"
    parser.add_argument("--program", type=Path, default=built, help="default: build/bin/lockstep")
    source = "a folder, or a name on the Hub (default: %(default)s)"
    parser.add_argument("--gpt2", default="openai-community/gpt2", help=source)
    parser.add_argument("--smollm2", default="HuggingFaceTB/SmolLM2-135M-Instruct", help=source)
    parser.add_argument("--text", type=Path, help="the file to evaluate on (default: the pages in docs/)")
    parser.add_argument("--tokens", type=int, default=2048, help="how many of its first (default: 2048)")
    options = parser.parse_args()
    options.program = options.program.resolve()
    if not options.program.is_file():
        parser.error(f"{options.program} is missing: run scripts/build")
    if options.text and not options.text.is_file():
        parser.error(f"{options.text} is not a file")
    return options


def folder_of(model: str) -> Path:
    from huggingface_hub import snapshot_download

    if Path(model).is_dir():
        return Path(model).resolve()
    return Path(snapshot_download(model, allow_patterns=MODEL_FILES + TOKENIZER_FILES))


def main() -> None:
    options = parse_options()
    from checks import Checks  # Only now, so that --help needs no PyTorch.

    files = [options.text] if options.text else sorted(ROOT.glob("docs/*.md"))
    text = "\n".join(file.read_text(encoding="utf-8") for file in files)
    gpt2, smollm2 = folder_of(options.gpt2), folder_of(options.smollm2)
    with tempfile.TemporaryDirectory(prefix="lockstep-real-models-") as scratch:
        checks = Checks(Lockstep(options.program, Path(scratch)))
        try:
            print(options.gpt2, flush=True)
            checks.pretrained(gpt2, text, options.tokens, "The history of the printing press")
            checks.lora(gpt2, {"train": "text.h5", "seq_len": 64}, tensor=2)
            print(options.smollm2, flush=True)
            checks.pretrained(smollm2, text, options.tokens, "Explain how a rainbow forms.", "--chat")
            checks.chat_finetune(smollm2)
            checks.lora(smollm2, {"train": "chats.h5"}, tensor=1)
        except Failure as failure:
            sys.exit(f"FAILED: {failure}")
    if checks.failures:
        sys.exit(f"FAILED: {checks.failures} of the checks")
    print("All checks passed.")


if __name__ == "__main__":
    main()
