"""ONNX's backend interface: `onnx.backend.test.BackendTest(reprise.backend)` runs its tests."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from . import _core
from .errors import BadRequestError
from .model import Model


class BackendRep(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model
        self._results = base.namedtupledict("Outputs", [value.name for value in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The inputs are a mapping, a list in the model's order, or the only one."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [value.name for value in self.model.inputs]
            if len(values) > len(names):
                raise BadRequestError(f"the model has {len(names)} inputs, not {len(values)}")
            inputs = dict(zip(names, values, strict=False))
        results = self.model.run(inputs, as_numpy=True)
        return self._results(*(results[value.name] for value in self.model.outputs))


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Keywords are a Model's options, except for the tolerances that the test runner adds."""
        options = {key: kwargs[key] for key in kwargs.keys() - {"rtol", "atol"}}
        return BackendRep(Model(model.SerializeToString(), device.lower(), **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        given = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in given.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        newest = 1
        if onnx.defs.has(node.op_type, node.domain):
            newest = onnx.defs.get_schema(node.op_type, node.domain).since_version
        opsets = [helper.make_opsetid(node.domain, kwargs.pop("opset_version", newest))]
        graph = helper.make_graph([node], node.op_type, declared, outputs)
        model = onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets))
        return cls.prepare(model, device, **kwargs).run(given)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind, _, ordinal = device.partition(":")
        return kind == "CPU" or (kind == "CUDA" and int(ordinal or 0) < _core.gpu_count())


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
