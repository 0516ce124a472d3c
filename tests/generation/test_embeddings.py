"""Decoders that take embeddings, with a second file that makes those from token ids."""

import json

import numpy as np
import onnx
import pytest

from engine.binding import Status
from engine.checks import fails_with
from engine.nets import F16, F32, I64

from .architectures import TOKENS, embed
from .decoders import Decoder
from .writer import Writer

WHOLE = Decoder("genai")
WIDTH = WHOLE.sizes.width


def write_decoder(folder, name):
    """The whole one, without its lookup."""
    model = onnx.load(file := WHOLE.write(folder) / "model.onnx")
    file.unlink()
    [lookup] = [node for node in model.graph.node if node.input[:1] == ["embedding"]]
    lookup.op_type, lookup.input[:] = "Identity", ["inputs_embeds"]
    port = onnx.helper.make_tensor_value_info("inputs_embeds", 1, [*TOKENS, WIDTH])
    model.graph.input[0].CopyFrom(port)
    onnx.save(model, folder / name)


def embedding(dtype=F32, features=("images", WIDTH), output="inputs_embeds"):
    """Its names are also the decoder's, and one is read inside a branch."""
    g = Writer(dtype)
    g.input("input_ids", TOKENS, I64)
    x = g.Add(embed(g, WHOLE.sizes), g.ReduceSum(g.input("image_features", features), keepdims=0))
    inner = Writer(dtype, "inner/")
    inner.output("x", x, None)
    x = g.If(np.True_, then_branch=inner.graph(), else_branch=inner.graph())
    g.output(output, x, [*TOKENS, WIDTH])
    return g.file()


@pytest.mark.parametrize("stepwise", [False, True])
@pytest.mark.parametrize(
    "names", [("text.onnx", "words.onnx"), ("decoder_model_merged_q4.onnx", "embed_tokens.onnx")]
)
def test_the_two_files_give_the_whole_models_tokens(open_path, tmp_path, names, stepwise):
    write_decoder(tmp_path, names[0])
    (tmp_path / names[1]).write_bytes(embedding())
    if names[0] == "text.onnx":
        parts = {"decoder": {"filename": names[0]}, "embedding": {"filename": names[1]}}
        (tmp_path / "genai_config.json").write_text(json.dumps({"model": parts}))
    generator = open_path(tmp_path / names[0], stepwise=stepwise)
    assert generator.is_in_place != stepwise
    sequence = generator.sequence(WHOLE.prompt(6))
    sequence.generate(5)
    WHOLE.assert_greedy(sequence.tokens, 6)


@pytest.mark.parametrize(
    ("form", "status", "message"),
    [
        (None, Status.UNSUPPORTED, "takes 'inputs_embeds', but neither"),
        ({"dtype": F16}, Status.INVALID_MODEL, "embed_tokens.onnx.*not of the type"),
        ({"output": "other"}, Status.INVALID_MODEL, "no output 'inputs_embeds'"),
        ({"features": [WIDTH]}, Status.UNSUPPORTED, "its input 'image_features'"),
    ],
)
def test_an_embedding_that_does_not_suit(open_path, tmp_path, form, status, message):
    write_decoder(tmp_path, "decoder_model_merged.onnx")
    if form:
        (tmp_path / "embed_tokens.onnx").write_bytes(embedding(**form))
    with fails_with(status, message):
        open_path(tmp_path)
