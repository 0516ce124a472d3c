"""Decoders under the precision fp8."""

import pytest

from engine.nets import F16, F32

from .architectures import Sizes
from .decoders import Decoder, relative_error

LARGE_ENOUGH = Sizes(layers=1, width=512, heads=8, hidden=528, vocabulary=520)


@pytest.mark.parametrize("dtype", [F16, F32], ids=str)
@pytest.mark.parametrize("count", [1, 3, 9])
def test_prefill_and_decode_stay_within_the_bound(open_path, tmp_path, dtype, count):
    decoder = Decoder("llama", dtype, LARGE_ENOUGH)
    generator = open_path(decoder.write(tmp_path), precision="fp8")
    assert generator.is_in_place
    batch = [generator.sequence(decoder.prompt(20 + k)) for k in range(count)]
    for sequence in batch:
        sequence.generate(2)
    for row, sequence in zip(generator.step(*batch), batch, strict=True):
        # float16 alone would be under 1e-2.
        assert 1e-2 < relative_error(row, decoder.expected_logits(sequence.tokens)[-1]) < 1e-1
