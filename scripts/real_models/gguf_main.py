"""Exports a tuned SmolLM2, and a tiny model of each family, to GGUF, and checks what llama.cpp makes of them.

It needs torch, transformers, jinja2, h5py and peft in $LOCKSTEP_PYTHON, or else python3, and llama-server:
micromamba create -p FOLDER -c conda-forge 'llama.cpp=*=cpu*'
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from main import MODELS, ROOT, folder_of
from program import Failure, Lockstep


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/llama-cpp", description=__doc__)
    built = ROOT / "build/bin/lockstep"
    parser.add_argument("--program", type=Path, default=built, help="default: build/bin/lockstep")
    parser.add_argument("--server", default="llama-server", help="default: llama-server, on the PATH")
    parser.add_argument("--smollm2", default=MODELS["smollm2"], help="a folder, or a name on the Hub")
    parser.add_argument("--only", nargs="+", metavar="CASE", help="smollm2, or tiny ones (default: all)")
    options = parser.parse_args()
    options.program = options.program.resolve()
    if not options.program.is_file():
        parser.error(f"{options.program} is missing: run scripts/build")
    if not shutil.which(options.server):
        parser.error(f"{options.server} is missing: see --help")
    return options


def main() -> None:
    options = parse_options()
    # Only now, so that --help needs no PyTorch.
    from gguf_cases import CASES
    from gguf_checks import GgufChecks

    known = [*CASES, "smollm2"]
    if unknown := set(options.only or ()) - set(known):
        sys.exit(f"--only takes {', '.join(known)}, and not {', '.join(unknown)}")
    text = "\n".join(file.read_text(encoding="utf-8") for file in sorted(ROOT.glob("docs/guides/*.md")))
    failures = 0
    for name in options.only or known:
        print(name, flush=True)
        with tempfile.TemporaryDirectory(prefix="lockstep-llama-cpp-") as scratch:
            checks = GgufChecks(Lockstep(options.program, Path(scratch)), server=options.server, text=text)
            try:
                if name in CASES:
                    checks.tiny(CASES[name])
                else:
                    checks.tuned_chat(folder_of(options.smollm2))
            except Failure as failure:
                checks.report(False, str(failure))
            failures += checks.failures
    if failures:
        sys.exit(f"FAILED: {failures} of the checks")
    print("All checks passed.")


if __name__ == "__main__":
    main()
