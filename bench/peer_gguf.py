"""Quantizes and writes a folder's weights with the package that llama.cpp's converter uses."""

import time
from pathlib import Path

import gguf
from safetensors.numpy import load_file

from peer import Work, some_of, sync


def stored(file: Path, name: str) -> list[float]:
    (tensor,) = (tensor for tensor in gguf.GGUFReader(file).tensors if tensor.name == name)
    return some_of(gguf.dequantize(tensor.data, tensor.tensor_type))


def export(folder: str, kind: str, output: str, compared: str) -> Work:
    start, writer = time.perf_counter(), gguf.GGUFWriter(output, "llama")
    for name, weight in load_file(Path(folder, "model.safetensors")).items():
        spelt = "f32" if weight.ndim < 2 else kind if ".layers." in name else "q8_0"
        stored_as = gguf.GGMLQuantizationType[spelt.upper()]
        writer.add_tensor(name, gguf.quantize(weight, stored_as), raw_dtype=stored_as)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    sync(Path(output))
    return Work(time.perf_counter() - start, stored(Path(output), compared))
