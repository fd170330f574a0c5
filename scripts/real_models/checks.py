"""The comparisons. Each prints its figures, and counts what fell short."""

import json
import math
import shutil
from dataclasses import dataclass
from pathlib import Path

from chats import as_jsonl, make_chats, make_pairs
from program import Json, Lockstep
from reference import Reference

LOSS_TOLERANCE = 1e-4
# Merging rounds each weight once more, and FP32 resolves logits near 100 to 1e-5.
LOGIT_TOLERANCE = 2e-3
GREEDY_TOKENS = 50
SEQ_LEN = 256
FORMATS = ("q8_0", "q4_0")
STEPS, BATCH_SIZE, HELD_OUT = 4, 4, 8


@dataclass
class Checks:
    lockstep: Lockstep
    failures: int = 0

    def report(self, holds: bool, text: str) -> None:
        self.failures += not holds
        print(f"  {'ok' if holds else 'FAILED':6} {text}", flush=True)

    def measure(self, text: str) -> None:
        print(f"  {'':6} {text}", flush=True)

    def same_loss(self, what: str, ours: float, theirs: float) -> None:
        gap = abs(ours - theirs)
        self.report(gap <= LOSS_TOLERANCE, f"{what}: {ours:.6f}, transformers {theirs:.6f}, apart {gap:.1e}")

    def same_tokens(self, model: Path, reference: Reference, prompt: str, *options: str) -> float:
        """Returns the tokens a second."""
        ours = self.lockstep.greedy(model, prompt, GREEDY_TOKENS, *options)
        theirs = reference.greedy(prompt, GREEDY_TOKENS, as_chat="--chat" in options)
        text = reference.tokenizer.decode(theirs, clean_up_tokenization_spaces=False)
        holds = (ours.tokens, ours.text) == (theirs, text)
        self.report(holds, f"transformers' {len(theirs)} greedy tokens: {prompt!r} -> {ours.text!r}")
        if not holds:
            self.measure(f"ours {ours.tokens}, theirs {theirs}")
        return ours.tokens_per_s

    def pretrained(self, model: Path, text: str, tokens: int, prompt: str, *options: str) -> None:
        """Leaves the text in text.h5. The options are generate's."""
        reference = Reference(model)
        excerpt = reference.tokenizer.decode(reference.encode(text[: 20 * tokens])[: tokens + 1])
        file = self.lockstep.write("text.txt", excerpt)
        self.lockstep.run("prepare", "text", file, "-o", "text.h5", "--tokenizer", model)
        data = {"eval": "text.h5", "seq_len": SEQ_LEN}
        loss, samples = self.lockstep.loss(model, data), reference.stream_samples(excerpt, SEQ_LEN)
        self.same_loss(f"loss on {len(samples) * SEQ_LEN} tokens", loss, reference.loss(samples))

        speed = self.same_tokens(model, reference, prompt, *options)
        self.measure(f"fp32: perplexity {math.exp(loss):.3f}, generates {speed:.1f} tokens/s")
        for name in FORMATS:
            rounded = self.lockstep.loss(model, data, f"finetune.quantize={name}")
            speed = self.lockstep.greedy(
                model, prompt, GREEDY_TOKENS, *options, "--quantize", name
            ).tokens_per_s
            cost = f"{math.exp(rounded):.3f} ({math.expm1(rounded - loss):+.2%})"
            self.measure(f"{name}: perplexity {cost}, generates {speed:.1f} tokens/s")

    def chat_finetune(self, model: Path) -> None:
        """Leaves the training chats in chats.h5."""
        chats = make_chats(HELD_OUT + STEPS * BATCH_SIZE)
        held_out = chats[:HELD_OUT]
        for name, some in (("chats", chats[HELD_OUT:]), ("held-out", held_out)):
            file = self.lockstep.write(f"{name}.jsonl", as_jsonl(some))
            self.lockstep.run("prepare", "chat", file, "-o", f"{name}.h5", "--tokenizer", model)
        data = {"eval": "held-out.h5"}
        before = self.lockstep.loss(model, data)
        run, tuned = self.lockstep.folder / "run", self.lockstep.folder / "tuned"
        training = {"train": {"steps": STEPS, "batch_size": BATCH_SIZE}, "optimizer": {"lr": 1e-4}}
        self.lockstep.train(model, training | {"output": str(run), "data": data | {"train": "chats.h5"}})
        after = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["eval_loss"]
        self.report(
            after < before, f"{STEPS} steps on two ranks take held-out loss from {before:.4f} to {after:.4f}"
        )

        self.lockstep.run("export", run, tuned)
        reference = Reference(tuned)
        self.report(not reference.complaints, f"missing or unexpected keys: {reference.complaints or 'none'}")
        samples = [reference.chat_sample(chat) for chat in held_out]
        original = Reference(model)
        self.report(
            samples == [original.chat_sample(chat) for chat in held_out],
            "the export's tokenizer and chat template give the original's ids",
        )
        theirs = reference.loss(samples)
        self.same_loss("held-out loss of the run", after, theirs)
        self.same_loss("held-out loss of the export", self.lockstep.loss(tuned, data), theirs)
        self.same_tokens(tuned, reference, held_out[0][0]["content"], "--chat")
        for folder in (run, tuned):
            shutil.rmtree(folder)

    def preferences(self, model: Path) -> None:
        pairs = self.lockstep.write("pairs.jsonl", make_pairs(120))
        outputs = ("-o", "pairs.h5", "--eval-output", "held-pairs.h5", "--eval-fraction", "0.2")
        self.lockstep.run("prepare", "preferences", pairs, *outputs, "--tokenizer", model)
        run = self.lockstep.folder / "run"
        sections: Json = {"output": str(run), "loss": {"type": "dpo"}, "finetune": {"lora": {"rank": 16}}}
        sections |= {"data": {"train": "pairs.h5", "eval": "held-pairs.h5"}, "optimizer": {"lr": 3e-4}}
        self.lockstep.train(model, sections | {"train": {"epochs": 1, "batch_size": 8}})
        first, *_, last = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        margin, accuracy = last["eval_model/margin"], last["eval_accuracy"]
        self.report(abs(first["loss"] - math.log(2)) < 1e-5, f"DPO starts at {first['loss']:.6f}")
        self.report(
            margin > 0 and accuracy > 0.5,
            f"DPO takes the held-out margin from 0 to {margin:.3f}, and ranks {accuracy:.0%} rightly",
        )
        shutil.rmtree(run)

    def lora(self, model: Path, data: Json, tensor: int) -> None:
        run, adapter, merged = (self.lockstep.folder / name for name in ("run", "adapter", "merged"))
        sections = {"output": str(run), "data": data, "parallel": {"tensor": tensor}}
        training = {"train": {"steps": 2, "batch_size": 2}, "optimizer": {"lr": 1e-3}}
        self.lockstep.train(model, sections | training | {"finetune": {"lora": {"rank": 8}}})
        self.lockstep.run("export", run, adapter, "--adapter")
        self.lockstep.run("export", run, merged)

        reference = Reference(model)
        ids = reference.encode("Stock report: valve 12 is in aisle V. Speak, good citizens.")
        base = reference.logits(ids)
        strays = reference.attach(adapter)
        self.report(
            not strays, f"LoRA, parallel.tensor={tensor}: keys that PEFT misses or skips: {strays or 'none'}"
        )
        adapted = reference.logits(ids)
        gap, effect = (
            float((adapted - other).abs().max()) for other in (Reference(merged).logits(ids), base)
        )
        self.report(
            gap <= LOGIT_TOLERANCE and effect > 100 * LOGIT_TOLERANCE,
            f"PEFT's logits are within {gap:.1e} of the merged export's; the base's are {effect:.1f} away",
        )
        for folder in (run, adapter, merged):
            shutil.rmtree(folder)
