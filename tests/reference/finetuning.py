"""A case's `finetune` section, carried out with PyTorch, PEFT and the `gguf` package."""

import ctypes
import re

import numpy as np
import torch
from transformers.pytorch_utils import Conv1D

import cases

SEED = 0  # Lockstep's default.


def philox(key, counter):
    """Philox4x32-10, on a counter of one word."""
    low, high = key % 2**32, key >> 32
    words = [counter, 0, 0, 0]
    for _ in range(10):
        first, second = 0xD2511F53 * words[0], 0xCD9E8D57 * words[2]
        words = [second >> 32 ^ words[1] ^ low, second % 2**32, first >> 32 ^ words[3] ^ high, first % 2**32]
        low, high = (low + 0x9E3779B9) % 2**32, (high + 0xBB67AE85) % 2**32
    return words


def seeded_normals(name, count):
    """The standard normal numbers from which Lockstep makes a fresh tensor of this name."""
    xxh64 = ctypes.CDLL("libxxhash.so.0").XXH64
    xxh64.argtypes, xxh64.restype = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64], ctypes.c_uint64
    key = xxh64(name.encode(), len(name), SEED)
    words = np.array([philox(key, group) for group in range((count + 3) // 4)]).reshape(-1, 2)
    uniform = ((words >> 9) + 0.5) / 2**23
    radius, angle = np.sqrt(-2 * np.log(uniform[:, :1])), 2 * np.pi * uniform[:, 1:]
    return (radius * np.hstack([np.cos(angle), np.sin(angle)])).ravel()[:count]


def initial_adapters(weights):
    """A has the variance of PEFT's own uniform draw, and B is zero."""
    adapters = {}
    for name, weight in weights.items():
        if "lora_A" in name:
            normals = seeded_normals(name, weight.numel()).reshape(weight.shape)
            adapters[name] = normals / np.sqrt(3 * weight.shape[1])
        if "lora_B" in name:
            adapters[name] = np.zeros(weight.shape)
    return adapters


def quantize_frozen_layers(model, case):
    import gguf

    kind = gguf.GGMLQuantizationType[case.finetune["quantize"].upper()]
    for name, layer in model.base_model.named_modules():
        if isinstance(layer, torch.nn.Linear | Conv1D) and not re.search(case.trains, f"{name}.weight"):
            by_output = layer.weight.data.T if isinstance(layer, Conv1D) else layer.weight.data
            if by_output.shape[1] % 32 == 0:
                blocks = gguf.quantize(by_output.float().contiguous().numpy(), kind)
                by_output.copy_(torch.tensor(gguf.dequantize(blocks, kind)))


def with_adapters(model, lora):
    import peft

    config = peft.LoraConfig(
        r=lora["rank"],
        lora_alpha=lora["alpha"],
        target_modules=lora.get("targets", "all-linear"),
        fan_in_fan_out=model.config.model_type == "gpt2",
    )
    return peft.get_peft_model(model, config)


def prepare(model, case):
    """The model to train, and its trained weights under Lockstep's names."""
    if "quantize" in case.finetune:
        quantize_frozen_layers(model, case)
    if "lora" in case.finetune:
        model = with_adapters(model, case.finetune["lora"])
    weights = {
        re.sub(r"^base_model\.model\.|\.default|\.base_layer", "", name): weight
        for name, weight in model.named_parameters()
    }
    for name, weight in weights.items():
        weight.requires_grad_(bool(re.search(case.trains, name)))
    return model, {name: weight for name, weight in weights.items() if weight.requires_grad}


def outcome(model, case, initial, trained):
    """Fingerprints of the adapters and of the merged model, and checksums of what training left alone."""
    merged = model.merge_and_unload() if "lora" in case.finetune else model
    final = {name: weight.detach().double().numpy() for name, weight in merged.named_parameters()}
    changed = {re.sub(r"\.lora_[AB]", "", name) for name in trained}
    return {
        "adapters": {name: cases.fingerprint(name, 0, trained[name]) for name in trained if "lora_" in name},
        "frozen": {name: cases.checksum(final[name]) for name in final if name not in changed},
        "weights": {name: cases.fingerprint(name, initial[name], final[name]) for name in final},
    }
