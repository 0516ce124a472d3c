"""Each form of decoder against ONNX Runtime, which is given the whole sequence at once."""

import pytest

from engine.binding import lib

from .decoders import (
    ALL,
    ENCODER_DECODER,
    LLAMA,
    START_TOKEN,
    UNUSUAL_CACHES,
    WITH_ENCODERS,
    relative_error,
)

each_decoder = pytest.mark.parametrize("decoder", ALL, ids=str)


@each_decoder
def test_tokens_and_logits_through_a_chat(load, decoder):
    generator, source = load(decoder), decoder.source()
    sequence = generator.sequence(decoder.prompt(9), source)
    for more in (decoder.prompt(5), decoder.prompt(1), []):
        first = len(sequence.tokens)
        assert len(sequence.generate(6)) == 6
        decoder.assert_greedy(sequence.tokens, first, source)
        sequence.append(more)
        decoder.assert_logits(generator.step(sequence)[0], sequence.tokens, source)

    sequence.truncate(12)
    decoder.assert_logits(generator.step(sequence)[0], sequence.tokens, source)
    sequence.truncate(7)
    sequence.append(decoder.prompt(3))
    sequence.generate(3)
    decoder.assert_greedy(sequence.tokens, 10, source)


@each_decoder
def test_a_batch_of_different_lengths_matches_each_alone(load, decoder):
    generator = load(decoder)
    starts = [(decoder.prompt(n), decoder.source(seed)) for seed, n in enumerate((1, 37, 6))]
    batch = [generator.sequence(*start) for start in starts]
    for token in decoder.prompt(3):
        rows = generator.step(*batch)
        for sequence in batch:
            sequence.append([token])
    for row, sequence, (_, source) in zip(rows, batch, starts, strict=True):
        tokens = sequence.tokens[:-1]
        decoder.assert_logits(row, tokens, source)
        alone = generator.step(generator.sequence(tokens, source))[0]
        assert relative_error(row, alone) <= decoder.bound

    for count, sequence in zip((7, 3, 5), batch, strict=True):
        sequence.start(count)
    for count, sequence, (prompt, source) in zip((7, 3, 5), batch, starts, strict=True):
        sequence.wait()
        assert len(sequence.tokens) == len(prompt) + 3 + count
        decoder.assert_greedy(sequence.tokens, len(prompt) + 3, source)


def test_a_long_prompt(load):
    generator = load(LLAMA, {"max_position_embeddings": None}, max_length=1100)
    sequence = generator.sequence(LLAMA.prompt(1090))
    LLAMA.assert_logits(generator.step(sequence)[0], sequence.tokens)
    sequence.generate(4)
    LLAMA.assert_greedy(sequence.tokens, 1090)


@pytest.mark.parametrize("decoder", UNUSUAL_CACHES, ids=str)
def test_an_unusual_cache_is_logged(open_path, tmp_path, log, decoder):
    assert not open_path(decoder.write(tmp_path)).is_in_place
    [reason] = [line.partition(" because ")[2] for line in log if "step by step" in line]
    assert reason


@pytest.mark.parametrize("decoder", WITH_ENCODERS, ids=str)
def test_an_empty_sequence_gets_the_start_token(load, decoder):
    sequence = load(decoder).sequence([], decoder.source())
    assert sequence.generate(4)[0] == START_TOKEN
    assert len(sequence.tokens) == 5
    decoder.assert_greedy(sequence.tokens, 1, decoder.source())


def test_the_encoder_runs_once(load):
    generator = load(ENCODER_DECODER)
    sequence = generator.sequence([1], ENCODER_DECODER.source())
    sequence.generate(5)
    sequence.truncate(2)
    sequence.generate(5)
    assert generator.counters(lib.rp_generator_encoder)["replays"] == 1
