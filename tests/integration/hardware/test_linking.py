"""NVIDIA's two largest libraries are loaded only when a GPU is opened."""

import re
import subprocess

import pytest

from harness import BIN

DEFERRED = re.compile(r"\b(?:lib)?(?:cublasLt|nvrtc)\S*")
PRODUCTS = pytest.mark.parametrize("path", ["bin/lockstep", "lib/liblockstep.so"])


@PRODUCTS
def test_they_are_not_loaded_at_the_start(path):
    listing = subprocess.check_output(["ldd", BIN.parent / path], text=True)
    names = " ".join(line.split()[0] for line in listing.splitlines())
    assert "libdnnl" in names
    assert DEFERRED.findall(names) == []


@PRODUCTS
def test_our_functions_of_their_names_cannot_replace_the_real_ones(path):
    symbols = subprocess.check_output(["nm", "--dynamic", BIN.parent / path], text=True)
    assert "dnnl_" in symbols
    assert DEFERRED.findall(symbols) == []
