"""`lockstep generate`, against transformers' tokens and against models whose logits are known."""

import gzip
import json
import socket
import subprocess
from collections import Counter

import numpy as np
import pytest

from generation_cases import MODELS, NEW_TOKENS, PROMPTS, QUANTIZED, bigram_model, expected, weights
from harness import TIME_LIMIT_S, command_line, needs_emulator

GENERATE = ("generate", "model", "--tokenizer", "bytes")


class Generator:
    """Generates from the model in an experiment's folder."""

    def __init__(self, experiment):
        self.experiment, self.folder = experiment, experiment.folder

    def use(self, name, **changes):
        self.experiment.write_model(MODELS[name] | changes, weights(MODELS[name]))

    def use_bigrams(self, logits, **changes):
        config, tensors = bigram_model(logits)
        self.experiment.write_model(config | changes, tensors)

    def set_defaults(self, **settings):
        (self.folder / "model/generation_config.json").write_text(json.dumps(settings))

    def attempt(self, *arguments, **options):
        return self.experiment.command(*GENERATE, *map(str, arguments), **options)

    def lines(self, *arguments, **options):
        stdout = self.attempt(*arguments, **options).succeeded().stdout
        return [json.loads(line) for line in stdout.split("\n")[:-1]]

    def one(self, prompt, *arguments):
        (line,) = self.lines("--prompt", prompt, "--json", *arguments)
        return line

    def many(self, prompts, *arguments, **options):
        (self.folder / "prompts.txt").write_text("\n".join(prompts))
        lines = self.lines("--prompts", "prompts.txt", *arguments, **options)
        assert [line["prompt"] for line in lines] == prompts
        return lines

    def greedy(self, *arguments, prompts=PROMPTS, **options):
        return [
            line["tokens"] for line in self.many(prompts, "--max-tokens", NEW_TOKENS, *arguments, **options)
        ]


@pytest.fixture
def generator(experiment):
    return Generator(experiment("llama"))


def chain(text):
    """Logits by which each byte of the text is followed by the next."""
    logits = np.zeros((256, 256))
    ids = list(text.encode())
    logits[ids[:-1], ids[1:]] = 10
    return logits


@pytest.mark.parametrize("name", MODELS)
def test_greedy_tokens_are_transformers_with_any_number_of_slots(generator, name):
    generator.use(name)
    for slots in (1, 3, 100) if name == "llama" else (3,):
        assert generator.greedy("--batch-size", slots) == expected(name)["tokens"], slots


@pytest.mark.parametrize("index", [0, 1])
def test_a_lone_prompt_is_printed_with_its_continuation(generator, index):
    generator.use("llama")
    prompt, tokens = PROMPTS[index], expected("llama")["tokens"][index]
    line = generator.one(prompt, "--max-tokens", NEW_TOKENS)
    assert (line["prompt"], line["tokens"], line["end"]) == (prompt, tokens, "max_tokens")
    # How many replacement characters stand for a broken sequence is a matter of taste.
    assert line["text"].replace("\ufffd", "") == bytes(tokens).decode(errors="ignore")
    streamed = generator.attempt("--prompt", prompt, "--max-tokens", NEW_TOKENS).succeeded()
    assert streamed.stdout == prompt + line["text"] + "\n"


@pytest.mark.parametrize(("name", "format"), QUANTIZED)
def test_quantized_tokens_are_transformers_on_gguf_s_weights(generator, name, format):
    generator.use(name)
    tokens = generator.greedy("--quantize", format, "--batch-size", 1 if name == "gpt2" else 4)
    assert tokens == expected(f"{name} {format}")["tokens"]


def test_a_large_batch_of_a_quantized_model_gives_the_same_tokens(generator):
    generator.use("llama")
    lines = generator.many(PROMPTS * 5, "--quantize=q4_0", "--batch-size=20", "--max-tokens", NEW_TOKENS)
    assert len(lines) >= 20
    assert [line["tokens"] for line in lines] == expected("llama q4_0")["tokens"] * 5


@pytest.mark.parametrize("name", ["gpt2", "qwen3"])
def test_bf16_departs_from_transformers_only_at_a_near_tie(generator, name):
    generator.use(name)
    reference, agreed = expected(name), 0
    rows = zip(
        generator.greedy("--precision", "bf16"), reference["tokens"], reference["margins"], strict=True
    )
    for ours, theirs, margins in rows:
        same = next((at for at in range(NEW_TOKENS) if ours[at] != theirs[at]), NEW_TOKENS)
        # Each of the two logits may move as far as PyTorch's do.
        assert same == NEW_TOKENS or margins[same] <= 2 * reference["bf16_error"]
        agreed += same
    assert agreed > len(PROMPTS) * NEW_TOKENS / 3


