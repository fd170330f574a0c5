"""A short, seeded run of scripts/chaos."""

import subprocess

from harness import BIN, ROOT


def test_random_kills_change_no_bit():
    command = [ROOT / "scripts/chaos", "--program", BIN / "lockstep", "--kills", "8", "--seed", "1"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "8 kills" in done.stdout
