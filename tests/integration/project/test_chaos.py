"""Short, seeded runs of scripts/chaos."""

import re
import subprocess

from harness import BIN, ROOT


def chaos(*options):
    command = [ROOT / "scripts/chaos", "--program", BIN / "lockstep", "--seed", "1", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_random_kills_change_no_bit():
    assert "4 kills" in chaos("--kills=4", "--tensor=2", "--same-layout")


def test_nor_do_they_if_each_start_has_other_ranks():
    report = chaos("--kills=8")
    assert "8 kills" in report
    assert len(set(re.findall(r"rank \d of (\d)", report))) >= 3
