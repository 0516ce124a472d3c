"""KServe's routes for any model: tensors in, tensors out."""

import asyncio
import functools
from collections.abc import Hashable
from typing import Any

import numpy as np

from ..model import Model
from . import protocol
from .batcher import Batcher
from .messages import JSON, MODEL_VERSION, Headers, Response, number_in
from .protocol import Arrays
from .settings import Settings

JSON_LENGTH = "inference-header-content-length"
_PLATFORM = "onnx_onnxv1"
_USUAL_ROWS = 32

# Each input's name, dtype and shape without its rows.
Form = tuple[tuple[str, np.dtype[Any], tuple[int, ...]], ...]


class TensorBatcher(Batcher[Arrays, Arrays]):
    def __init__(self, model: Model, most_rows: int, most_waiting: int) -> None:
        self._model = model
        self._are_independent = functools.lru_cache(maxsize=1024)(self._rows_are_independent)
        super().__init__(most_rows, most_waiting)

    def _measure(self, inputs: Arrays) -> tuple[int, Form | None]:
        counts = {len(array) if array.ndim > 0 else 0 for array in inputs.values()}
        if len(counts) != 1 or (rows := counts.pop()) == 0:
            return 0, None
        return rows, tuple((k, x.dtype, x.shape[1:]) for k, x in sorted(inputs.items()))

    def _can_stack(self, form: Hashable) -> bool:
        return self._are_independent(form)

    def _rows_are_independent(self, form: Form) -> bool:
        try:
            row = {name: np.zeros((1, *shape), dtype) for name, dtype, shape in form}
            return self._model.batching_obstacle(row, self._most_rows) is None
        except Exception:  # each request then meets the same error by itself
            return False

    def _run(self, requests: list[Arrays], parts: list[slice]) -> list[Arrays]:
        if len(requests) == 1:
            return [self._model.run(requests[0], as_numpy=True)]
        stacked = {k: np.concatenate([inputs[k] for inputs in requests]) for k in requests[0]}
        results = self._model.run(stacked, as_numpy=True)
        return [{name: array[part] for name, array in results.items()} for part in parts]


def _as_config(port: dict[str, Any]) -> dict[str, Any]:
    kind = "STRING" if port["datatype"] == "BYTES" else port["datatype"]
    return {"name": port["name"], "data_type": f"TYPE_{kind}", "dims": port["shape"]}


class Tensors:
    def __init__(self, settings: Settings, model: Model) -> None:
        self._about = {"model_name": settings.name, "model_version": MODEL_VERSION}
        self._outputs = [value.name for value in model.outputs]
        inputs = list(map(protocol.describe, model.inputs))
        outputs = list(map(protocol.describe, model.outputs))
        named = {"name": settings.name, "platform": _PLATFORM}
        self.metadata = {**named, "versions": [MODEL_VERSION], "inputs": inputs, "outputs": outputs}
        self.config = {
            **named,
            "backend": "reprise",
            "max_batch_size": 0,  # Triton's way to say that `dims` include the batch
            "input": list(map(_as_config, inputs)),
            "output": list(map(_as_config, outputs)),
        }
        limits = settings.limits
        self._batcher = TensorBatcher(model, limits.batch_rows or _USUAL_ROWS, limits.queue_length)

    def close(self) -> None:
        self._batcher.close()

    async def infer(self, headers: Headers, body: bytes) -> Response:
        request = protocol.decode_request(body, number_in(headers, JSON_LENGTH), self._outputs)
        answer = await asyncio.wrap_future(self._batcher.submit(request.inputs))
        body, json_length = protocol.encode_response(self._about, request, answer.outputs)
        layout = JSON
        if json_length is not None:
            layout = {"content-type": "application/octet-stream", JSON_LENGTH: str(json_length)}
        return Response(body, headers=layout, batch_requests=answer.batch_requests)
