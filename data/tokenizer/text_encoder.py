"""Gives the ids that calling a tokenizer of transformers gives, if it can without the cost of that call."""

from array import array
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import chain
from types import SimpleNamespace
from typing import Any

WRAPPING_METHODS = ("__call__", "encode", "_encode_plus", "_batch_encode_plus", "decode", "_decode")
PARTS = 4


@cache
def adds_nothing(kind: type) -> bool:
    from transformers import PreTrainedTokenizerFast as Plain

    return issubclass(kind, Plain) and all(
        getattr(kind, name, None) is getattr(Plain, name, None) for name in WRAPPING_METHODS
    )


def direct_backend(tokenizer: Any) -> Any:
    """The back end, if it does all that the tokenizer would. Each call of that leaves its settings there."""
    if not adds_nothing(tokenizer.__class__):
        return None
    backend, splits = tokenizer.backend_tokenizer, tokenizer.split_special_tokens
    is_plain = not backend.truncation and not backend.padding and backend.encode_special_tokens == splits
    return backend if is_plain else None


class TextEncoder:
    def __init__(self, tokenizer: Callable[[], Any], backend: Callable[[], Any]) -> None:
        """The tokenizer is asked for only if no back end is given, or texts are to be cut."""
        self.tokenizer, self.backend = tokenizer, backend

    def encodings(
        self, firsts: list[str], seconds: Sequence[str] = (), is_framed: bool = False, **limit: Any
    ) -> Any:
        """Each has `ids` and `type_ids`."""
        if not limit and (backend := self.backend()):
            texts = list(zip(firsts, seconds, strict=True)) if seconds else firsts
            return backend.encode_batch_fast(texts, add_special_tokens=is_framed)
        batch = self.tokenizer()(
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

        if limit or len(firsts) < 4 * PARTS or not self.backend():
            return pack(slice(None))
        # The back end lets go of the interpreter, so one part is encoded while another is packed.
        parts = [
            slice(len(firsts) * part // PARTS, len(firsts) * (part + 1) // PARTS) for part in range(PARTS)
        ]
        with ThreadPoolExecutor(2) as pool:
            return list(chain.from_iterable(pool.map(pack, parts)))
