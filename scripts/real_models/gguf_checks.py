"""Compares llama.cpp on an exported file with transformers, or with Lockstep, on the run's own model."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
import transformers

from chats import as_jsonl, make_chats
from checks import Checks
from gguf_cases import SIZES, Case
from gguf_tokenizers import END_TURN, STYLES
from llama_server import GREEDY, LlamaServer, serving
from program import Json

AWKWARD = (
    "It's 1234567.89, we'LL see:  two spaces,\ta tab, camelCaseWords and a/path/\n\n\n    indented();\r\n"
    "Zwölf Boxkämpfer, naïve café. Привет, мир! 你好，世界。 こんにちは 🙂👍🏽 <think> x <|endoftext|>y \n"
)
CHAT: list[Json] = [
    {"role": "user", "content": "Hello there"},
    {"role": "assistant", "content": "Hi."},
    {"role": "user", "content": "Name 3 colours"},
]
VISION: Json = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
REPLY_LIMIT = 40


def save_tiny_model(folder: Path, case: Case, tokenizer: Any) -> None:
    keys = (
        SIZES | {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id} | case.keys
    )
    if case.family == "gpt2":
        keys = {
            key: value
            for key, value in keys.items()
            if key not in ("intermediate_size", "num_key_value_heads")
        }
    if case.family == "gemma3":
        keys = {"text_config": keys, "vision_config": VISION}
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(case.family, **keys)
    )
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        is_gain = tensor.dim() == 1 and name.endswith("weight") and not case.family.startswith("gemma")
        tensor.normal_(float(is_gain), 0.15)  # so that attention is far from even
    model.generation_config.eos_token_id = tokenizer.convert_tokens_to_ids(["</s>", END_TURN])
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


@dataclass
class GgufChecks(Checks):
    server: str = ""
    text: str = ""

    def same_ids(self, what: str, theirs: list[int], ours: list[int]) -> None:
        self.report(theirs == ours, f"the {len(ours)} token ids of {what}")
        if theirs != ours:
            first = next((i for i, (a, b) in enumerate(zip(theirs, ours, strict=False)) if a != b), 0)
            self.measure(
                f"from {first} on: ours {ours[first : first + 8]}, llama.cpp's {theirs[first : first + 8]}"
            )

    def same_tokenizer(self, server: LlamaServer, tokenizer: Any, start: str = "") -> None:
        text = AWKWARD + self.text
        self.same_ids("a text", server.encode(start + text), tokenizer(text, verbose=False)["input_ids"])
        if tokenizer.chat_template:
            ours = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
            self.same_ids("a chat", server.encode_chat(CHAT), ours)

    def tiny(self, case: Case) -> None:
        folder = self.lockstep.folder
        save_tiny_model(folder / "base", case, STYLES[case.tokenizer](5 * AWKWARD + self.text))
        tokens = np.random.default_rng(0).integers(900, size=max(case.lengths) + 16)
        with h5py.File(folder / "train.h5", "w") as file:
            file["tokens"] = tokens
        sections: Json = {"output": "run", "data": {"train": "train.h5", "seq_len": 8}}
        sections |= {"train": {"steps": 1, "batch_size": 1}, "optimizer": {"lr": 0.01}}
        self.lockstep.run("train", self.lockstep.config(folder / "base", sections))
        self.lockstep.run("export", "run", "model.gguf", *case.options)

        tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "run/model")
        model = transformers.AutoModelForCausalLM.from_pretrained(folder / "run/model")
        letter = tokenizer.convert_tokens_to_ids("a")
        with serving(self.server, folder / "model.gguf", case.context) as server, torch.no_grad():
            self.same_tokenizer(server, tokenizer, case.prompt_start)
            gap = 0.0
            for length in case.lengths:
                prompt = tokens[:length].tolist()
                expected = model(torch.tensor([prompt])).logits[0, -1].log_softmax(-1).tolist()
                # It reports nothing for a token that ends within a character.
                (step,) = server.forced(prompt, letter, n_probs=len(expected))["completion_probabilities"]
                gap = max(gap, *(abs(top["logprob"] - expected[top["id"]]) for top in step["top_logprobs"]))
            self.report(gap <= case.tolerance, f"log-probabilities are within {gap:.1e} of transformers'")
            ends = [*model.generation_config.eos_token_id, letter]
            stops = [server.forced([letter], token)["stop_type"] for token in ends]
            self.report(stops == ["eos", "eos", "limit"], f"its two end tokens and a letter stop by {stops}")

    def tuned_chat(self, model: Path) -> None:
        lockstep = self.lockstep
        chats = make_chats(42)
        lockstep.write("train.jsonl", as_jsonl(chats[:40]))
        lockstep.run("prepare", "chat", "train.jsonl", "-o", "train.h5", "--tokenizer", model)
        sections: Json = {"output": "run", "data": {"train": "train.h5"}, "finetune": {"lora": {"rank": 8}}}
        sections |= {"train": {"steps": 10, "batch_size": 4}, "optimizer": {"lr": 2e-3}}
        lockstep.run("train", lockstep.config(model, sections))
        lockstep.run("export", "run", "fp32.gguf")
        lockstep.run("export", "run", "q8_0.gguf", "--quantize", "q8_0")
        prompts = lockstep.write("prompts.jsonl", as_jsonl([*chats[40:], CHAT]))
        options = ("--chat", "--temperature", 0, "--max-tokens", REPLY_LIMIT, "--device", "cpu")
        replies = list(map(json.loads, lockstep.lines("generate", "run", "--prompts", prompts, *options)))

        with serving(self.server, lockstep.folder / "fp32.gguf", 1024) as server:
            self.same_tokenizer(
                server, transformers.AutoTokenizer.from_pretrained(lockstep.folder / "run/model")
            )
            for reply in replies:
                theirs = server.complete(server.encode_chat(reply["messages"]), REPLY_LIMIT)
                ended = (reply["end"], theirs["stop_type"]) == ("end_token", "eos")
                holds = ended and theirs["tokens"][:-1] == reply["tokens"]
                self.report(
                    holds, f"our {len(reply['tokens'])} greedy tokens, then the end: {theirs['content']!r}"
                )
        with serving(self.server, lockstep.folder / "q8_0.gguf", 1024) as server:
            for reply in replies:
                request = GREEDY | {"messages": reply["messages"], "max_tokens": REPLY_LIMIT}
                (choice,) = server.ask("/v1/chat/completions", request)["choices"]
                text = choice["message"]["content"]
                likeness = "the same" if text == reply["text"] else "another"
                self.report(
                    choice["finish_reason"] == "stop", f"q8_0 ends {likeness} reply by itself: {text!r}"
                )
