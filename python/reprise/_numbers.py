"""Python's numbers as an array of a given dtype. NumPy's own casts wrap round and overflow."""

import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

_INTEGERS = (int, np.integer)
_NUMBERS = (*_INTEGERS, float, np.floating)


def _is_float(dtype: np.dtype[Any]) -> bool:
    """Its kind does not tell, for the types of ml_dtypes."""
    return "float" in dtype.type.__name__


def _info_for(dtype: np.dtype[Any]) -> Any:
    return np if dtype.type.__module__ == "numpy" else importlib.import_module("ml_dtypes")


def _refuse_any(misfits: NDArray[np.bool], numbers: NDArray[Any], dtype: np.dtype[Any]) -> None:
    if misfits.any():
        at = np.argwhere(misfits)[0].tolist()
        raise ValueError(f"{dtype} cannot hold the value {numbers[*at]} at {at}")


def _as_floats(numbers: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    try:
        wide = numbers.astype(np.float64) if numbers.dtype.kind == "O" else numbers
    except OverflowError:
        raise ValueError(f"{dtype} cannot hold an integer of over 1,024 bits") from None
    with np.errstate(all="ignore"):
        floats = wide.astype(dtype)
        if np.isfinite(floats).all() and dtype.itemsize > 1:
            return floats
        misfits = (np.isnan(floats) != np.isnan(wide)) | (np.isinf(floats) != np.isinf(wide))
        if np.isfinite(np.array(np.inf).astype(dtype)):  # it saturates
            misfits |= abs(wide) > float(_info_for(dtype).finfo(dtype).max)
    _refuse_any(misfits, numbers, dtype)
    return floats


def converted(numbers: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A float may be rounded. A number beyond the dtype's range is a ValueError."""
    if _is_float(dtype):
        return _as_floats(numbers, dtype)
    limits = _info_for(dtype).iinfo(dtype)
    _refuse_any((numbers < int(limits.min)) | (numbers > int(limits.max)), numbers, dtype)
    return numbers.astype(dtype)


def array_for(values: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Values that are not of the dtype's kind keep their own, except that integers make floats."""
    array = np.asarray(values)
    if array.size == 0:
        return array.astype(dtype)
    if dtype.kind == "b" or array.dtype == dtype:
        return array
    if array.dtype.kind in ("iuf" if _is_float(dtype) else "iu"):
        return converted(array, dtype)
    if array.dtype.kind in "fO":  # what NumPy makes of integers that share no dtype
        exact = np.asarray(values, object)
        allowed = _NUMBERS if _is_float(dtype) else _INTEGERS
        if all(isinstance(value, allowed) for value in exact.flat):
            return converted(exact, dtype)
    return array
