"""Beam search. models/checks/rules.py compares it with transformers'."""

import itertools

import numpy as np
import pytest

from engine.binding import Status, lib
from engine.checks import fails_with

from .binding import Finish
from .decoders import ENCODER_DECODER, LLAMA
from .test_sampling import load_table, log_softmax  # noqa: F401

# After 0, the likelier token leads nowhere. 3 ends the text.
GARDEN_PATH = np.log(
    [[0.01, 0.55, 0.43, 0.01], [0.3, 0.3, 0.2, 0.2], [0.01, 0.01, 0.01, 0.97], [0.25] * 4]
)


def test_enough_beams_find_the_likeliest_text(load_table):  # noqa: F811
    table = log_softmax(np.random.default_rng(3).normal(0, 1, (4, 4)))
    texts = itertools.product(range(4), repeat=4)
    best = max(texts, key=lambda text: table[[0, *text[:-1]], text].sum())
    assert tuple(load_table(table).sequence([0]).generate(4, num_beams=64)) == best


def test_the_models_own_beams_unless_tokens_are_watched_or_sampled(load_table, tmp_path):  # noqa: F811
    (tmp_path / "config.json").write_text('{"num_beams": 2, "eos_token_id": 3}')
    generator, seen = load_table(GARDEN_PATH), []
    assert lib.rp_generator_num_beams(generator.handle) == 2
    sequence = generator.sequence([0])
    assert (sequence.generate(3), sequence.finish) == ([2, 3], Finish.STOP_TOKEN)
    for settings in [{"num_beams": 1}, {"on_token": id}, {"temperature": 1, "top_k": 1}]:
        assert generator.sequence([0]).generate(1, **settings) == [1]
        assert generator.sequence([0]).generate(3, **settings)[0] == 1
    generator.sequence([0]).generate(3, num_beams=2, on_token=seen.append)
    assert seen == [2, 3]


@pytest.mark.parametrize("decoder", [LLAMA, ENCODER_DECODER], ids=str)
def test_a_search_beside_other_sequences(load, decoder):
    generator, source = load(decoder), decoder.source()
    beams = [(0.0, decoder.prompt(13))]
    for _ in range(6):
        longer = [
            (score + gain, [*tokens, token])
            for score, tokens in beams
            for token, gain in enumerate(log_softmax(decoder.expected_logits(tokens, source)[-1]))
        ]
        beams = sorted(longer, reverse=True)[:3]
    other, searched = (generator.sequence(decoder.prompt(n), source) for n in (4, 13))
    other.start(30)
    searched.generate(6, num_beams=3)
    other.wait()
    assert (searched.tokens, searched.finish) == (beams[0][1], Finish.MAX_NEW_TOKENS)
    decoder.assert_greedy(other.tokens, 4, source)


@pytest.mark.parametrize(
    "settings",
    [{"num_beams": -1}, {"num_beams": 10**6}, {"num_beams": 2, "temperature": 1}],
    ids=str,
)
def test_a_search_that_cannot_be_is_refused(load_table, settings):  # noqa: F811
    with fails_with(Status.INVALID_ARGUMENT, "num_beams"):
        load_table(GARDEN_PATH).sequence([0]).generate(3, **settings)
