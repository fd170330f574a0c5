"""The options that compare.py, chats.py, features.py and scaling.py share."""

import argparse
from pathlib import Path


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected 1 or more, not {text}")
    return int(text)


def program(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text).resolve()


def common_parser(description: str | None, rounds: int = 2) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    built = Path(__file__).resolve().parents[1] / "build/bin/lockstep"
    parser.add_argument("--program", type=program, default=str(built), help="default: build/bin/lockstep")
    parser.add_argument("--rounds", type=positive, default=rounds, help=f"default: {rounds}")
    parser.add_argument("--steps", type=positive, help="timed steps in a round (default: the workload's)")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="overrides Lockstep's config"
    )
    return parser
