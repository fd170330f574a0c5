"""What transformers and PEFT make of a model's folder, in FP32."""

from pathlib import Path
from typing import Any

import peft
import torch
import transformers

from chats import Chat

# The tokens of a sample, and the positions of those that are predicted.
Sample = tuple[list[int], range]


class Reference:
    def __init__(self, folder: Path) -> None:
        library: Any = transformers
        library.logging.set_verbosity_error()
        library.logging.disable_progress_bar()
        torch.set_grad_enabled(False)
        self.tokenizer = library.AutoTokenizer.from_pretrained(folder)
        self.model, report = library.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
        self.complaints: dict[str, object] = {kind: keys for kind, keys in report.items() if keys}

    def attach(self, adapter: Path) -> set[str]:
        """Returns the tensors that only one of PEFT's model and the adapter's file has."""
        library: Any = peft
        self.model = library.PeftModel.from_pretrained(self.model, adapter).eval()
        return set(library.get_peft_model_state_dict(self.model)) ^ set(library.load_peft_weights(adapter))

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer(text)["input_ids"])

    def encode_chat(self, chat: Chat) -> list[int]:
        is_open = chat[-1]["role"] == "user"
        encoded = self.tokenizer.apply_chat_template(chat, add_generation_prompt=is_open, return_dict=True)
        return list(encoded["input_ids"])

    def stream_samples(self, text: str, length: int) -> list[Sample]:
        ids = [*self.encode(text), self.tokenizer.eos_token_id]
        starts = range(0, len(ids) - length, length)
        return [(ids[start : start + length + 1], range(1, length + 1)) for start in starts]

    def chat_sample(self, chat: Chat) -> Sample:
        """The last turn is predicted, up to the token that ends it."""
        ids, first = self.encode_chat(chat), len(self.encode_chat(chat[:-1]))
        return ids, range(first, ids.index(self.tokenizer.eos_token_id, first) + 1)

    def logits(self, ids: list[int]) -> Any:
        return self.model(torch.tensor([ids]), use_cache=False).logits[0]

    def loss(self, samples: list[Sample]) -> float:
        total = 0.0
        for ids, targets in samples:
            scores = self.logits(ids[:-1]).double().log_softmax(-1)
            total -= sum(float(scores[position - 1, ids[position]]) for position in targets)
        return total / sum(len(targets) for _, targets in samples)

    def greedy(self, prompt: str, count: int, as_chat: bool) -> list[int]:
        """Without the token that ends the text."""
        ids = self.encode_chat([{"role": "user", "content": prompt}]) if as_chat else self.encode(prompt)
        inputs = torch.tensor([ids])
        output = self.model.generate(
            inputs, attention_mask=torch.ones_like(inputs), do_sample=False, max_new_tokens=count
        )
        tokens: list[int] = output[0, len(ids) :].tolist()
        return tokens[:-1] if tokens[-1] == self.tokenizer.eos_token_id else tokens