@needs_emulator
@pytest.mark.parametrize("case", ["gpt2", "mistral", "qwen3", "llama q4_0"])
def test_an_emulated_gpu_gives_transformers_tokens(generator, case):
    name, format = [*case.split(), "none"][:2]
    generator.use(name)
    options = ("--device", "cuda", "--precision", "fp32", "--batch-size", 2, "--quantize", format)
    options += ("--max-tokens", 6)
    lines = generator.many(PROMPTS[1:4], *options, emulated=True, env={"LOCKSTEP_EMULATED_GPUS": "1"})
    assert [line["tokens"] for line in lines] == [tokens[:6] for tokens in expected(case)["tokens"][1:4]]


def test_slots_that_end_early_are_refilled_and_lines_keep_their_order(generator):
    whole = expected("mistral")["tokens"]
    ends = [whole[1][0], whole[3][4], whole[4][11]]
    generator.use("mistral", eos_token_id=ends)
    lengths = [next((at for at, token in enumerate(row) if token in ends), NEW_TOKENS) for row in whole]
    assert len(set(lengths)) > 3
    lines = generator.many(PROMPTS * 2, "--max-tokens", NEW_TOKENS, "--batch-size", 3)
    for line, row, length in zip(lines, whole * 2, lengths * 2, strict=True):
        assert line["tokens"] == row[:length]
        assert line["end"] == ("max_tokens" if length == NEW_TOKENS else "end_token")


RECORDS = [{"id": 1, "prompt": 'say "a'}, {"prompt": " zwölf b"}]
JSONL = "\n".join(map(json.dumps, RECORDS)).encode()
PLAIN = 'say "a\n zwölf b'.encode()
SPELLINGS = {
    "no-last-newline.txt": PLAIN,
    "blank-lines.txt": b"\n" + PLAIN.replace(b"\n", b"\n \n\n") + b"\n\n",
    "windows.txt": b"\xef\xbb\xbf" + PLAIN.replace(b"\n", b"\r\n") + b"\r\n",
    "no-extension": PLAIN,
    "packed.txt.gz": gzip.compress(PLAIN),
    "records.jsonl": JSONL,
    "records.ndjson": JSONL,
    "WINDOWS.JSONL": b"\xef\xbb\xbf" + JSONL.replace(b"\n", b"\r\n\r\n"),
    "packed.jsonl.gz": gzip.compress(JSONL),
    "array.json": json.dumps(RECORDS, indent=2, ensure_ascii=False).encode(),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_the_ordinary_spellings_of_a_file_of_prompts(generator, name):
    generator.use_bigrams(chain("abcd"))
    (generator.folder / name).write_bytes(SPELLINGS[name])
    lines = generator.lines("--prompts", name, "--max-tokens", 2)
    assert [(line["prompt"], line["text"]) for line in lines] == [('say "a', "bc"), (" zwölf b", "cd")]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.txt", b"\n \n", ["has no prompt"]),
        ("a.txt", "a\nzwölf".encode("latin-1"), ["line 2", "UTF-8"]),
        ("a.txt", "a\nb".encode("utf-16"), ["UTF-16"]),
        ("a.jsonl", JSONL + b'\n{"question": "a"}', ["line 3", '"prompt"', "question"]),
        ("a.jsonl", JSONL + b'\n{"prompt": "a', ["line 3"]),
    ],
)
def test_a_bad_file_of_prompts_is_refused_with_the_cause(generator, name, content, words):
    (generator.folder / name).write_bytes(content)
    generator.attempt("--prompts", name).failed("data", name, *words)


def test_end_tokens_come_from_the_generation_config_or_else_the_model_s(generator):
    generator.use_bigrams(chain("abcdefa"), eos_token_id=ord("c"))
    assert generator.one("a") == {"prompt": "a", "text": "b", "tokens": [ord("b")], "end": "end_token"}
    assert generator.one("c")["text"] == "defab"  # one in the prompt ends nothing
    generator.set_defaults(eos_token_id=[ord("z"), ord("e")])
    assert generator.one("a")["text"] == "bcd"
    assert generator.attempt("--prompt", "d").succeeded().stdout == "d\n"


def ranked():
    """After any token the logits are a: 4, b: 3, c: 2.5, d: 1, the end: 0, and all others far below."""
    logits = np.full((256, 256), -50.0)
    logits[:, list(b"abcd.")] = [4, 3, 2.5, 1, 0]
    return logits


