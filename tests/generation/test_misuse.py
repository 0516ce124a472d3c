"""Files that are no decoders, and calls that are wrong."""

import ctypes as c
import json

import numpy as np
import pytest

from engine.binding import Status, lib
from engine.checks import fails_with
from engine.nets import F32, Input, Net

from .decoders import ENCODER_DECODER, GPT2, LLAMA


def test_a_model_that_is_no_decoder(open_path, tmp_path):
    with fails_with(Status.IO_ERROR, "no ONNX file"):
        open_path(tmp_path)
    (tmp_path / "a.onnx").write_bytes(Net("y = Relu(x)", x=Input(F32, (2,))).file())
    with fails_with(Status.UNSUPPORTED, "no input 'input_ids'"):
        open_path(tmp_path)
    (tmp_path / "b.onnx").touch()
    with fails_with(Status.INVALID_ARGUMENT, r"a\.onnx, .*b\.onnx"):
        open_path(tmp_path)


@pytest.mark.parametrize("missing", ["encoder_model.onnx", "decoder_model.onnx"])
def test_a_missing_companion_is_named(open_path, tmp_path, missing):
    (ENCODER_DECODER.write(tmp_path) / missing).unlink()
    with fails_with(Status.INVALID_MODEL, f"no {missing} beside it"):
        open_path(tmp_path)


@pytest.mark.parametrize("config", ["{", "[]", '{"eos_token_id": "end"}', '{"vocab_size": -5}'])
def test_a_bad_configuration_is_named(open_path, tmp_path, config):
    (LLAMA.write(tmp_path) / "config.json").write_text(config)
    with fails_with(Status.INVALID_MODEL, r"config\.json"):
        open_path(tmp_path)


def test_a_link_to_no_configuration_is_named(open_path, tmp_path):
    (LLAMA.write(tmp_path) / "generation_config.json").symlink_to("../blobs/gone")
    with fails_with(Status.IO_ERROR, r"generation_config\.json"):
        open_path(tmp_path)


def test_sizes_for_each_layer_are_left_to_the_file(open_path, tmp_path):
    generator = open_path(LLAMA.write(tmp_path, num_key_value_heads=[2, 2]))
    LLAMA.assert_greedy([1, *generator.sequence([1]).generate(3)], 1)


def test_positions_that_end_with_no_configuration_to_say_so(load):
    limit = GPT2.sizes.positions
    generator = load(GPT2, {"max_position_embeddings": None}, max_length=limit + 9)
    sequence = generator.sequence(GPT2.prompt(limit))
    for call in (lambda: sequence.generate(5), lambda: generator.step(sequence)):
        with fails_with(Status.BAD_REQUEST, f"{limit + 1} tokens may be more than the model has"):
            call()
    GPT2.assert_greedy(sequence.tokens, limit)


def test_the_layout_of_the_hub(open_path, tmp_path):
    LLAMA.write(tmp_path / "onnx", max_position_embeddings=20)
    (tmp_path / "onnx" / "config.json").rename(tmp_path / "config.json")
    for path in (tmp_path, tmp_path / "onnx", tmp_path / "onnx" / "model.onnx"):
        assert open_path(path).max_length == 20


def test_wrong_calls(open_path, tmp_path):
    generator, other = (open_path(LLAMA.write(tmp_path)) for _ in range(2))
    sequence = generator.sequence([1])
    handles, row = (c.c_void_p * 1)(sequence.handle), np.empty(3, F32)
    for status, message, call in [
        (Status.BAD_REQUEST, "the prompt is empty", lambda: generator.sequence().generate(1)),
        (Status.BAD_REQUEST, "301 is out of range.* 0 to 300", lambda: sequence.append([301])),
        (Status.BAD_REQUEST, "129 tokens.* limit is 128", lambda: sequence.append([0] * 128)),
        (Status.BAD_REQUEST, "has none", lambda: generator.sequence([], {"x": row})),
        (Status.INVALID_ARGUMENT, "max_new_tokens", lambda: sequence.generate(-1)),
        (Status.INVALID_ARGUMENT, "cannot keep 2", lambda: sequence.truncate(2)),
        (Status.INVALID_ARGUMENT, "twice", lambda: generator.step(sequence, sequence)),
        (Status.INVALID_ARGUMENT, "another generator", lambda: other.step(sequence)),
        (Status.INVALID_ARGUMENT, "tokens", lambda: lib.rp_sequence_append(handles[0], None, 1)),
        (Status.INVALID_ARGUMENT, "generation", lambda: lib.rp_sequence_start(handles[0], None)),
        (Status.INVALID_ARGUMENT, "sequence", lambda: lib.rp_sequence_wait(None)),
        (
            Status.INVALID_ARGUMENT,
            "room for 301",
            lambda: lib.rp_generator_step(generator.handle, handles, 1, row.ctypes.data, row.size),
        ),
    ]:
        with fails_with(status, message):
            call()
    assert sequence.tokens == [1]


def test_wrong_inputs_for_the_encoder(open_path, tmp_path):
    generator = open_path(ENCODER_DECODER.write(tmp_path))
    with fails_with(Status.BAD_REQUEST, "the encoder.*input_features"):
        generator.sequence()


@pytest.mark.parametrize("part", ["decoder", "encoder"])
def test_a_configuration_names_only_files_in_its_folder(open_path, tmp_path, part):
    LLAMA.write(tmp_path / "other")
    folder = LLAMA.write(tmp_path / "own")
    named = {"model": {part: {"filename": "../other/model.onnx"}}}
    (folder / "genai_config.json").write_text(json.dumps(named))
    with fails_with(Status.INVALID_MODEL, "not inside the model's folder"):
        open_path(folder)


def test_no_prompt_and_no_start_token(open_path, tmp_path):
    generator = open_path(ENCODER_DECODER.write(tmp_path, decoder_start_token_id=None))
    with fails_with(Status.BAD_REQUEST, "prompt is empty.*decoder_start_token_id"):
        generator.sequence([], ENCODER_DECODER.source()).generate(1)
