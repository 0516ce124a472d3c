"""The bodies of the KServe v2 protocol, with Triton's extension for binary tensors."""

import json
import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .._numbers import converted
from ..errors import BadRequestError, UnsupportedError
from ..model import ValueInfo

Arrays = dict[str, NDArray[Any]]
T = TypeVar("T")

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "BYTES": np.dtype(object),
}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_LENGTH = struct.Struct("<I")  # in front of each string
_JSON_TYPES: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "O": {str}}
_JSON_NAMES = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}


class _Word(float):
    """NaN or Infinity, spelled out. A numeral such as 1e999 is read as a plain float's infinity."""


@dataclass(frozen=True)
class Request:
    id: str | None
    inputs: Arrays
    outputs: dict[str, bool]  # whether each is wanted as binary


def describe(value: ValueInfo) -> dict[str, Any]:
    if value.dtype not in _NAMES or value.kind != "tensor" or value.is_optional:
        raise UnsupportedError(f"the KServe protocol has no datatype for '{value.name}'")
    shape = [-1] if value.shape is None else [n if isinstance(n, int) else -1 for n in value.shape]
    return {"name": value.name, "datatype": _NAMES[value.dtype], "shape": shape}


def _field(owner: Any, key: str, kind: type[T], default: T | None = None) -> T:
    if not isinstance(owner, dict):
        raise BadRequestError(f"'{key}' must be in a JSON object")
    value = default if owner.get(key) is None else owner[key]
    if type(value) is not kind:
        raise BadRequestError(f"'{key}' must be {_JSON_NAMES.get(kind, 'a whole number')}")
    return value


def _parameters(entry: Any) -> dict[str, Any]:
    parameters = _field(entry, "parameters", dict, {})
    for key in ("shared_memory_region", "classification", "sequence_id"):
        if parameters.get(key):
            raise BadRequestError(f"the parameter '{key}' is not supported")
    return parameters


def _from_json(data: list[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    elements = np.array(data, object).ravel()
    allowed = _JSON_TYPES.get(dtype.kind, {int, float, _Word})
    if not allowed.issuperset(map(type, elements)):
        raise BadRequestError(f"'data' must hold only {_NAMES[dtype]} values, evenly nested")
    if dtype.kind in "bO":
        return elements.astype(dtype)
    numbers = converted(elements, dtype)
    for at in np.flatnonzero(np.isinf(numbers)):
        if type(elements[at]) is not _Word:
            raise BadRequestError(f"{dtype} cannot hold the value at [{at}]")
    return numbers


def _from_binary(data: memoryview, dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind == "b":
        return np.frombuffer(data, np.uint8).astype(bool)
    if dtype.kind != "O":
        return np.frombuffer(data, dtype)
    strings = []
    while data:
        end = _LENGTH.size + _LENGTH.unpack_from(data)[0]
        if end > len(data):
            raise BadRequestError("a string runs past the end of its tensor")
        strings.append(str(data[_LENGTH.size : end], "utf-8"))
        data = data[end:]
    return np.array(strings, object)


def _decode_input(entry: Any, binary: memoryview) -> tuple[NDArray[Any], int]:
    """The tensor, and how much of `binary` it took."""
    shape = _field(entry, "shape", list)
    if not all(type(size) is int and size >= 0 for size in shape):
        raise BadRequestError("'shape' must hold whole numbers from 0 up")
    dtype = DTYPES.get(_field(entry, "datatype", str))
    if dtype is None:
        raise BadRequestError(f"'datatype' must be one of {', '.join(DTYPES)}")
    size = 0
    if "binary_data_size" in (parameters := _parameters(entry)):
        size = _field(parameters, "binary_data_size", int)
        if not 0 <= size <= len(binary):
            raise BadRequestError(f"binary_data_size is {size}, but {len(binary)} bytes are left")
        elements = _from_binary(binary[:size], dtype)
    else:
        elements = _from_json(_field(entry, "data", list), dtype)
    if len(shape) > 64 or elements.size != math.prod(shape):
        raise BadRequestError(f"{elements.size} elements do not make the shape {shape[:64]}")
    return elements.reshape(shape), size


def _decode_inputs(entries: list[Any], binary: memoryview) -> Arrays:
    inputs: Arrays = {}
    for entry in entries:
        name = _field(entry, "name", str)
        if name in inputs:
            raise BadRequestError(f"the input {name!r} is given twice")
        try:
            inputs[name], size = _decode_input(entry, binary)
        except (ValueError, OverflowError, struct.error) as error:
            raise BadRequestError(f"the input {name!r}: {error}") from None
        binary = binary[size:]
    if binary:
        raise BadRequestError(f"{len(binary)} bytes follow the last input")
    return inputs


def decode_request(body: bytes, json_length: int | None, output_names: Sequence[str]) -> Request:
    """The binary inputs share the body's memory."""
    if json_length is None:
        json_length = len(body)
    if json_length > len(body):
        raise BadRequestError(f"the JSON cannot be {json_length} bytes of a body of {len(body)}")
    try:
        header = json.loads(body[:json_length], parse_constant=_Word)
    except (ValueError, RecursionError) as error:
        raise BadRequestError(f"the request is not JSON: {error}") from None
    inputs = _decode_inputs(_field(header, "inputs", list), memoryview(body)[json_length:])
    is_binary = _field(_parameters(header), "binary_data_output", bool, False)
    outputs = {}
    for entry in _field(header, "outputs", list, []):
        if (name := _field(entry, "name", str)) not in output_names:
            raise BadRequestError(f"there is no output {name!r}; there are {list(output_names)}")
        outputs[name] = _field(_parameters(entry), "binary_data", bool, is_binary)
    request_id = _field(header, "id", str, "") or None
    return Request(request_id, inputs, outputs or dict.fromkeys(output_names, is_binary))


def _to_binary(array: NDArray[Any]) -> bytes:
    if array.dtype.kind != "O":
        return array.tobytes()
    strings = (text.encode(errors="surrogateescape") for text in array.flat)
    return b"".join(_LENGTH.pack(len(string)) + string for string in strings)


def encode_response(
    about: Mapping[str, str], request: Request, results: Arrays
) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON if binary tensors follow that."""
    entries, binary = [], []
    for name, is_binary in request.outputs.items():
        array = results[name]
        entry: dict[str, Any] = {
            "name": name,
            "datatype": _NAMES[array.dtype],
            "shape": array.shape,
        }
        if is_binary:
            binary.append(_to_binary(array))
            entry["parameters"] = {"binary_data_size": len(binary[-1])}
        else:
            entry["data"] = array.ravel().tolist()
        entries.append(entry)
    identity = {} if request.id is None else {"id": request.id}
    header = json.dumps({**about, **identity, "outputs": entries}, separators=(",", ":")).encode()
    return b"".join([header, *binary]), len(header) if binary else None
