"""Preference tuning and distillation of the tiny Llama: their settings and their data."""

import numpy as np

import cases
from variants import ALL_CASES

PAIR_LENGTH = 48
LORA = {"lora": {"rank": 3, "alpha": 5}}
TEACHER = cases.GPT2 | {"n_layer": 3, "n_positions": 160}

TUNING = {
    "dpo": {"loss": {"type": "dpo"}},
    "dpo_lora": {"loss": {"type": "dpo", "beta": 0.3}, "finetune": LORA},
    "ipo": {"loss": {"type": "ipo", "beta": 0.5}},
    "simpo": {"loss": {"type": "simpo"}},
    "orpo": {"loss": {"type": "orpo", "beta": 0.4}},
    "distill": {"loss": {"type": "distill", "teacher": "teacher", "temperature": 2, "weight": 0.7}},
}
STUDENT = ALL_CASES["llama_uneven"].model


def pairs(split):
    """Each is a prompt, a chosen answer and a rejected one. The chosen ones count upwards more often."""
    random = cases.generator(f"preferences {split}")
    made = []
    for _ in range(30 if split == "train" else 9):
        prompt, chosen, rejected = np.clip(random.lognormal(1.6, 0.8, 3).astype(int), 1, PAIR_LENGTH // 2)
        tokens = cases.tokens(random, (prompt + chosen,)).tolist()
        made.append(
            (tokens[:prompt], tokens[prompt:], random.randint(cases.VOCABULARY, size=rejected).tolist())
        )
    return made


def pair_datasets(split):
    def padded(rows, dtype):
        return np.array([row + [0] * (PAIR_LENGTH - len(row)) for row in rows], dtype)

    datasets = {}
    for side, prefix in enumerate(("", "rejected_")):
        rows = [(prompt, answers[side]) for prompt, *answers in pairs(split)]
        datasets[f"{prefix}tokens"] = padded([prompt + answer for prompt, answer in rows], np.uint16)
        masks = [[0] * len(prompt) + [1] * len(answer) for prompt, answer in rows]
        datasets[f"{prefix}loss_mask"] = padded(masks, np.uint8)
    return datasets
