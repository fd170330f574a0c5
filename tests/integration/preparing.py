"""Runs `lockstep prepare`, and makes small tokenizers for it."""

import json
import os
import subprocess
import sys
import time

import h5py

from harness import TIME_LIMIT_S, Run, command_line

CHATML = (
    "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SENTENCE = "Zwölf Boxkämpfer jagen Viktor quer über den großen Deich, 1234567 times.\n"


def prepare(folder, *arguments, python=sys.executable, stdin=b"", env=None):
    start = time.monotonic()
    done = subprocess.run(
        command_line("prepare", *arguments),
        cwd=folder,
        env=os.environ | {"LOCKSTEP_PYTHON": str(python)} | (env or {}),
        input=stdin,
        capture_output=True,
        timeout=TIME_LIMIT_S,
        check=False,
    )
    return Run(folder, done.returncode, done.stdout.decode(), done.stderr.decode(), time.monotonic() - start)


def prepared_bytes(folder, *arguments, **options):
    """Those of both outputs."""
    prepare(folder, *arguments, "-o", "out/a.h5", "--eval-output", "out/b.h5", **options).succeeded()
    return (folder / "out/a.h5").read_bytes(), (folder / "out/b.h5").read_bytes()


def refused(folder, category, words, *arguments, **options):
    before = set(folder.iterdir())
    prepare(folder, *arguments, "-o", "refused.h5", **options).failed(category, *words)
    assert set(folder.iterdir()) == before


def peak_kib(folder, *arguments):
    """Of the largest process. One that this test had forked itself would start out with the test's memory."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    line = [sys.executable, "-S", "-c", script, *command_line("prepare", *arguments, "-o", "peak.h5")]
    env = os.environ | {"LOCKSTEP_PYTHON": sys.executable}
    return int(subprocess.check_output(line, cwd=folder, env=env, timeout=TIME_LIMIT_S).split()[-1])


def python_without_packages(folder):
    (folder / "python").write_text(f'#!/bin/sh\nexec {sys.executable} -I -S "$@"\n')
    (folder / "python").chmod(0o755)
    return "./python"


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def read(path, dataset):
    with h5py.File(path) as file:
        return file[dataset][:]


def attributes(path, dataset="tokens"):
    with h5py.File(path) as file:
        return dict(file[dataset].attrs)


def small_tokenizer(style="byte-level"):
    """Adds a start token to each text, and pads with its end-of-text token."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer(models.BPE())
    if style == "byte-level":
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
    else:  # as in Llama 2: one space before the text, and merges across words
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        backend.decoder = decoders.Metaspace(prepend_scheme="first", split=False)
    trainer = trainers.BpeTrainer(
        vocab_size=330,
        special_tokens=["<s>", "</s>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([SENTENCE, "aaaaaaaa " * 3, "user assistant system Hello Hi"], trainer)
    backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", pad_token="</s>", chat_template=CHATML
    )
