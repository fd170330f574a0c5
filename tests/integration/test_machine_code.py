"""What the compiled CUDA kernels show of their speed: spills, tensor cores, and the width of accesses."""

import re
from dataclasses import dataclass

import pytest

from harness import BIN
from machine_code import read_kernels

PLANTED = BIN.parent / "lib/liblockstep_planted_kernels.a"
WIDE = 16

pytestmark = pytest.mark.skipif(not PLANTED.exists(), reason="a build without CUDA has no kernels")


@dataclass
class Streams:
    """A kernel that memory bounds, with the number of bulk operands that it reads and writes.

    Unrolling repeats wide accesses, so one narrow operand could hide among them. Narrow instructions are
    therefore capped too: `narrow` is how many there may be, and `why` says what they move.
    """

    reads: int
    writes: int
    narrow: int = 0
    why: str = ""


ANY_ARRAY = "tails, strides and misaligned operands, which are branches of the same kernel"
BLOCK_SUMS = "a block's sums"
CHANNEL_NUMBERS = "statistics and partial sums, once for each thread, and whether a sample is present"
ROW_NUMBERS = "a few numbers for each row"
TOKEN_IDS = "token ids and sort keys"
STREAMING = {
    "activation_backward": Streams(2, 1),
    "activation_backward_summing": Streams(2, 1, 1, BLOCK_SUMS),
    "activation_forward": Streams(1, 1),
    "adamw": Streams(4, 3, 6, "the step's state, and a 16-bit copy that is 2 of an element's 30 bytes"),
    "add_channel_bias": Streams(2, 1),
    "add_packs": Streams(2, 1),
    "add_partials": Streams(2, 1, 4, TOKEN_IDS),
    "argmax_rows": Streams(1, 0, 33, ANY_ARRAY),
    "cast_packs": Streams(2, 1),
    "clear_ends_of_rows": Streams(0, 1, 5, "a sample's length, or the search for the last packed row"),
    "copy_to_rows": Streams(1, 1),
    "dequantize_slices": Streams(0, 1, 13, "blocks of 18 and 34 bytes, which are aligned to two"),
    "drop_elements": Streams(1, 1, 4, "the generator's counters"),
    "drop_packed_rows": Streams(1, 1, 6, "the generator's counters, and a token's place"),
    "evaluate_octets": Streams(3, 1, 117, ANY_ARRAY),
    "gather_rows": Streams(1, 1, 1, TOKEN_IDS),
    "head_norm": Streams(2, 1),
    "head_norm_backward": Streams(3, 1, 1, BLOCK_SUMS),
    "join_parts": Streams(1, 1),
    "logit_gradient": Streams(1, 1, 3, ROW_NUMBERS),
    "logit_stats": Streams(1, 0, 5, ROW_NUMBERS),
    "logit_stats_and_gradient": Streams(1, 1, 5, ROW_NUMBERS),
    "measure_channels": Streams(1, 0, 28, CHANNEL_NUMBERS),
    "move_units": Streams(1, 1),
    "norm_backward": Streams(4, 4, 2, ROW_NUMBERS),
    "norm_forward": Streams(4, 2, 2, ROW_NUMBERS),
    "normalise_strips": Streams(3, 1, 20, CHANNEL_NUMBERS),
    "normalise_strips_backward": Streams(3, 1, 36, CHANNEL_NUMBERS),
    "one_hot_octets": Streams(0, 1, 16, "a row's class, and the tail"),
    "pool_averages": Streams(1, 1),
    "pool_maxima": Streams(1, 2),
    "reduce_by_blocks": Streams(1, 0, 46, ANY_ARRAY),
    "reduce_by_octets": Streams(2, 1, 184, ANY_ARRAY),
    "reward_winners": Streams(2, 1),
    "rotate_heads": Streams(4, 2),
    "softmax_backward_rows": Streams(2, 1, 136, ANY_ARRAY),
    "softmax_rows": Streams(1, 1, 120, ANY_ARRAY),
    "sum_channel_gradients": Streams(2, 0, 36, CHANNEL_NUMBERS),
    "sum_columns": Streams(1, 0, 2, BLOCK_SUMS),
    "sum_runs": Streams(1, 1, 8, TOKEN_IDS),
    "sum_squares": Streams(1, 0, 1, BLOCK_SUMS),
    "swiglu_backward": Streams(3, 2),
    "swiglu_forward": Streams(2, 1),
    "top_logit": Streams(1, 0, 5, ROW_NUMBERS),
    "widen_images": Streams(1, 1),
}

