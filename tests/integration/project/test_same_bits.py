"""scripts/same-bits, with stand-ins for a build that has changed."""

import os
import shlex
import subprocess
import sys

from harness import BIN, ROOT, TIME_LIMIT_S


def compare_with(folder, script):
    """The new program is a shell script, in which $real is the old one."""
    program = folder / "lockstep"
    program.write_text(f"#!/bin/sh\nreal={shlex.quote(str(BIN / 'lockstep'))}\n{script}\n")
    program.chmod(0o755)
    line = [ROOT / "scripts/same-bits", BIN, folder, "-k", "mlp", "--work", folder / "work"]
    env = os.environ | {"LOCKSTEP_PYTHON": sys.executable}
    done = subprocess.run(line, env=env, capture_output=True, text=True, timeout=TIME_LIMIT_S, check=False)
    return done.returncode, done.stdout


def test_a_change_in_the_last_bits_is_found_and_the_old_results_are_kept(tmp_path):
    code, report = compare_with(tmp_path, 'exec "$real" "$@"')
    assert (code, report) == (0, "mlp-autoencoder: same\n1 passed, 0 failed, 0 skipped\n")
    (metrics,) = tmp_path.glob("work/old-*/*/run/metrics.jsonl")
    with_timings = metrics.read_text()

    # Other micro-batches change only the order of additions.
    code, report = compare_with(tmp_path, 'exec "$real" "$@" train.micro_batch_size=2')
    assert code == 1
    assert "mlp-autoencoder: DIFFERENT\n  run/metrics.jsonl:" in report
    assert "\n  on resuming, run/metrics.jsonl:" in report
    assert metrics.read_text() == with_timings


def test_a_program_that_starts_again_instead_of_resuming_is_found(tmp_path):
    code, report = compare_with(tmp_path, '[ "$1" != train ] || rm -rf run\nexec "$real" "$@"')
    assert code == 1
    assert "it did not carry the run on" in report
