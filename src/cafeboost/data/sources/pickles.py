"""Pickles of plain values and arrays, read without running anything that they name."""

import io
import pickle
import pickletools
import re
from typing import Any

import numpy as np

# By the names of pickle's operations.
_CONTAINER = re.compile("LIST|TUPLE|DICT|^EMPTY_SET|FROZENSET")
_SHAREABLE = re.compile("STRING|UNICODE|BYTES|GLOBAL|REDUCE")
_MOST_CONTAINERS = 200


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        self.code, self.byte_order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.byte_order = state[1]


class _Array:
    """Stands in for NumPy's own constructors, which would let a pickle forge pointers in an object array."""

    def __init__(self, *_: object) -> None:
        self.value = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, raw = state
        self.value = _from_buffer(raw, dtype, shape, "F" if fortran else "C")


def _from_buffer(raw: bytes | str, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    content = _to_bytes(raw) if isinstance(raw, str) else raw  # Python 2 wrote bytes as text
    return np.frombuffer(content, dtype.byte_order + dtype.code).reshape(shape, order=order)


def _to_bytes(text: str, *_: object) -> bytes:
    return text.encode("latin1")


_STAND_INS = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": _to_bytes,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        try:
            return _STAND_INS[f"{module.replace('numpy._core', 'numpy.core')}.{name}"]
        except KeyError:
            raise pickle.UnpicklingError(f"the pickle asks for {module}.{name}, which is not plain data") from None


def _check_plain(content: bytes) -> None:
    """Even plain data can exhaust the memory: by a huge memo index, by deep nesting, or by lists that repeat lists."""
    shareable, containers, made = list[bool](), 0, ""
    for operation, argument, _ in pickletools.genops(content):
        name, index = operation.name, argument if isinstance(argument, int) else len(shareable)
        if name == "MEMOIZE" or name.endswith("PUT"):
            if not 0 <= index <= len(shareable) + 1:  # Python 2 counts from 1
                raise pickle.UnpicklingError("the pickle's memo has gaps")
            shareable += [False] * (index + 1 - len(shareable))
            shareable[index] = bool(_SHAREABLE.search(made))
        elif name == "DUP" or (name.endswith("GET") and shareable[index : index + 1] != [True]):
            raise pickle.UnpicklingError("the pickle repeats a list, a tuple or a dictionary")
        elif _CONTAINER.search(name) and (containers := containers + 1) > _MOST_CONTAINERS:
            raise pickle.UnpicklingError(f"the pickle has more than {_MOST_CONTAINERS} lists, tuples and dictionaries")
        made = name


def load_dict(content: bytes) -> dict[str, Any]:
    _check_plain(content)
    entries = _Unpickler(io.BytesIO(content), encoding="latin1").load()
    if not isinstance(entries, dict):
        raise pickle.UnpicklingError("the pickle does not hold a dictionary")
    return {as_text(key): value.value if isinstance(value, _Array) else value for key, value in entries.items()}


def as_text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
