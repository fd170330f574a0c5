"""The data of task_cases.py. A kind takes a generator and a number of rows, and gives a file's datasets."""

import numpy as np

import cases
from cases import IGNORED, LENGTH, VOCABULARY

# With batches of 7, an epoch ends on 2 samples and an evaluation on 4.
ROWS = {"train": 30, "eval": 11}
CLASSES = 5
COLUMNS = 9

SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
PAD, _, CLS, SEP, MASK = range(len(SPECIAL_TOKENS))
WORDS = SPECIAL_TOKENS + [f"w{token}" for token in range(len(SPECIAL_TOKENS), VOCABULARY)]


def images(*shape, dtype=np.uint8):
    """Each class is a pattern under noise."""

    def make(random, rows):
        labels = random.randint(CLASSES, size=rows)
        patterns = cases.generator("patterns").uniform(size=(CLASSES, *shape))
        pixels = 0.4 * patterns[labels] + 0.6 * random.uniform(size=(rows, *shape))
        return {"inputs": (pixels * (255 if dtype == np.uint8 else 1)).astype(dtype), "labels": labels}

    return make


def table(random, rows):
    """Columns of unlike means and spreads, and targets of every kind that depend on them."""
    normal = random.normal(size=(rows, COLUMNS))
    scores = normal @ cases.generator("table").normal(0, 0.5, (COLUMNS, CLASSES))
    shares = np.exp(scores) * (scores >= np.sort(scores)[:, 1:2])  # One is 0, which has no logarithm.
    return {
        "inputs": (normal * np.linspace(0.5, 2, COLUMNS) + np.linspace(-1, 1, COLUMNS)).astype(np.float32),
        "labels": scores.argmax(1),
        "value": scores[:, 0].astype(np.float32),
        "values": scores.astype(np.float32),
        "flags": (scores > 0.3).astype(np.uint8),
        "shares": (shares / shares.sum(1, keepdims=True)).astype(np.float32),
    }


def tagged_images(random, rows):
    return images(3, 20, 18)(random, rows) | {"labels": table(random, rows)["flags"]}


def texts(random, rows, length=LENGTH):
    """Tokens between [CLS] and [SEP], and their attention mask. The first row has no padding."""
    lengths = random.randint(3, length + 1, size=rows)
    lengths[0] = length
    tokens = cases.tokens(random, (rows, length)) % (VOCABULARY - MASK - 1) + MASK + 1
    tokens[:, 0], tokens[np.arange(rows), lengths - 1] = CLS, SEP
    mask = np.arange(length) < lengths[:, None]
    return np.where(mask, tokens, PAD).astype(np.int32), mask.astype(np.uint8)


def masked_texts(random, rows):
    """Every fourth row has no target, and some targets are not hidden."""
    tokens, mask = texts(random, rows)
    chosen = (tokens > MASK) & (random.uniform(size=tokens.shape) < 0.4)
    chosen[2::4] = False
    inputs = np.where(chosen & (random.uniform(size=tokens.shape) < 0.6), MASK, tokens)
    return {"tokens": inputs, "attention_mask": mask, "labels": np.where(chosen, tokens, IGNORED)}


def labelled_texts(random, rows):
    tokens, mask = texts(random, rows)
    types = mask * (np.arange(LENGTH) >= mask.sum(1, keepdims=True) // 2)
    return {"tokens": tokens, "attention_mask": mask, "token_type_ids": types, "labels": tokens[:, 1] % 3}


def ragged_texts(random, rows):
    tokens, mask = texts(random, rows)
    ragged = np.array([row[:length] for row, length in zip(tokens, mask.sum(1), strict=True)], dtype=object)
    return {"tokens": ragged, "labels": (mask.mean(1) * 2 - 1).astype(np.float32)}


def pairs(random, rows):
    (tokens, mask), (second, second_mask) = texts(random, rows), texts(random, rows)
    second[:, 1] = tokens[:, 1]
    first = {"tokens": tokens, "attention_mask": mask}
    return first | {"pair_tokens": second, "pair_attention_mask": second_mask}


def triplets(random, rows):
    tokens, mask = texts(random, rows)
    return pairs(random, rows) | {"negative_tokens": tokens, "negative_attention_mask": mask}


KINDS = {
    "table": table,
    "grey": images(6, 5),
    "small_colour": images(4, 5, 3),
    "channels_last": images(10, 9, 3),
    "channels_first": images(3, 20, 18),
    "float_images": images(3, 10, 9, dtype=np.float32),
    "tagged_images": tagged_images,
    "masked_texts": masked_texts,
    "labelled_texts": labelled_texts,
    "ragged_texts": ragged_texts,
    "pairs": pairs,
    "triplets": triplets,
}


def datasets(kind, split):
    """What train.h5 or eval.h5 holds. Other kinds are those of cases.py."""
    if kind not in KINDS:
        return cases.data_files(kind, split)[f"{split}.h5"]
    if (kind, split) == ("masked_texts", "eval"):
        # Only on its training data does a model get enough right for its accuracy to tell anything.
        return {name: array[: ROWS[split]] for name, array in datasets(kind, "train").items()}
    return KINDS[kind](cases.generator(f"{kind} {split}"), ROWS[split])
