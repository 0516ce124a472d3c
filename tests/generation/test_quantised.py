"""Decoders with 8-bit GEMMs."""

import pytest
from onnxruntime.quantization import quantize_dynamic

from engine.nets import F16, F32

from .architectures import Sizes
from .decoders import LLAMA, Decoder, relative_error

LARGE_ENOUGH = Sizes(layers=1, width=512, heads=8, hidden=528, vocabulary=520)


@pytest.mark.parametrize("dtype", [F16, F32], ids=str)
@pytest.mark.parametrize("count", [1, 3, 9])
def test_the_precision_fp8_stays_within_its_bound(open_path, tmp_path, dtype, count):
    decoder = Decoder("llama", dtype, LARGE_ENOUGH)
    generator = open_path(decoder.write(tmp_path), precision="fp8")
    assert generator.is_in_place
    batch = [generator.sequence(decoder.prompt(20 + k)) for k in range(count)]
    for sequence in batch:
        sequence.generate(2)
    for row, sequence in zip(generator.step(*batch), batch, strict=True):
        # float16 alone would be under 1e-2.
        assert 1e-2 < relative_error(row, decoder.expected_logits(sequence.tokens)[-1]) < 1e-1


@pytest.mark.parametrize(("form", "dtype"), [("genai_qdq_weights", F16), ("genai_qdq", F32)])
@pytest.mark.parametrize("count", [1, 35])
def test_weights_may_have_scales_by_block(open_path, tmp_path, form, dtype, count):
    decoder = Decoder(form, dtype, Sizes(layers=1, vocabulary=304))
    generator = open_path(decoder.write(tmp_path), max_sequences=count)
    assert generator.is_in_place
    batch = [generator.sequence(decoder.prompt(5 + k)) for k in range(count)]
    for sequence in batch:
        sequence.generate(2)
    for row, sequence in zip(generator.step(*batch), batch, strict=True):
        # In float32, a value next to a tie may take the other code, which later ties multiply.
        bound = decoder.bound if dtype == F16 else 3e-2
        assert relative_error(row, decoder.expected_logits(sequence.tokens)[-1]) < bound


def test_a_dynamically_quantised_decoder_gives_each_sequence_its_own_range(open_path, tmp_path):
    file = LLAMA.write(tmp_path) / "model.onnx"
    quantize_dynamic(file, file, op_types_to_quantize=["MatMul"])
    generator = open_path(tmp_path, share_prefixes=False, speculate=False)
    assert generator.is_in_place

    def started(k):
        sequence = generator.sequence(LLAMA.prompt(5 + k, k))
        sequence.generate(2)
        return sequence

    together = generator.step(started(0), started(1))
    for k, row in enumerate(together):
        assert relative_error(row, generator.step(started(k))[0]) < 1e-5
