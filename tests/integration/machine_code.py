"""Reads CUDA kernels out of a program or a library that nvcc built with --no-compress."""

import re
import struct
import subprocess
from collections import Counter
from dataclasses import dataclass

FATBIN_HEADER = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # the magic number, the version and its own size
PTX, CUBIN = 1, 2
OPCODE_BITS, HMMA = 0xFFF, 0x23C  # as nvdisasm -hex shows for sm_80 and sm_90
GLOBAL_ACCESS = re.compile(r"^\s*(?:@\S+\s+)?(ld|st)((?:\.[\w:]+)+)\s", re.MULTILINE)


@dataclass
class Kernel:
    name: str
    arguments: str  # of its template
    local_bytes: int  # a thread's stack frame, which holds spilt registers too
    hmma: int  # its instructions for tensor cores
    loads: Counter | None  # how many instructions access global memory, by their bytes; None without PTX
    stores: Counter | None

    def __str__(self):
        return self.name + self.arguments


def images(binary, wanted_sm):
    """The kind and the content of each image for one architecture."""
    for header in re.finditer(re.escape(FATBIN_HEADER), binary):
        at = header.end() + 8
        end = at + struct.unpack_from("<Q", binary, header.end())[0]
        while at < end:
            kind, _, start, size, compressed, sm = struct.unpack_from("<HHIQI8xI", binary, at)
            assert not compressed, "the kernels were built without --no-compress"
            if sm == wanted_sm:
                yield kind, binary[at + start : at + start + size]
            at += start + size


def text_at(cubin, at):
    return cubin[at : cubin.index(0, at)].decode()


def sections_of(cubin):
    """Each section's start and size, by name."""
    (table,) = struct.unpack_from("<Q", cubin, 0x28)
    count, names = struct.unpack_from("<HH", cubin, 0x3C)
    headers = [struct.unpack_from("<I20xQQ", cubin, table + 64 * i) for i in range(count)]
    return {text_at(cubin, headers[names][1] + name): (start, size) for name, start, size in headers}


def hmma_counts(cubin):
    """Each kernel's tensor-core instructions, by mangled name. All instructions have 16 bytes."""
    for name, (start, size) in sections_of(cubin).items():
        if name.startswith(".text."):
            words = struct.iter_unpack("<H14x", cubin[start : start + size])
            yield name.removeprefix(".text."), sum(word & OPCODE_BITS == HMMA for (word,) in words)


def stack_sizes(cubin):
    """Each kernel's stack, with that of the functions which it calls, by mangled name."""
    sections = sections_of(cubin)
    at, size = sections.get(".nv.info", (0, 0))
    end = at + size
    sized_format, min_stack_size = 4, 0x12
    while at < end:
        form, attribute, length = struct.unpack_from("<BBH", cubin, at)
        if attribute == min_stack_size:
            symbol, stack = struct.unpack_from("<II", cubin, at + 4)
            (name,) = struct.unpack_from("<I", cubin, sections[".symtab"][0] + 24 * symbol)
            yield text_at(cubin, sections[".strtab"][0] + name), stack
        at += 4 + (length if form == sized_format else 0)


def accesses(ptx):
    """Each kernel's loads and stores of global memory, by mangled name. A generic address may be global."""
    for name, body in re.findall(r"\.entry (\w+)\((.*?)^}", ptx.decode(), re.DOTALL | re.MULTILINE):
        counts = {"ld": Counter(), "st": Counter()}
        for instruction, modifiers in GLOBAL_ACCESS.findall(body):
            if not re.search(r"\.(param|shared|local|const)", modifiers):
                lanes, bits = re.search(r"(?:\.v(\d))?\.[a-z]+(\d+)$", modifiers).groups("1")
                counts[instruction][int(lanes) * int(bits) // 8] += 1
        yield name, (counts["ld"], counts["st"])


def read_kernels(path, sm=90):
    stacks, hmma, counts = {}, {}, {}
    for kind, image in images(path.read_bytes(), sm):
        if kind == CUBIN:
            stacks.update(stack_sizes(image))
            hmma.update(hmma_counts(image))
        if kind == PTX:
            counts.update(accesses(image))
    readable = subprocess.check_output(["c++filt", "--no-params"], input="\n".join(stacks), text=True)
    plain = re.sub(
        r"lockstep::(cuda::(flash::|tiles::)?)?|\(anonymous namespace\)::", "", readable
    ).splitlines()
    return [
        Kernel(
            *re.fullmatch(r"(\w+)(.*)", name).groups(),
            stack,
            hmma[mangled],
            *counts.get(mangled, (None, None)),
        )
        for (mangled, stack), name in zip(stacks.items(), plain, strict=True)
    ]
