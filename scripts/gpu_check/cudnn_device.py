"""usage: cudnn_device.py LIBRARY FILE

Saves what cuDNN knows of the first GPU. From that JSON it can build the GPU's plans on a host without one.
"""

import ctypes
import sys
from pathlib import Path

# From cudnn_graph.h.
DEVICEPROP_DESCRIPTOR = 38
ATTR_DEVICE_ID, ATTR_JSON_REPRESENTATION = 2700, 2702
TYPE_INT32, TYPE_CHAR = 23, 24


def device_properties(library: str) -> bytes:
    cudnn = ctypes.CDLL(library)

    def call(name: str, *arguments: object) -> None:
        if status := cudnn[name](*arguments):
            sys.exit(f"{name} returned {status}")

    descriptor, size, byref = ctypes.c_void_p(), ctypes.c_int64(), ctypes.byref
    call("cudnnBackendCreateDescriptor", DEVICEPROP_DESCRIPTOR, byref(descriptor))
    first_gpu = (ATTR_DEVICE_ID, TYPE_INT32, ctypes.c_int64(1), byref(ctypes.c_int32(0)))
    call("cudnnBackendSetAttribute", descriptor, *first_gpu)
    call("cudnnBackendFinalize", descriptor)
    as_json = (descriptor, ATTR_JSON_REPRESENTATION, TYPE_CHAR)
    call("cudnnBackendGetAttribute", *as_json, ctypes.c_int64(0), byref(size), None)
    text = ctypes.create_string_buffer(size.value)
    call("cudnnBackendGetAttribute", *as_json, size, byref(size), text)
    return text.value


if __name__ == "__main__":
    Path(sys.argv[2]).write_bytes(device_properties(sys.argv[1]))