@pytest.mark.parametrize(
    ("settings", "options", "text"),
    [
        # The prompt's a falls to 2 at once, then b to 1.5, and c to 1.25.
        ({"repetition_penalty": 2.0}, [], "bcaaa"),
        ({"repetition_penalty": 2.0}, ["--repetition-penalty", 1], "aaaaa"),
        ({"no_repeat_ngram_size": 2}, [], "abaca"),
        ({"bad_words_ids": [list(b"aa"), list(b"bab")], "begin_suppress_tokens": list(b"bc")}, [], "dabac"),
        ({"suppress_tokens": list(b"ab")}, [], "ccccc"),
        ({"eos_token_id": ord("a"), "min_new_tokens": 2, "min_length": 5}, [], "bb"),
        ({"eos_token_id": ord("a"), "min_length": 4}, [], "bbb"),
    ],
)
def test_the_folder_s_rules_change_the_logits_as_arithmetic_says(generator, settings, options, text):
    generator.use_bigrams(ranked())
    generator.set_defaults(max_new_tokens=5, **settings)
    assert generator.one("a", *options)["text"] == text


@pytest.mark.parametrize(
    "settings",
    [{"repetition_penalty": 1.3}, {"no_repeat_ngram_size": 2, "suppress_tokens": [*range(100, 200)]}],
)
def test_the_folder_s_rules_give_transformers_tokens(generator, settings):
    import torch
    from transformers import AutoModelForCausalLM

    generator.use("llama")
    plain = generator.greedy()
    generator.set_defaults(**settings)
    model = AutoModelForCausalLM.from_pretrained(generator.folder / "model", dtype=torch.float64)
    prompts = [torch.tensor([list(prompt.encode())]) for prompt in PROMPTS]
    theirs = [model.generate(ids, max_new_tokens=NEW_TOKENS)[0, -NEW_TOKENS:].tolist() for ids in prompts]
    assert generator.greedy() == theirs != plain


def test_rules_in_an_older_config_json_apply_and_negative_logits_fall_too(generator):
    generator.use_bigrams(ranked() - 5, repetition_penalty=2.2)
    # a falls from -1 to -2.2, below b's -2, which then falls to -4.4.
    assert generator.one("a", "--max-tokens", 3)["text"] == "baa"


def test_a_text_ends_when_the_model_has_read_all_its_positions(generator):
    generator.use("gpt2")
    long, short = generator.many(PROMPTS[:2], "--max-tokens", 60)
    assert (len(long["tokens"]), long["end"]) == (192 - 150 + 1, "context")
    assert long["tokens"][:NEW_TOKENS] == expected("gpt2")["tokens"][0]
    assert (len(short["tokens"]), short["end"]) == (60, "max_tokens")
    assert "n_positions" in generator.attempt("--prompt", "a" * 192).succeeded().stderr
    generator.attempt("--prompt", "a" * 193).failed("config", "193 tokens", "n_positions is 192")
    (generator.folder / "huge.txt").write_text("a" * 11_000_000)
    generator.attempt("--prompts", "huge.txt").failed("config", "more than 192 tokens", "n_positions")


CHANCES = {"q": 0.15, "x": 0.4, "b": 0.05, "m": 0.3, "e": 0.1}
DRAWS = 4000


def use_dice(generator):
    logits = np.full((256, 256), -100.0)
    logits[:, list(map(ord, CHANCES))] = np.log(list(CHANCES.values())) + 3
    generator.use_bigrams(logits)


def assert_frequencies(counts, weights):
    """Within four standard deviations."""
    assert counts.keys() == weights.keys()
    for outcome, weight in weights.items():
        chance, draws = weight / sum(weights.values()), counts.total()
        assert abs(counts[outcome] - draws * chance) <= 4 * (draws * chance * (1 - chance)) ** 0.5, outcome


@pytest.mark.parametrize(
    ("defaults", "options", "temperature", "kept"),
    [
        ({}, "", 1, "x"),
        ({}, "--temperature 1", 1, "xmqeb"),
        ({}, "--temperature 2", 2, "xmqeb"),
        ({}, "--top-k 3", 1, "xmq"),
        ({}, "--top-k 1000 --top-p 0.9", 1, "xmqe"),
        ({}, "--top-p 0.01", 1, "x"),
        # Top-p counts what the temperature and top-k leave: x and m then have 0.88 and 0.82, and not 0.7.
        ({}, "--temperature 0.5 --top-p 0.8", 0.5, "xm"),
        ({}, "--top-k 3 --top-p 0.8", 1, "xm"),
        ({"do_sample": True}, "", 1, "xmqeb"),
        ({"do_sample": True, "temperature": 2.0, "top_k": 4}, "", 2, "xmqe"),
        ({"do_sample": True, "temperature": 0.5, "top_p": 0.8}, "--temperature 1", 1, "xmq"),
        ({"do_sample": True, "min_p": 0.3}, "", 1, "xmq"),
        ({"do_sample": True, "top_k": 4}, "--temperature 0", 1, "x"),
        ({"do_sample": False, "temperature": 2.0, "top_k": 4}, "", 1, "x"),
    ],
)
def test_tokens_are_drawn_as_often_as_arithmetic_says(generator, defaults, options, temperature, kept):
    use_dice(generator)
    generator.set_defaults(**defaults)
    lines = generator.many(["a"] * DRAWS, "--max-tokens", 1, "--batch-size", 64, *options.split())
    weights = {letter: CHANCES[letter] ** (1 / temperature) for letter in kept}
    assert_frequencies(Counter(line["text"] for line in lines), weights)


