"""Writes results/quantized.txt: what the `gguf` package makes of a few awkward blocks.

A line is a name, a format, and in hexadecimal the bytes of the weights, the block and the restored weights.
"""

from pathlib import Path

import gguf
import numpy as np

FORMATS = {"q8_0": gguf.GGMLQuantizationType.Q8_0, "q4_0": gguf.GGMLQuantizationType.Q4_0}


def blocks():
    noise = np.random.default_rng(1).standard_normal(32)
    unit = noise / np.abs(noise).max()
    steps = np.arange(31) - 15
    halves = np.arange(31) % 16 - 7.5
    return {
        "normal": noise * 0.02,
        "zeros": np.zeros(32),
        "negative_zeros": -np.zeros(32),
        "largest_is_negative": [*unit[:31], -3],
        "largest_is_positive": [*unit[:31], 3],
        "equal_magnitudes": [0.5, -2, 2, *unit[:29]],
        "q8_ties": [127, *(steps + 0.5)],
        "just_under_q8_ties": [127, *np.nextafter(np.float32(steps + 0.5), np.float32(0))],
        "q4_ties": [-8, *halves],
        # Rounding the product makes these ties, which a fused multiply-add would miss.
        "q4_ties_after_rounding": [-24, *(halves * 3)],
        "q8_scale_is_a_tie": unit * 127 * (1 + 2**-11),
        "q4_scale_is_a_tie": unit * 8 * (1 + 3 * 2**-11),
        "subnormal_scale": unit * 1e-4,
        "scale_rounds_to_zero": unit * 1e-8,
        "scale_has_no_inverse": [0, *(unit[:31] * 1e-39)],
        "scale_overflows": np.where(unit < 0, -1e7, 1e7) * (1 + np.abs(unit)),
    }


def main():
    lines = []
    for name, values in blocks().items():
        weights = np.array(values, dtype="<f4")
        for label, kind in FORMATS.items():
            with np.errstate(all="ignore"):
                block = gguf.quantize(weights, kind)
                restored = gguf.dequantize(block, kind)
            fields = [array.tobytes().hex() for array in (weights, block, restored)]
            lines.append(" ".join([name, label, *fields]) + "\n")
    (Path(__file__).parent / "results" / "quantized.txt").write_text("".join(lines))


if __name__ == "__main__":
    main()
