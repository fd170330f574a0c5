"""Continues the prompts of generation_cases.py greedily with float64 transformers: results/generation.json.

A quantized case runs on the weights that the `gguf` package restores from its blocks.
"""

import json
import tempfile
from pathlib import Path

import gguf
import numpy as np
import torch
import transformers

import cases
from generation_cases import MODELS, NEW_TOKENS, PROMPTS, QUANTIZED, weights

# Far above FP32's rounding, so that every correct implementation takes the same tokens.
LEAST_MARGIN = 2e-4
OF_TABLES = gguf.GGMLQuantizationType.Q8_0


def restored(config, format):
    """Blocks run along a layer's inputs, which GPT-2's files hold in the first axis."""
    kind = gguf.GGMLQuantizationType[format.upper()]
    turn = np.transpose if config["model_type"] == "gpt2" else np.asarray
    tensors = weights(config)
    for name, array in tensors.items():
        if array.ndim == 2 and (".h." in name or ".layers." in name):
            blocks = gguf.quantize(np.ascontiguousarray(turn(array)), kind)
            tensors[name] = np.ascontiguousarray(turn(gguf.dequantize(blocks, kind)))
        elif name.endswith(("wte.weight", "embed_tokens.weight", "lm_head.weight")):
            tensors[name] = gguf.dequantize(gguf.quantize(array, OF_TABLES), OF_TABLES)
    return tensors


def load(config, tensors, dtype):
    with tempfile.TemporaryDirectory() as folder:
        cases.write_model(Path(folder), config, tensors)
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, output_loading_info=True
        )
    assert not any(report.values()), report
    return model


def continuations(config, tensors, with_margins=False):
    model, narrow = (load(config, tensors, dtype) for dtype in (torch.float64, torch.bfloat16))
    tokens, margins, bf16_error = [], [], 0
    for prompt in PROMPTS:
        ids = torch.tensor([list(prompt.encode())])
        ids = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=NEW_TOKENS)
        logits, rounded = (each(ids[:, :-1]).logits[0, -NEW_TOKENS:] for each in (model, narrow))
        best, second = logits.topk(2).values.T
        assert (best - second).min() > LEAST_MARGIN, config
        tokens.append(ids[0, -NEW_TOKENS:].tolist())
        margins.append([round(margin, 2) for margin in (best - second).tolist()])
        bf16_error = max(bf16_error, round((logits - rounded).abs().max().item(), 3))
    return {"tokens": tokens} | ({"margins": margins, "bf16_error": bf16_error} if with_margins else {})


def main():
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    results = {name: continuations(config, weights(config), True) for name, config in MODELS.items()}
    for name, format in QUANTIZED:
        results[f"{name} {format}"] = continuations(MODELS[name], restored(MODELS[name], format))
        assert results[f"{name} {format}"]["tokens"] != results[name]["tokens"], "the rounding does not show"
    lines = ",\n".join(f"{json.dumps(case)}: {json.dumps(result)}" for case, result in results.items())
    (cases.RESULTS / "generation.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main()
