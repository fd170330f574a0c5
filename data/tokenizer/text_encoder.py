"""Gives the ids that calling a tokenizer of transformers gives, if it can without the cost of that call."""

from array import array
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from types import SimpleNamespace
from typing import Any

ENCODING_METHODS = ("__call__", "encode", "_encode_plus", "_batch_encode_plus")
PARTS = 4


class TextEncoder:
    def __init__(self, tokenizer: Any) -> None:
        from transformers import PreTrainedTokenizerFast as Plain

        self.tokenizer = tokenizer
        self.adds_nothing = isinstance(tokenizer, Plain) and all(
            getattr(type(tokenizer), name, None) is getattr(Plain, name, None) for name in ENCODING_METHODS
        )

    def is_direct(self) -> bool:
        """Each call through transformers leaves its settings in the back end."""
        if not self.adds_nothing:
            return False
        backend = self.tokenizer.backend_tokenizer
        splits = self.tokenizer.split_special_tokens
        return not backend.truncation and not backend.padding and backend.encode_special_tokens == splits

    def encodings(
        self, firsts: list[str], seconds: Sequence[str] = (), is_framed: bool = False, **limit: Any
    ) -> Any:
        """Each has `ids` and `type_ids`."""
        if not limit and self.is_direct():
            texts = list(zip(firsts, seconds, strict=True)) if seconds else firsts
            return self.tokenizer.backend_tokenizer.encode_batch_fast(texts, add_special_tokens=is_framed)
        batch = self.tokenizer(
            firsts,
            seconds or None,
            add_special_tokens=is_framed,
            return_token_type_ids=True,
            verbose=False,
            **limit,
        )
        both = zip(batch["input_ids"], batch["token_type_ids"], strict=True)
        return [SimpleNamespace(ids=ids, type_ids=types) for ids, types in both]

    def packed(
        self, firsts: list[str], seconds: Sequence[str] = (), is_framed: bool = False, **limit: Any
    ) -> list[Any]:
        """The ids of each text, and its types if it has two segments."""

        def pack(part: slice) -> list[Any]:
            encodings = self.encodings(firsts[part], seconds[part], is_framed, **limit)
            return [(array("i", one.ids), array("i", one.type_ids if seconds else ())) for one in encodings]

        if limit or len(firsts) < 4 * PARTS or not self.is_direct():
            return pack(slice(None))
        # The back end lets go of the interpreter, so one part is encoded while another is packed.
        parts = [
            slice(len(firsts) * part // PARTS, len(firsts) * (part + 1) // PARTS) for part in range(PARTS)
        ]
        with ThreadPoolExecutor(2) as pool:
            return list(chain.from_iterable(pool.map(pack, parts)))
