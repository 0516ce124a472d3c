"""A decoder whose rotary tables change with the sequence's length must compute it all again."""

import pytest

from .architectures import Sizes
from .decoders import Decoder

PHI = Decoder("genai_long_rope")
SWITCH = PHI.sizes.rope_switch


def assert_each_greedy(decoder, tokens, first):
    """Each token is judged by a run of its own length."""
    for length in range(first, len(tokens)):
        decoder.assert_greedy(tokens[: length + 1], length)


def test_a_batch_crosses_the_switch(load):
    generator = load(PHI)
    lengths = (SWITCH - 4, SWITCH, SWITCH + 1, 3)
    batch = [generator.sequence(PHI.prompt(length)) for length in lengths]
    for sequence in batch:
        sequence.start(8)
    for length, sequence in zip(lengths, batch, strict=True):
        sequence.wait()
        assert len(sequence.tokens) == length + 8
        assert_each_greedy(PHI, sequence.tokens, length)
        PHI.assert_logits(generator.step(sequence)[0], sequence.tokens)


def test_steps_appends_and_cuts_across_the_switch(load):
    generator = load(PHI)
    sequence = generator.sequence()
    changes = [(0, 31), (31, 1), (32, 1), (33, 1), (32, 0), (30, 9), (20, 15), (34, 3), (5, 1)]
    for kept, added in changes:
        sequence.truncate(kept)
        sequence.append(PHI.prompt(added, seed=kept))
        PHI.assert_logits(generator.step(sequence)[0], sequence.tokens)


def test_a_prompt_in_parts_takes_the_later_tables_throughout(load):
    sizes = Sizes(
        width=32, heads=1, groups=1, head_width=16, hidden=32, positions=2200, rope_switch=2100
    )
    decoder = Decoder("genai_long_rope", sizes=sizes)
    generator = load(decoder, max_length=2200)
    sequence = generator.sequence(decoder.prompt(2110))
    decoder.assert_logits(generator.step(sequence)[0], sequence.tokens)


@pytest.mark.parametrize(
    "key", ["multiRotaryCacheConcatOffset", "multi_rotary_cache_concat_offset"]
)
def test_joined_tables_end_with_the_first(open_path, tmp_path, key):
    folder = Decoder("genai").write(tmp_path)
    options = f'{{"provider_options": [{{"provider": {{"{key}": "40"}}}}]}}'
    config = f'{{"model": {{"decoder": {{"session_options": {options}}}}}}}'
    (folder / "genai_config.json").write_text(config)
    assert open_path(folder).max_length == 40
