"""Pools tokens' vectors on the model's device, so that only a row for each text leaves it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._core import Tensor
from ._encoder_config import Vectors
from ._sources import import_extra
from .model import Model

_GRAPH = """<ir_version: 10, opset_import: ["": 20]>
pool ({dtype}[texts, length, width] tokens, float[texts, length, 1] weights)
    => (float[texts, width] pooled) <int64[1] along = {{1}}> {{
    wide = Cast<to = 1>(tokens)
    weighted = {weigh}(wide, weights)
    pooled = {reduce}<keepdims = 0>(weighted, along)
}}"""


def _weights(mode: str, mask: NDArray[np.bool]) -> NDArray[Any]:
    """A factor for each token of a sum, or a term for each of a maximum."""
    if mode == "max":
        return np.where(mask, 0, -np.inf)
    places = np.arange(mask.shape[1])
    if mode == "cls":
        return np.asarray(places == mask.argmax(axis=1)[:, None])
    if mode == "lasttoken":
        return np.asarray(places == (places * mask).argmax(axis=1)[:, None])
    weights = (mask * (places + 1) if mode == "weightedmean" else mask).astype(np.float32)
    total = np.maximum(weights.sum(axis=1, keepdims=True), 1)
    return np.asarray(weights / (np.sqrt(total) if mode == "mean_sqrt_len_tokens" else total))


class Pooling:
    def __init__(self, modes: Sequence[str], dtype: np.dtype[Any], device: str) -> None:
        onnx = import_extra("onnx", "text")
        name = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(dtype)).lower()
        self._models = []
        for mode in modes:
            weigh, reduce = ("Add", "ReduceMax") if mode == "max" else ("Mul", "ReduceSum")
            graph = onnx.parser.parse_model(_GRAPH.format(dtype=name, weigh=weigh, reduce=reduce))
            self._models.append((mode, Model(graph.SerializeToString(), device)))

    def __call__(self, tokens: Tensor, mask: NDArray[np.bool]) -> Vectors:
        """Tokens that the mask leaves out must be finite."""
        parts = []
        for mode, model in self._models:
            weights = _weights(mode, mask).astype(np.float32, copy=False)[..., None]
            parts.append(model.run({"tokens": tokens, "weights": weights}, as_numpy=True)["pooled"])
        return np.concatenate(parts, axis=1)
