"""What the compiled CUDA kernels show of their speed: spills, tensor cores, and the width of accesses."""

import re
from dataclasses import dataclass

import pytest

from harness import BIN, ROOT
from machine_code import read_kernels

PLANTED = BIN.parent / "lib/liblockstep_planted_kernels.a"
WIDE = 16

pytestmark = pytest.mark.skipif(not PLANTED.exists(), reason="a build without CUDA has no kernels")


@dataclass
class Streams:
    """A kernel that memory bounds, with the number of bulk operands that it reads and writes.

    Unrolling repeats wide accesses, so one narrow operand could hide among them. Narrow instructions are
    therefore capped too: `narrow` is how many there may be.
    """

    reads: int
    writes: int
    narrow: int = 0


FLASH = {"flash_forward", "flash_key_value_gradients", "flash_prompt", "flash_query_gradients"}
OTHERS_ON_TENSOR_CORES = {"grouped_on_tensor_cores", "scan_chunks", "carry_states"}

# The comment above each kernel, as docs/contributing/ops.md describes it.
PROMISE = re.compile(
    r"Accesses: (?:exempt \([^()]+\)|reads (\d+), writes (\d+)(?:, narrow (\d+) \([^()]+\))?)\. "
    r"(?:template <[^>]*> )?__global__ void (?:__launch_bounds__\([^)]*\) )?(\w+)\("
)

# The variants for operands that do not divide into aligned packs.
SCALAR_FALLBACK = re.compile(r"Pack<[\w ]+, 1>|^<unsigned (int|short)>$")


def promises(source):
    """What the comments say of each kernel: its Streams, or None if it is exempt."""
    for reads, writes, narrow, name in PROMISE.findall(re.sub(r"\s+(?:// )?", " ", source)):
        yield name, Streams(int(reads), int(writes), int(narrow or 0)) if reads else None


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


def access_problems(kernels, promised):
    names = {kernel.name for kernel in kernels}
    problems = [f"{name} lacks its `// Accesses:` comment" for name in names - promised.keys()]
    problems += [f"{name} is no kernel" for name in promised.keys() - names]
    for name in filter(promised.get, names):
        variants = [kernel for kernel in kernels if kernel.name == name]
        aligned = [kernel for kernel in variants if not SCALAR_FALLBACK.search(kernel.arguments)]
        for dtype in ("", "<float", "<__nv_bfloat16"):
            if any(dtype in k.arguments for k in variants) and not any(dtype in k.arguments for k in aligned):
                problems.append(f"{name}{dtype} has only a scalar variant")
        for kernel in aligned:
            problems += width_problems(kernel, promised[name])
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
    assert all(kernel.hmma for kernel in flash)
    assert {kernel.name for kernel in kernels if kernel.hmma} == FLASH | OTHERS_ON_TENSOR_CORES
    assert local_memory_problems(flash) == []


def test_a_spill_and_an_indexed_array_are_caught(planted):
    assert sorted(problem.split()[0] for problem in local_memory_problems(planted)) == [
        "indexes_an_array",
        "spills",
    ]


@pytest.mark.usefixtures("needs_ptx")
def test_kernels_that_memory_bounds_move_16_bytes_at_a_time(ours):
    sources = (ROOT / "kernels/cuda").rglob("*.cu")
    promised = [promise for path in sources for promise in promises(path.read_text())]
    assert len(dict(promised)) == len(promised), "two kernels have one name"
    assert access_problems(ours, dict(promised)) == []


def test_a_comment_counts_only_above_its_kernel_and_with_its_reasons():
    source = """
        // Accesses: reads 2, writes 1, narrow 4 (the generator's
        // counters).
        template <class P>
        __global__ void wide(
        // Accesses: exempt (it is one thread).
        __global__ void __launch_bounds__(kBlock)
            exempt(
        // Accesses: reads 1, writes 1, narrow 4.
        __global__ void has_no_reason(
        // Accesses: exempt (it is small).
        void is_no_kernel(
        // Accesses: reads 1, writes 0.
        __global__ void plain(
    """
    assert dict(promises(source)) == {"wide": Streams(2, 1, 4), "exempt": None, "plain": Streams(1, 0)}


@pytest.mark.usefixtures("needs_ptx")
def test_narrow_accesses_and_unclassified_kernels_are_caught(planted):
    copies = dict.fromkeys(
        ["sound", "loads_narrowly", "stores_narrowly", "loads_one_operand_narrowly"], Streams(1, 1)
    )
    assert access_problems(planted, copies | {"spills": None, "renamed": None}) == [
        "indexes_an_array lacks its `// Accesses:` comment",
        "loads_narrowly has 2 narrow accesses, and may have 0",
        "loads_narrowly reads 1 operands in 0 accesses of 16 bytes",
        "loads_one_operand_narrowly has 4 narrow accesses, and may have 0",
        "renamed is no kernel",
        "stores_narrowly has 1 narrow accesses, and may have 0",
        "stores_narrowly writes 1 operands in 0 accesses of 16 bytes",
    ]
