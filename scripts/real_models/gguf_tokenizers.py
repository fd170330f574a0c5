"""Small tokenizers that are built as the published ones of each family are."""

import json
from collections.abc import Callable
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from tokenizers.processors import TemplateProcessing
from transformers import PreTrainedTokenizerFast

SIZE = 900
CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = rf"{CONTRACTION}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"
QWEN2 = LLAMA3.replace("{1,3}", "")
CASED = [f"{LEAD}{UPPER}*{LOWER}+", f"{LEAD}{UPPER}+{LOWER}*"]
SIGNS = rf" ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"
TEKKEN = "|".join([*CASED, r"\p{N}", SIGNS])
GPT4O = "|".join([*(f"{word}{CONTRACTION}?" for word in CASED), r"\p{N}{1,3}", SIGNS])

# llama.cpp knows neither of these by name.
OPEN_TURN, END_TURN = "<|speak|>", "<|over|>"
TURNS = (
    "{% for m in messages %}<|speak|>{{ m.role }}\n{{ m.content }}<|over|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|speak|>assistant\n{% endif %}"
)
INSTRUCTIONS = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% else %} {{ m.content + eos_token }}{% endif %}{% endfor %}"
)


def finished(backend: Tokenizer, adds_start: bool, template: str | None, rstrip: bool = False) -> Any:
    backend.add_special_tokens([AddedToken(token, normalized=False) for token in ("<s>", "<|endoftext|>")])
    backend.add_special_tokens(
        [AddedToken(token, rstrip=rstrip, normalized=False) for token in ("</s>", OPEN_TURN, END_TURN)]
    )
    backend.add_tokens([AddedToken("<think>", rstrip=rstrip, normalized=False)])
    if adds_start:
        start = ("<s>", backend.token_to_id("<s>"))
        backend.post_processor = TemplateProcessing(single="<s> $A", special_tokens=[start])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<s>" if adds_start else None,
        eos_token="</s>",
        chat_template=template,
    )


def byte_level(text: str, *cuts: Any, ignores_merges: bool = False, is_gpt2: bool = False) -> Tokenizer:
    backend = Tokenizer(models.BPE(ignore_merges=ignores_merges))
    # It learns merges across words, so that a wrong cut shows.
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=SIZE, initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator(text.splitlines(keepends=True), trainer)
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=is_gpt2)
    backend.pre_tokenizer = pre_tokenizers.Sequence([*cuts, to_bytes])
    backend.decoder = decoders.ByteLevel()
    return backend


def at(pattern: str) -> Any:
    return pre_tokenizers.Split(Regex(pattern), "isolated")


def keeping(pattern: str) -> Any:
    return pre_tokenizers.Split(Regex(pattern), "removed", invert=True)


def sentencepiece(text: str, normalizer: Any = None, pre_tokenizer: Any = None) -> Tokenizer:
    """As in a conversion from SentencePiece, any two pieces that make a third are a merge."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    learner.train_from_iterator(text.split(), trainers.BpeTrainer(vocab_size=SIZE - 256, show_progress=False))
    learnt = json.loads(learner.to_str())["model"]["vocab"]
    pieces = sorted(learnt, key=learnt.get)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    splits = ((piece[:cut], piece[cut:]) for piece in pieces for cut in range(1, len(piece)))
    merges = [(left, right) for left, right in splits if left in learnt and right in learnt]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    backend = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    backend.add_special_tokens(["<unk>"])
    backend.normalizer, backend.pre_tokenizer = normalizer, pre_tokenizer
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    return backend


MARKED = normalizers.Replace(" ", "▁")
PREFIXED = normalizers.Sequence([normalizers.Prepend("▁"), MARKED])
FIRST_PREFIXED = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
STARTED = "{{ bos_token }}" + TURNS

STYLES: dict[str, Callable[[str], Any]] = {
    "gpt2": lambda text: finished(byte_level(text, is_gpt2=True), False, None),
    "smollm": lambda text: finished(
        byte_level(text, pre_tokenizers.Digits(True), is_gpt2=True), False, STARTED
    ),
    "llama3": lambda text: finished(byte_level(text, at(LLAMA3), ignores_merges=True), True, STARTED),
    "olmo": lambda text: finished(byte_level(text, keeping(LLAMA3)), False, TURNS),
    "qwen2": lambda text: finished(byte_level(text, at(QWEN2)), False, TURNS),
    "tekken": lambda text: finished(byte_level(text, at(TEKKEN), ignores_merges=True), True, INSTRUCTIONS),
    "gpt4o": lambda text: finished(byte_level(text, keeping(GPT4O)), False, TURNS),
    "llama2": lambda text: finished(sentencepiece(text, PREFIXED), True, INSTRUCTIONS),
    "mistral": lambda text: finished(sentencepiece(text, None, FIRST_PREFIXED), True, TURNS),
    "phi3": lambda text: finished(sentencepiece(text, PREFIXED), False, TURNS, rstrip=True),
    "gemma": lambda text: finished(
        sentencepiece(text, MARKED, pre_tokenizers.Split(" ", "merged_with_previous")), True, STARTED
    ),
}
