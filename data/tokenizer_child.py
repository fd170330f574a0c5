"""Serves a Hugging Face tokenizer to python_tokenizer.cpp. The build embeds this file in the program.

Standard input is a socket. Each request is a line of JSON and gets one in reply. The first gives the names
and sizes of the tokenizer's files, whose bytes follow it.
"""

import json
import os
import re
import sys
import tempfile
from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Span = tuple[int, int]

# Stands in for a message's content, to show where a template puts that.
PROBE = "LockstepProbe7c1e09d4"


def load(files: dict[str, bytes], model_type: str) -> Any:
    os.environ["HF_HUB_OFFLINE"] = "1"
    sys.modules["torch"] = None  # type: ignore[assignment]  # where it is installed, it adds many seconds
    from transformers import AutoTokenizer

    with tempfile.TemporaryDirectory(prefix="lockstep-") as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        Path(folder, "config.json").write_text(json.dumps({"model_type": model_type} if model_type else {}))
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)


def shared_length(text: str, other: str) -> int:
    return len(other) if text.startswith(other) else len(os.path.commonprefix([text, other]))


class Server:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.known_ids = set(tokenizer.get_vocab().values())
        added = tokenizer.added_tokens_decoder.values()
        self.added = {token.content for token in added}
        self.special = {token.content for token in added if token.special}

    def describe(self) -> Json:
        framed = self.tokenizer("a", return_special_tokens_mask=True)
        ids, is_frame = framed["input_ids"], framed["special_tokens_mask"]
        first = is_frame.index(0) if 0 in is_frame else len(ids)
        return {
            "before": ids[:first],
            "after": ids[first + is_frame.count(0) :],
            "end_of_text": self.tokenizer.eos_token_id,
            "vocabulary": max(self.known_ids) + 1,
            "has_chat_template": bool(self.tokenizer.chat_template),
        }

    def encode(self, texts: list[str]) -> Any:
        return self.tokenizer(texts, add_special_tokens=False, return_attention_mask=False)["input_ids"]

    def texts(self, firsts: list[str], seconds: list[str], max_length: int | None) -> list[Json]:
        def encode(rows: Sequence[int], **limit: Any) -> list[Json]:
            segments = [[texts[row] for row in rows] for texts in (firsts, seconds) if texts]
            batch = self.tokenizer(*segments, return_token_type_ids=True, verbose=False, **limit)
            return [
                {"ids": ids, "types": types if seconds else [], "is_truncated": bool(limit)}
                for ids, types in zip(batch["input_ids"], batch["token_type_ids"], strict=True)
            ]

        # transformers does not say which texts it has truncated, so those are encoded twice.
        results = encode(range(len(firsts)))
        if max_length and (
            long := [row for row, text in enumerate(results) if len(text["ids"]) > max_length]
        ):
            for row, text in zip(long, encode(long, truncation=True, max_length=max_length), strict=True):
                results[row] = text
        return results

    def decode(self, ids: list[int]) -> str:
        runs: list[list[int]] = [[]]
        for token in ids:
            if token in self.known_ids:
                runs[-1].append(token)
            else:
                runs.append([])
        return "\ufffd".join(self.tokenizer.decode(run, clean_up_tokenization_spaces=False) for run in runs)

    def prompt(self, text: str) -> Any:
        messages = [{"role": "user", "content": text}]
        encoded = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)
        return encoded["input_ids"]

    def chats(self, chats: list[str]) -> list[Json]:
        results = []
        for chat in chats:
            try:
                results.append(self.chat(**json.loads(chat)))
            except ImportError:
                raise
            except Exception as error:  # a template can raise anything
                results.append({"problem": str(error) or repr(error)})
        return results

    def chat(self, messages: list[Json], tools: Any = None) -> Json:
        tools = json.loads(tools) if isinstance(tools, str) else tools
        marked = bool(re.search(r"\{%-?\s*generation\s*-?%\}", self.tokenizer.get_chat_template(tools=tools)))
        encoded = self.tokenizer.apply_chat_template(
            messages,
            tools=tools,
            return_dict=True,
            return_assistant_tokens_mask=marked,
            tokenizer_kwargs={"return_offsets_mapping": True},
        )
        ids, offsets = encoded["input_ids"], encoded["offset_mapping"]
        if marked:
            return {"ids": ids, "mask": self.with_ends_of_turns(ids, encoded["assistant_masks"])}

        text = self.render(messages, tools)
        mask = [0] * len(ids)
        token_ends = [end for _, end in offsets]
        for index, message in enumerate(messages):
            if message["role"] != "assistant":
                continue
            start, end = self.find_turn(text, messages, index, tools)
            token = bisect_right(token_ends, start)
            # Some tokenizers give white space an empty span, at its end.
            while token < len(ids) and (offsets[token][0] < end or token_ends[token] == end):
                mask[token] = 1
                token += 1
        return {"ids": ids, "mask": mask}

    def with_ends_of_turns(self, ids: list[int], mask: list[int]) -> list[int]:
        """Some templates close their generation markers just before the token that ends the turn."""
        tokens = self.tokenizer.convert_ids_to_tokens(ids)
        result, is_open = list(mask), False
        for index, token in enumerate(tokens):
            if not mask[index]:
                result[index], is_open = int(is_open and token in self.special), False
            elif token in self.special:
                is_open = False
            elif self.tokenizer.convert_tokens_to_string([token]).strip():
                is_open = True
        return result

    def render(self, messages: list[Json], tools: Any, prompt: bool = False) -> str:
        apply = self.tokenizer.apply_chat_template
        return str(apply(messages, tools=tools, add_generation_prompt=prompt, tokenize=False))

    def find_turn(self, text: str, messages: list[Json], index: int, tools: Any) -> Span:
        """The characters of `text` that the model writes for a message.

        The rendering of a chat's start need not be the start of its rendering: templates drop earlier
        reasoning, or move the system prompt. So the turn is found by changing it within the whole chat.
        """
        earlier, message, later = messages[:index], messages[index], messages[index + 1 :]
        prompt = self.render(earlier, tools, prompt=True) if earlier else ""
        follows_prompt = bool(prompt) and text.startswith(prompt)
        calls_tools = bool(message.get("tool_calls"))
        probed = [*earlier, message | {"content": PROBE}]
        head, found, tail = self.render(probed + later, tools).partition(PROBE)
        if found:
            closing = self.render(probed, tools).partition(PROBE)[2] if later else tail
            rest = tail[self.turn_length(tail[: shared_length(tail, closing)], calls_tools) :]
            # Without a generation prompt, whatever opens the turn is the template's and not the model's.
            opened = follows_prompt and prompt != self.render(earlier, tools)
            if text.endswith(rest):
                return len(prompt) if opened else shared_length(text, head), len(text) - len(rest)
        elif follows_prompt:
            turn = text[len(prompt) : shared_length(text, self.render([*earlier, message], tools))]
            return len(prompt), len(prompt) + self.turn_length(turn, calls_tools)
        raise ValueError(f"cannot tell where it puts message {index + 1}; give it {{% generation %}} markers")

    def turn_length(self, closing: str, calls_tools: bool) -> int:
        """How much of what follows a message's content is the model's: up to the token that ends the turn."""
        for tokens in (self.special, self.added):
            ends = [
                closing.rfind(t) + len(t) if calls_tools else closing.find(t) + len(t)
                for t in tokens
                if t in closing
            ]
            if ends:
                return max(ends) if calls_tools else min(ends)
        return len(closing)


def main() -> None:
    requests = sys.stdin.buffer
    opening = json.loads(requests.readline())
    files = {name: requests.read(size) for name, size in opening["files"].items()}
    server = None
    with open(requests.fileno(), "wb", closefd=False) as replies:
        for line in requests:
            call, *arguments = json.loads(line)
            try:
                server = server or Server(load(files, opening["model_type"]))
                reply = {"result": getattr(server, call)(*arguments)}
            except ImportError as error:
                reply = {"missing": str(error)}
            except Exception as error:
                reply = {"error": f"{type(error).__name__}: {error}"}
            replies.write(json.dumps(reply).encode() + b"\n")
            replies.flush()


if __name__ == "__main__":
    main()
