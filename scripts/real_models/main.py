"""Runs, fine-tunes and exports published models on the CPU, against transformers.

It needs torch, transformers, jinja2, h5py, Pillow, peft and sentence-transformers in $LOCKSTEP_PYTHON,
or else python3, and 5 GB in $TMPDIR.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from program import Failure, Lockstep

ROOT = Path(__file__).resolve().parents[2]
MODEL_FILES = ["config.json", "generation_config.json", "model.safetensors"]
TOKENIZER_FILES = [
    "tokenizer*.json",
    "special_tokens_map.json",
    "vocab.json",
    "merges.txt",
    "*.jinja",
    "vocab.txt",
]
SIDE_FILES = ["modules.json", "1_Pooling/config.json", "*sentence*.json", "preprocessor_config.json"]
MODELS = {
    "gpt2": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "resnet": "microsoft/resnet-50",
    "vit": "google/vit-base-patch16-224",
    "reranker": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "bert": "google-bert/bert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "xlmr": "FacebookAI/xlm-roberta-base",
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/real-models", description=__doc__)
    built = ROOT / "build/bin/lockstep"
    parser.add_argument("--program", type=Path, default=built, help="default: build/bin/lockstep")
    source = "a folder, or a name on the Hub (default: %(default)s)"
    for name, default in MODELS.items():
        parser.add_argument(f"--{name}", default=default, help=source)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS), help="default: all")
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
    return Path(snapshot_download(model, allow_patterns=MODEL_FILES + TOKENIZER_FILES + SIDE_FILES))


def main() -> None:
    options = parse_options()
    # Only now, so that --help needs no PyTorch.
    import encoders
    import serving
    from checks import Checks

    files = [options.text] if options.text else sorted(ROOT.glob("docs/**/*.md"))
    text = "\n".join(file.read_text(encoding="utf-8") for file in files)
    folders = {name: folder_of(getattr(options, name)) for name in options.only}
    with tempfile.TemporaryDirectory(prefix="lockstep-real-models-") as scratch:
        checks = Checks(Lockstep(options.program, Path(scratch)))
        try:
            for name, model in folders.items():
                print(getattr(options, name), flush=True)
                match name:
                    case "gpt2":
                        checks.pretrained(model, text, options.tokens, "The history of the printing press")
                        checks.lora(model, {"train": "text.h5", "seq_len": 64}, tensor=2)
                    case "smollm2":
                        checks.pretrained(
                            model, text, options.tokens, "Explain how a rainbow forms.", "--chat"
                        )
                        checks.chat_finetune(model)
                        checks.preferences(model)
                        checks.lora(model, {"train": "chats.h5"}, tensor=1)
                    case "minilm":
                        serving.check_embedder(checks, model, text)
                    case "resnet" | "vit":
                        serving.check_image_classifier(checks, model)
                    case "reranker":
                        serving.check_reranker(checks, model, text)
                    case "bert" | "roberta" | "xlmr":
                        encoders.check_bert(checks, model, text)
        except Failure as failure:
            sys.exit(f"FAILED: {failure}")
    if checks.failures:
        sys.exit(f"FAILED: {checks.failures} of the checks")
    print("All checks passed.")


if __name__ == "__main__":
    main()
