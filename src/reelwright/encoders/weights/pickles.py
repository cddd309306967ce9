"""Reads pickles of arrays. Nothing that a pickle names is ever called, not even NumPy: stand-ins take its place."""

import pickle
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.encoders.weights.stored import weights_error


class _ForbiddenGlobal(Exception):
    pass


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code


class _Array:
    """Stands in for an ndarray. `value` is an array of numbers, the list that an object array held, or None."""

    def __init__(self, *_: object) -> None:
        self.value: Any = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran_order, data = state[-4:]
        self.value = data if isinstance(data, list) else _from_buffer(data, dtype, shape, "F" if fortran_order else "C")


def _from_buffer(data: bytes | str, dtype: _Dtype, shape: Any, order: Any = "C", axes: Any = None) -> Any:
    if (kind := np.dtype(dtype.code)).kind not in "fiub":
        return None
    values = np.frombuffer(_as_bytes(data) if isinstance(data, str) else data, kind)
    return values.reshape(shape).transpose(axes) if axes else values.reshape(shape, order=order)


def _as_bytes(text: str, encoding: str = "latin1") -> bytes:
    return text.encode("latin1")


_STAND_INS = {
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda *_: None,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "numpy.ndarray": None,
    "numpy.dtype": _Dtype,
    "collections.OrderedDict": dict,
    "_codecs.encode": _as_bytes,
    "__builtin__.bytes": lambda: b"",
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (qualified := f"{module}.{name}".replace("numpy._core", "numpy.core")) not in _STAND_INS:
            raise _ForbiddenGlobal(f"{module}.{name}")
        return _STAND_INS[qualified]


def read_pickled_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Reads the arrays in a pickle or a .npy of nested dicts. Nested keys are joined by a slash."""
    try:
        with path.open("rb") as file:
            if file.peek(6).startswith(np.lib.format.MAGIC_PREFIX):
                major = np.lib.format.read_magic(file)[0]
                header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
                if not header(file)[2].hasobject:
                    return {}
            return dict(_flatten(_ArrayUnpickler(file, encoding="latin1").load(), ""))
    except _ForbiddenGlobal as error:
        cause = f"asks for {error}, and only arrays are admitted, as a pickle can run any code"
        raise weights_error(path, cause, "Save a plain dict of arrays.") from None
    except Exception as error:  # a damaged pickle raises nearly anything
        raise weights_error(
            path, f"is damaged, or is not a file of weights ({type(error).__name__}: {error})"
        ) from error


def _flatten(value: Any, name: str) -> Iterator[tuple[str, NDArray[Any]]]:
    value = value.value if isinstance(value, _Array) else value
    if isinstance(value, np.ndarray):
        yield name, value
    elif isinstance(value, list) and len(value) == 1:
        yield from _flatten(value[0], name)
    elif isinstance(value, Mapping):
        for key, inner in value.items():
            text = key.decode("latin1") if isinstance(key, bytes) else str(key)
            yield from _flatten(inner, f"{name}/{text}" if name else text)
