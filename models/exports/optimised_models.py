"""Exports that then go through ONNX Runtime's transformer optimiser."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model

from exports.exporting import Subject, exported_case


class Optimised(NamedTuple):
    make: Callable[[], Subject]
    model_type: str  # the optimiser's name for it
    operators: str  # those that it must write, or the case would check nothing
    multi_head: bool = False
    level: int = 1
    heads_and_width: tuple[int, int] = (4, 32)  # zeros have the optimiser find them

    def subject(self) -> Subject:
        subject = self.make()
        if hasattr(subject.module, "set_attn_implementation"):
            subject.module.set_attn_implementation("eager")  # the form that the optimiser knows
        return subject

    def write(self, folder: Path) -> None:
        """The expected values are those of the export, since some operators run only on CUDA."""
        exported_case(self.subject, "torchscript")(folder)
        file = str(folder / "model.onnx")
        options = FusionOptions(self.model_type)
        options.use_multi_head_attention = self.multi_head
        model = optimize_model(file, self.model_type, *self.heads_and_width, options, self.level)
        if missing := set(self.operators.split()) - {node.op_type for node in model.nodes()}:
            raise RuntimeError(f"the optimiser wrote no {', '.join(sorted(missing))}")
        model.save_model_to_file(file)
