"""Runs `infer generate`, and judges its tokens and logits against a float32 reference."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from common.infer_tool import Infer
from common.reference import Array, Reference
from exports.to_int4 import read_model

FLOAT16_BOUND = 1e-2  # on the relative L2 error of a token's logits


class WrongResultError(Exception):
    """The message says where, and by how much."""


class Generated(NamedTuple):
    tokens: list[int]
    logits: Array  # a row for each token


def generate(infer: Infer, model: Path, prompt: Sequence[int], *flags: object) -> list[int]:
    line = infer("generate", model, "--ids", ",".join(map(str, prompt)), "--ignore-eos", *flags)
    return [int(word) for word in line.split(",")]


def generate_with_logits(
    infer: Infer, model: Path, prompt: Sequence[int], *flags: object
) -> Generated:
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "logits.npy")
        tokens = generate(infer, model, prompt, "--logits", file, *flags)
        return Generated(tokens, np.load(file))


def check_logits(
    got: Generated, expected: Array, bound: float, banned: Array | bool = False
) -> float:
    """Returns the worst token's error. The logits come from single steps and the tokens from the
    decode loop, so each token must also be the likeliest, or as good as tied with it."""
    expected = expected.astype(np.float32)
    errors = np.linalg.norm(got.logits - expected, axis=1) / np.linalg.norm(expected, axis=1)
    if not errors.max() <= bound:
        raise WrongResultError(
            f"the logits of token {errors.argmax()} are off by {errors.max():.1e}"
        )
    best = np.where(banned, -np.inf, expected).max(axis=1)
    shortfall = best - expected[np.arange(len(expected)), got.tokens]
    excess = shortfall - 3 * bound * expected.std(axis=1)
    if excess.max() > 0:
        at = excess.argmax()
        raise WrongResultError(f"token {at} has a logit {shortfall[at]:.3f} below the greatest")
    return float(errors.max())


class Float32Decoder:
    """A folder's model.onnx in ONNX Runtime, with its own weights widened to float32."""

    def __init__(self, folder: Path) -> None:
        model, weights = read_model(folder)
        for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
            if attribute.name == "accuracy_level":  # it would round the activations to int8
                attribute.i = 0
        self.folder, self.inputs = folder, list(model.graph.input)
        self.reference = Reference(model, weights)

    def empty_past(self, past: onnx.ValueInfoProto) -> Array:
        tensor = past.type.tensor_type
        _, heads, _, width = (dim.dim_value for dim in tensor.shape.dim)
        if not width:
            config = json.loads((self.folder / "genai_config.json").read_text())
            width = config["model"]["decoder"]["head_size"]
        return np.zeros((1, heads, 0, width), helper.tensor_dtype_to_np_dtype(tensor.elem_type))

    def logits(self, tokens: Sequence[int]) -> Array:
        """A row for each token, from one request with no past."""
        positions = np.arange(len(tokens))[None]
        known = {
            "input_ids": np.array([tokens]),
            "position_ids": positions,
            "attention_mask": np.ones_like(positions),
        }
        request = {
            value.name: known[value.name] if value.name in known else self.empty_past(value)
            for value in self.inputs
        }
        return np.asarray(self.reference(request)["logits"][0])

    def check(self, prompt: Sequence[int], got: Generated, bound: float = FLOAT16_BOUND) -> float:
        rows = self.logits([*prompt, *got.tokens[:-1]])
        return check_logits(got, rows[len(prompt) - 1 :], bound)