SMALL = "it moves a few numbers for each row or group"
ATTENTION = "arithmetic bounds it"
FLASH = {"flash_forward", "flash_key_value_gradients", "flash_prompt", "flash_query_gradients"}
DIRECT_CONVOLUTION = "arithmetic bounds it, and it runs only where cuDNN refuses"
ONCE_A_PASS = "it runs once in a pass, and a warp's accesses lie side by side"
FILTERS = "it permutes the taps of filters, which are small beside the images"
EXEMPT = {
    **dict.fromkeys(FLASH, ATTENTION),
    "attend_to_cache": "generation only: each lane has one key of a page, and a warp reads them side by side",
    "convolve_directly": DIRECT_CONVOLUTION,
    "copy_clamped_lengths": SMALL,
    "count_correct": SMALL,
    "draw_seed": "it writes two numbers",
    "forward": ATTENTION,
    "gather_input_gradient": DIRECT_CONVOLUTION,
    "key_value_gradients": ATTENTION,
    "merge_tiles": "it sorts one key for each token",
    "move_tiles": "it transposes through shared memory, and a warp's accesses lie side by side both ways",
    "pool_group_gradients": SMALL,
    "pool_group_moments": SMALL,
    "pool_texts": ONCE_A_PASS,
    "quantized_product": "generation only: blocks of 18 and 34 bytes are aligned to two",
    "query_gradients": ATTENTION,
    "reduce_by_threads": "the fallback for outputs that do not come in runs of eight",
    "revise_state": "it is one thread",
    "sort_tiles": "it sorts one key for each token",
    "stage_weight": FILTERS,
    "store_in_cache": "generation only: it scatters the new tokens' keys down a page's columns",
    "store_weight_gradient": FILTERS,
    "sum_weight_gradient": DIRECT_CONVOLUTION,
    "token_loss": SMALL,
    "unpool_texts": ONCE_A_PASS,
}

# The variants for operands that do not divide into aligned packs.
SCALAR_FALLBACK = re.compile(r"Pack<[\w ]+, 1>|^<unsigned (int|short)>$")


def local_memory_problems(kernels):
    return [
        f"{kernel} has {kernel.local_bytes} bytes of local memory" for kernel in kernels if kernel.local_bytes
    ]


def width_problems(kernel, wanted):
    for verb, counts, operands in (
        ("reads", kernel.loads, wanted.reads),
        ("writes", kernel.stores, wanted.writes),
    ):
        if counts[WIDE] < operands:
            yield f"{kernel} {verb} {operands} operands in {counts[WIDE]} accesses of {WIDE} bytes"
    narrow = sum(count for size, count in (kernel.loads + kernel.stores).items() if size < WIDE)
    if narrow > wanted.narrow:
        yield f"{kernel} has {narrow} narrow accesses, and may have {wanted.narrow}"


def access_problems(kernels, streaming, exempt):
    names = {kernel.name for kernel in kernels}
    problems = [f"{name} is in neither STREAMING nor EXEMPT" for name in names - {*streaming, *exempt}]
    problems += [f"{name} is no kernel" for name in {*streaming, *exempt} - names]
    for name in names & streaming.keys():
        variants = [kernel for kernel in kernels if kernel.name == name]
        aligned = [kernel for kernel in variants if not SCALAR_FALLBACK.search(kernel.arguments)]
        for dtype in ("", "<float", "<__nv_bfloat16"):
            if any(dtype in k.arguments for k in variants) and not any(dtype in k.arguments for k in aligned):
                problems.append(f"{name}{dtype} has only a scalar variant")
        for kernel in aligned:
            problems += width_problems(kernel, streaming[name])
    return sorted(problems)


def compiled(path):
    kernels = read_kernels(path)
    if not read_kernels(PLANTED):
        pytest.skip("the build has no code for sm_90")
    assert kernels
    return kernels


@pytest.fixture(scope="module")
def ours():
    return compiled(BIN / "lockstep")


@pytest.fixture(scope="module")
def planted():
    return compiled(PLANTED)


@pytest.fixture
def needs_ptx(planted):
    if planted[0].loads is None:
        pytest.skip("the build has no PTX for sm_90")


def test_no_kernel_spills_or_uses_local_memory(ours):
    assert local_memory_problems(ours) == []


@pytest.mark.parametrize("sm", [80, 90])
def test_flash_attention_runs_on_tensor_cores_within_its_registers(sm):
    kernels = read_kernels(BIN / "lockstep", sm)
    if not kernels:
        pytest.skip(f"the build has no code for sm_{sm}")
    flash = [kernel for kernel in kernels if kernel.name in FLASH]
    assert {kernel.name for kernel in flash} == FLASH
    assert [kernel for kernel in kernels if kernel.hmma] == flash
    assert local_memory_problems(flash) == []


def test_a_spill_and_an_indexed_array_are_caught(planted):
    assert sorted(problem.split()[0] for problem in local_memory_problems(planted)) == [
        "indexes_an_array",
        "spills",
    ]


@pytest.mark.usefixtures("needs_ptx")
def test_kernels_that_memory_bounds_move_16_bytes_at_a_time(ours):
    assert access_problems(ours, STREAMING, EXEMPT) == []
    assert all(wanted.why for wanted in STREAMING.values() if wanted.narrow)


@pytest.mark.usefixtures("needs_ptx")
def test_narrow_accesses_and_unclassified_kernels_are_caught(planted):
    copies = dict.fromkeys(
        ["sound", "loads_narrowly", "stores_narrowly", "loads_one_operand_narrowly"], Streams(1, 1)
    )
    assert access_problems(planted, copies, {"spills": "", "renamed": ""}) == [
        "indexes_an_array is in neither STREAMING nor EXEMPT",
        "loads_narrowly has 2 narrow accesses, and may have 0",
        "loads_narrowly reads 1 operands in 0 accesses of 16 bytes",
        "loads_one_operand_narrowly has 4 narrow accesses, and may have 0",
        "renamed is no kernel",
        "stores_narrowly has 1 narrow accesses, and may have 0",
        "stores_narrowly writes 1 operands in 0 accesses of 16 bytes",
    ]