def test_draws_are_independent_and_depend_on_the_seed_but_not_the_batch(generator):
    use_dice(generator)

    def texts(*options):
        return [
            line["text"] for line in generator.many(["a"] * 500, "--max-tokens", 2, "--top-k", 2, *options)
        ]

    drawn = texts("--seed", 7)
    assert_frequencies(Counter(drawn), {a + b: CHANCES[a] * CHANCES[b] for a in "xm" for b in "xm"})
    assert texts("--seed", 7, "--batch-size", 3) == drawn
    assert texts("--seed", 8) != drawn


def test_each_character_is_written_whole_as_soon_as_it_is_known(generator):
    config, tensors = bigram_model(chain(">aé€😀z"))
    # The run fails on reading the z, so whatever is printed was printed on the way.
    tensors["model.embed_tokens.weight"][ord("z")] = np.nan
    generator.experiment.write_model(config, tensors)
    # Unlike a pipe, this keeps the writes apart.
    reader, writer = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with reader:
        with writer:
            line = command_line(*GENERATE, "--prompt", "<>")
            done = subprocess.run(
                line, cwd=generator.folder, stdout=writer, stderr=subprocess.PIPE, timeout=TIME_LIMIT_S
            )
        writes = [packet.decode() for packet in iter(lambda: reader.recv(100), b"")]
    assert writes == ["<>", *"aé€😀z"]
    assert done.returncode == 5 and b"logits are not finite" in done.stderr


def test_a_character_that_the_limit_cuts_is_replaced(generator):
    generator.use_bigrams(chain("éa€"))
    assert generator.attempt("--prompt", "é", "--max-tokens", 2).succeeded().stdout == "éa\ufffd\n"


@pytest.mark.parametrize(
    ("arguments", "category", "words"),
    [
        ([], "config", ["--prompt"]),
        (["--prompt", "1", "--prompts", "a.txt"], "config", ["--prompts"]),
        (["--prompt", ""], "config", ["prompt 1 is empty"]),
        (["--prompt", "1", "--temperature", "-1"], "config", ["--temperature"]),
        (["--prompt", "1", "--temperature", "nan"], "config", ["--temperature"]),
        (["--prompt", "1", "--top-p", "0"], "config", ["--top-p"]),
        (["--prompt", "1", "--top-p", "90"], "config", ["--top-p", "at most 1"]),
        (["--prompt", "1", "--max-tokens", "0"], "config", ["--max-tokens"]),
        (["--prompt", "1", "--quantize", "q5_k"], "config", ["--quantize", "q8_0"]),
        (["--prompt", "1", "--chat"], "config", ["chat template"]),
        (["--prompt", "z"], "data", ["token 122", "vocabulary of 67"]),
    ],
)
def test_a_bad_request_is_refused(generator, arguments, category, words):
    assert generator.attempt(*arguments).failed(category, *words).stdout == ""


def test_a_folder_that_cannot_generate_is_refused(generator):
    command = generator.experiment.command
    command("generate", "model", "--prompt", "1").failed("data", "model has no tokenizer", "--tokenizer")
    command("generate", "nowhere", "--prompt", "1").failed("data", "nowhere is no folder")
    checkpoint = generator.experiment.train("train.steps=1").checkpoint(1)
    command("generate", checkpoint, "--prompt", "1").failed("data", "lockstep export")
    generator.set_defaults(do_sample=True, top_p=7)
    generator.attempt("--prompt", "1").failed("data", "top_p", "generation_config.json")


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_output_that_is_lost_is_an_error(generator, options):
    line = command_line(*GENERATE, "--prompt", "1", *options)
    generator.experiment.execute(["sh", "-c", '"$@" > /dev/full', "sh", *line]).failed("io", "No space left")


def test_a_cache_that_cannot_fit_is_refused(generator):
    generator.use("llama", max_position_embeddings=2**20)
    (generator.folder / "a.txt").write_text("a\n" * 4096)
    run = generator.attempt("--prompts", "a.txt", "--batch-size", 4096, "--max-tokens", 2**20)
    run.failed("memory", "--batch-size")
