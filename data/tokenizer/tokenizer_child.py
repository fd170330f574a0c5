"""Serves a Hugging Face tokenizer to python_tokenizer.cpp. The build embeds this file and its modules.

Standard input is a socket. Each request is a line of JSON and gets one in reply. The first gives the names
and sizes of the tokenizer's files, whose bytes follow it, and a hash of these modules. A reply is followed by
its number of `words`, of 32 bits each. An array of ids stands in it as the place and the count of its words.
"""

import gc
import importlib
import json
import os
import sys
import tempfile
from array import array
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from chat_message import Json, Refusal, as_text
from chat_rows import ChatEncoder
from chat_template import ANSWER, QUESTION
from child_workers import Workers
from preference_rows import PairTexts, PreferenceEncoder, Useless
from text_encoder import TextEncoder, direct_backend
from tokenizer_cache import TokenizerCache

SAMPLE = "Two words\nand a line"


def load(files: dict[str, bytes], model_type: str) -> Any:
    gc.disable()  # transformers makes many objects and no garbage
    from transformers import AutoTokenizer

    with tempfile.TemporaryDirectory(prefix="lockstep-") as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        Path(folder, "config.json").write_text(json.dumps({"model_type": model_type} if model_type else {}))
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
    if "tokenizer.json" in files:
        check_round_trip(tokenizer, files["tokenizer.json"])
    tokenizer("")  # which clears any truncation and padding that tokenizer.json has set
    gc.freeze()
    gc.enable()
    return tokenizer


def round_trip(decode: Callable[[Any], str], encode: Callable[[str], Any]) -> str:
    with suppress(Exception):  # a small vocabulary may lack the words, and a token for unknown ones
        return decode(encode(SAMPLE)).strip()
    return ""


def check_round_trip(tokenizer: Any, definition: bytes) -> None:
    """A tokenizer's class may rebuild it from the vocabulary alone, in a way that this one does not suit."""
    text = round_trip(tokenizer.decode, lambda text: tokenizer.encode(text, add_special_tokens=False))
    if text == SAMPLE:
        return
    own = importlib.import_module("tokenizers").Tokenizer.from_buffer(definition)
    if round_trip(own.decode, lambda text: own.encode(text, add_special_tokens=False).ids) == SAMPLE:
        raise Refusal(
            f"its class {type(tokenizer).__name__} turns {SAMPLE!r} into {text!r}, "
            "though tokenizer.json keeps it\nUpdate transformers, or set tokenizer_class to "
            "PreTrainedTokenizerFast in tokenizer_config.json."
        )


