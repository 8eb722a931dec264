"""Arrays are stored as safetensors stores them, without a copy."""

import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

from cafeboost.store.folder import Folder

MIXED = {
    "bytes": np.arange(3, dtype=np.uint8),
    'a "scalar" für': np.float32(2),
    "transposed": np.arange(6.0).reshape(2, 3).T,
    "empty": np.zeros((0, 4), np.float16),
    "big-endian": np.arange(4, dtype=">i8"),
    "flags": np.array([True, False]),
}


@pytest.mark.parametrize("arrays", [MIXED, {}], ids=["mixed", "none"])
def test_a_file_has_the_librarys_bytes(tmp_path, arrays):
    folder = Folder(tmp_path, ("record",))
    folder.write("record", {}, {"part": arrays})
    expected = safetensors.numpy.save({name: np.asarray(each, order="C") for name, each in arrays.items()})
    assert folder.content(folder.read("record"), "part") == expected


def test_neither_a_first_nor_a_second_write_copies_an_array(tmp_path):
    folder, large = Folder(tmp_path, ("record",)), np.ones(2_000_000)
    tracemalloc.start()
    try:
        for _ in range(2):
            folder.write("record", {}, {"part": {"large": large}})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < large.nbytes / 4
