"""What reaches a terminal is shown, and never obeyed."""

import os
import pty
import subprocess

from harness import ONE_HOST, TIME_LIMIT_S, command_line

CLEAR = "\x1b[2J"
FILL = "\x1b#8"  # its bytes are within the small vocabulary


def test_control_characters_in_a_config_are_shown_as_text(experiment):
    job = experiment("gpt2")
    run = job.train("train.steps=1", output=f"run{CLEAR}")
    assert "run\\u001b[2J/model" in run.stdout
    assert (job.folder / f"run{CLEAR}/model").is_dir()
    refused = job.attempt(f"train.a{CLEAR}\x9b\r=1").failed("config", "a\\u001b[2J\\u009b\\r")
    assert "\x1b" not in run.stdout + run.stderr + refused.stderr


def test_generated_text_is_escaped_on_a_terminal_only(experiment):
    job = experiment("gpt2")
    arguments = ("generate", "model", "--tokenizer", "bytes", "--prompt", f"1\t{FILL}", "--max-tokens", "1")
    assert job.command(*arguments).succeeded().stdout.startswith(f"1\t{FILL}")
    reader, terminal = pty.openpty()
    with open(reader, "rb", buffering=0) as screen, open(terminal, "wb") as output:
        options = {"cwd": job.folder, "env": os.environ | ONE_HOST, "timeout": TIME_LIMIT_S}
        subprocess.run(command_line(*arguments), stdout=output, check=True, **options)
        assert screen.read(100).startswith(b"1\t\\u001b#8")