class Server:
    """It loads transformers only for what the cache and the package `tokenizers` cannot answer."""

    def __init__(self, opening: bytes, files: dict[str, bytes]) -> None:
        self.files, self.model_type = files, json.loads(opening)["model_type"]
        self.cache = TokenizerCache([opening, *files.values()])
        self.encoder = TextEncoder(lambda: self.tokenizer, self.backend)
        self.chats = Workers(self.some_chats, lambda: self.chat_encoder.has_probed_all())
        self.preferences = Workers(self.some_preferences, lambda: self.chat_encoder.has_probed_all())

    @cached_property
    def tokenizer(self) -> Any:
        return load(self.files, self.model_type)

    @cached_property
    def chat_encoder(self) -> ChatEncoder:
        return ChatEncoder(self.tokenizer)

    @cached_property
    def known_ids(self) -> set[int]:
        return set(self.tokenizer.get_vocab().values())

    @cached_property
    def cached_backend(self) -> Any:
        text = self.cache.get("backend", self.spell_backend)
        return importlib.import_module("tokenizers").Tokenizer.from_str(text) if text else None

    def spell_backend(self) -> str:
        """It is empty if the text would not say all."""
        backend = direct_backend(self.tokenizer)
        if not backend or backend.encode_special_tokens:
            return ""
        with suppress(Exception):  # a part that is written in Python has no text
            text = str(backend.to_str())
            # Reading moves the last bits of some of Unigram's scores, which then break ties another way.
            return text if backend.from_str(text).to_str() == text else ""
        return ""

    def backend(self) -> Any:
        return direct_backend(self.tokenizer) if "tokenizer" in vars(self) else self.cached_backend

    def describe(self) -> Any:
        facts = json.loads(self.cache.get("facts", lambda: json.dumps(self.facts())))
        if "tokenizer" in vars(self):
            self.cache.get("backend", self.spell_backend)
        return facts

    def facts(self) -> Json:
        framed = self.tokenizer("a", return_special_tokens_mask=True)
        ids, is_frame = framed["input_ids"], framed["special_tokens_mask"]
        first = is_frame.index(0) if 0 in is_frame else len(ids)
        return {
            "before": ids[:first],
            "after": ids[first + is_frame.count(0) :],
            "end_of_text": self.tokenizer.eos_token_id,
            "vocabulary": max(self.known_ids) + 1,
            "chat_template": as_text(self.tokenizer.chat_template or ""),
        }

    def encode(self, texts: list[str]) -> Any:
        return [ids for ids, _ in self.encoder.packed(texts)]

    def texts(self, firsts: list[str], seconds: list[str], max_length: int | None) -> list[Any]:
        """Each has its ids, its types, and whether it is truncated."""
        results: list[Any] = [(*text, False) for text in self.encoder.packed(firsts, seconds, is_framed=True)]
        # transformers does not say which texts it has truncated, so those are encoded twice.
        if max_length and (long := [row for row, text in enumerate(results) if len(text[0]) > max_length]):
            segments = [texts and [texts[row] for row in long] for texts in (firsts, seconds)]
            cut = self.encoder.packed(segments[0], segments[1], True, truncation=True, max_length=max_length)
            for row, text in zip(long, cut, strict=True):
                results[row] = (*text, True)
            self.tokenizer("")  # which turns truncation off again
        return results

    def decode(self, ids: list[int]) -> str:
        backend = self.backend()
        runs: list[list[int]] = [[]]
        for token in ids:
            is_known = (
                (token >= 0 and backend.id_to_token(token) is not None)
                if backend
                else token in self.known_ids
            )
            if is_known:
                runs[-1].append(token)
            else:
                runs.append([])
        if backend:
            return "\ufffd".join(backend.decode(run, skip_special_tokens=False) for run in runs)
        return "\ufffd".join(self.tokenizer.decode(run, clean_up_tokenization_spaces=False) for run in runs)

    def definition(self) -> str:
        return self.cache.get("definition", self.spell_definition)

    def spell_definition(self) -> str:
        definition = json.loads(self.tokenizer.backend_tokenizer.to_str())
        definition["roles"] = {
            role: getattr(self.tokenizer, f"{role}_token_id") for role in ("bos", "unk", "pad")
        }
        if self.tokenizer.chat_template:
            definition["sample_chat"] = self.chat_encoder.template_for({}).prompt(
                [QUESTION, ANSWER, QUESTION]
            )
        return json.dumps(definition)

    def prompt(self, chat: str) -> list[int]:
        parts = json.loads(chat)
        return self.chat_encoder.prompt(parts["messages"], parts.get("options", {}))

    def some_chats(self, chats: list[str]) -> list[Json]:
        return [packed(attempt(self.chat_encoder.chat, chat)) for chat in chats]

    def some_preferences(self, pairs: list[str]) -> list[Json]:
        encoder = PreferenceEncoder(self.chat_encoder)
        spelled = [attempt(encoder.spell, pair) for pair in pairs]
        rows = iter(encoder.rows([pair for pair in spelled if isinstance(pair, PairTexts)]))
        return [packed(next(rows)) if isinstance(pair, PairTexts) else pair for pair in spelled]


def packed(chat: Json) -> Json:
    for row in chat.get("rows", ()):
        row.update(ids=array("i", row["ids"]), mask=array("i", row["mask"]))
    return chat


def attempt(encode: Callable[..., Any], record: str) -> Any:
    """The result, or why this record has none."""
    try:
        return encode(**json.loads(record))
    except Useless as reason:
        return {"useless": str(reason)}
    except Refusal as refusal:
        return {"problem": str(refusal)}
    except (TypeError, AttributeError, KeyError) as error:
        return {"problem": f"a part of the chat has an unexpected form: {error!r}"}


def as_bytes(reply: Json) -> bytes:
    words = array("i")

    def set_aside(ids: "array[int]") -> tuple[int, int]:
        words.extend(ids)
        return len(words) - len(ids), len(ids)

    line = json.dumps(reply, default=set_aside)
    return f'{line[:-1]}, "words": {len(words)}}}\n'.encode() + words.tobytes()


def main() -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"
    sys.modules["torch"] = None  # type: ignore[assignment]  # where it is installed, it adds many seconds
    requests = sys.stdin.buffer
    opening = requests.readline()
    server = Server(
        opening, {name: requests.read(size) for name, size in json.loads(opening)["files"].items()}
    )
    with open(requests.fileno(), "wb", closefd=False) as replies:
        for line in requests:
            call, *arguments = json.loads(line)
            try:
                reply = {"result": getattr(server, call)(*arguments)}
            except ImportError as error:
                reply = {"missing": str(error)}
            except Refusal as refusal:
                reply = {"error": str(refusal)}
            except Exception as error:
                reply = {"error": f"{type(error).__name__}: {error}"}
            replies.write(as_bytes(reply))
            replies.flush()
