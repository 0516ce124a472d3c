"""The paged KV cache: what sequences share, and what happens when it is full."""

import random
from dataclasses import replace

import numpy as np
import pytest

from engine.binding import RepriseError, Status
from engine.checks import fails_with
from engine.nets import F16, F32

from .architectures import LARGE_STATE_BYTES
from .decoders import HYBRID, LLAMA, WITH_ENCODERS, WITH_STATES, Decoder, Sizes, relative_error
from .test_scheduler import after, compiled_for, status_of

LONG = Decoder("llama", sizes=Sizes(layers=1, positions=8192))
# A block takes 256 KiB, which dwarfs what a step needs besides.
WIDE = Decoder("llama", sizes=Sizes(heads=8, groups=8, head_width=128, positions=512))
BLOCK_BYTES = 16 * WIDE.sizes.layers * 2 * 8 * 128 * 4
WIDE_WINDOW = replace(WIDE, sizes=replace(WIDE.sizes, windows=(20,)))


def launches(generator, action):
    before = generator.counters()["replays"]
    action()
    return generator.counters()["replays"] - before


def test_the_defaults_bound_neither_length_nor_number(open_path, tmp_path):
    generator = open_path(LONG.write(tmp_path), max_length=[], max_sequences=[])
    assert generator.max_length == LONG.sizes.positions
    compiled_for(generator, 40)
    batch, lengths = [generator.sequence(LONG.prompt(2, seed)) for seed in range(40)], []

    def start_the_rest():
        for sequence in batch[1:]:
            sequence.start(6, on_finish=lambda _: lengths.append(min(len(s.tokens) for s in batch)))

    batch[0].generate(6, on_token=after(1, start_the_rest))
    for sequence in batch:
        sequence.wait()
        LONG.assert_greedy(sequence.tokens, 2)
    assert lengths[0] > 2, "all had begun when the first ended"


def test_a_sequence_outgrows_the_first_decode_graph(open_path, tmp_path):
    sequence = open_path(LONG.write(tmp_path), max_length=[]).sequence(LONG.prompt(4090))
    for _ in range(3):
        sequence.generate(4)
    LONG.assert_greedy(sequence.tokens, 4090)


@pytest.mark.parametrize(
    ("options", "chunks"),
    [({}, 1), ({"share_prefixes": False}, 2), ({"deterministic": True}, 2)],
    ids=str,
)
def test_a_common_prefix_is_computed_once(open_path, tmp_path, options, chunks):
    generator = open_path(LONG.write(tmp_path), max_length=[], **options)
    system = LONG.prompt(2100)
    first, second = (generator.sequence(system + LONG.prompt(9, seed)) for seed in (1, 2))
    assert launches(generator, lambda: generator.step(first)) == 2
    first.release()
    assert launches(generator, lambda: generator.step(second)) == chunks
    LONG.assert_logits(generator.step(second)[0], second.tokens)


def test_equal_prompts_that_arrive_together_share_one_prefill(open_path, tmp_path):
    generator = open_path(LLAMA.write(tmp_path))
    batch = [generator.sequence(LLAMA.prompt(37)) for _ in range(4)]
    assert launches(generator, lambda: generator.step(*batch)) == 2  # and one decode step
    for row in generator.step(*batch):
        LLAMA.assert_logits(row, batch[0].tokens)


def test_a_long_prompt_joins_in_chunks(open_path, tmp_path):
    generator, lengths = open_path(LONG.write(tmp_path), max_length=[]), []
    compiled_for(generator, 2)
    running, joining = generator.sequence([1]), generator.sequence(LONG.prompt(4000))

    def join():
        joining.start(1, on_token=lambda _: lengths.append(len(running.tokens)))

    running.generate(20, on_token=after(2, join))
    joining.wait()
    assert lengths[0] >= 1 + 2 + 3, "a token after each of the first three chunks"
    LONG.assert_greedy(running.tokens, 1)
    LONG.assert_greedy(joining.tokens, 4000)


@pytest.mark.parametrize("decoder", [LLAMA, Decoder("llama", F16), HYBRID, *WITH_ENCODERS], ids=str)
@pytest.mark.parametrize("length", [5, 16, 17])
def test_forks_go_their_own_ways(load, decoder, length):
    generator, source = load(decoder), decoder.source()
    parent = generator.sequence(decoder.prompt(length), source)
    generator.step(parent)
    family = [parent, parent.fork(), parent.fork()]
    for turn in range(3):
        for token, sequence in enumerate(family):
            sequence.append([token + turn])
        assert launches(generator, lambda: generator.step(*family)) == (
            1 if generator.is_in_place else len(family)
        )
        for row, sequence in zip(generator.step(*family), family, strict=True):
            decoder.assert_logits(row, sequence.tokens, source)


@pytest.mark.parametrize("decoder", WITH_ENCODERS, ids=str)
def test_equal_tokens_after_different_sources_share_nothing(load, decoder):
    generator = load(decoder)
    for scale in (1, -1):
        source = decoder.source()
        source["input_features"] *= scale
        sequence = generator.sequence(decoder.prompt(20), source)
        decoder.assert_logits(generator.step(sequence)[0], sequence.tokens, source)


@pytest.mark.parametrize("decoder", WITH_STATES, ids=str)
def test_a_recurrent_state_serves_only_what_continues_it(open_path, tmp_path, decoder):
    generator = open_path(decoder.write(tmp_path))
    prompt = decoder.prompt(20)
    generator.step(generator.sequence(prompt))
    for tokens in (prompt[:-1], prompt, [*prompt[:-1], 0, 1], [*prompt, 2], [*prompt, 3, 4]):
        decoder.assert_logits(generator.step(generator.sequence(tokens))[0], tokens)


def test_recurrent_states_outlast_joins_and_cancels(open_path, tmp_path):
    generator, draw = open_path(HYBRID.write(tmp_path), max_sequences=3), random.Random(0)
    batch = [generator.sequence(HYBRID.prompt(draw.randint(1, 20), seed % 3)) for seed in range(14)]
    for _ in range(2):
        firsts = [len(sequence.tokens) for sequence in batch]
        for sequence in batch:
            sequence.start(draw.randint(1, 20), on_token=after(9, draw.choice(batch).cancel))
        for sequence, first in zip(batch, firsts, strict=True):
            assert status_of(sequence.wait) in (Status.OK, Status.CANCELLED)
            if len(sequence.tokens) > first:
                HYBRID.assert_greedy(sequence.tokens, first)


def test_every_live_sequence_keeps_its_state(open_path, tmp_path):
    generator = open_path(HYBRID.write(tmp_path))
    batch = [generator.sequence(HYBRID.prompt(3, seed)) for seed in range(24)]
    for sequence in batch:
        generator.step(sequence)
        sequence.append([1])
    assert launches(generator, lambda: generator.step(*batch[:4])) == 1


def test_states_take_turns_in_memory_for_one(open_path, tmp_path):
    """Each prompt takes two rounds, and so must outlast the other's shortage."""
    decoder = Decoder("recurrent_large", sizes=Sizes(positions=4096))
    roomy = open_path(decoder.write(tmp_path), max_length=[])
    roomy.sequence(decoder.prompt(2100)).generate(3)
    counters = roomy.counters()
    limit = counters["weight_bytes"] + counters["arena_bytes"] + 3 * LARGE_STATE_BYTES // 2
    generator = open_path(tmp_path, memory_limit=limit, max_length=[])
    batch = [generator.sequence(decoder.prompt(2100, seed)) for seed in range(3)]
    for sequence in batch:
        sequence.start(3)
    for sequence in batch:
        sequence.wait()
        decoder.assert_greedy(sequence.tokens, 2100)


def test_the_use_of_the_cache_is_reported(open_path, tmp_path):
    generator, seen = open_path(WIDE.write(tmp_path)), []
    assert generator.kv_cache_bytes() == (0, 0)
    sequence = generator.sequence(WIDE.prompt(40))
    sequence.generate(1, on_token=lambda _: seen.append(generator.kv_cache_bytes()))
    [(used, size)] = seen
    assert size >= used == 3 * BLOCK_BYTES
    assert generator.kv_cache_bytes() == (0, size)


@pytest.mark.parametrize(
    ("windows", "blocks"), [((20,), 26 + 2), ((20, 40), 2 * 4), ((None, 500), 2 * 26)], ids=str
)
def test_a_sliding_window_lets_go_of_old_blocks(open_path, tmp_path, windows, blocks):
    """Here a block is one layer's. Position 404 sees 26 of them, or the last 2 or 4."""
    decoder, used = replace(WIDE, sizes=replace(WIDE.sizes, windows=windows)), []
    generator = open_path(decoder.write(tmp_path), max_length=512, speculate=False)
    sequence = generator.sequence(decoder.prompt(300))
    sequence.generate(104)
    sequence.generate(1, on_token=lambda _: used.append(generator.kv_cache_bytes()[0]))
    assert used[0] // (BLOCK_BYTES // 2) == blocks
    decoder.assert_greedy(sequence.tokens, 300)


@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
def test_a_window_is_computed_again_once_its_blocks_are_gone(open_path, tmp_path, dtype):
    decoder = Decoder("llama", dtype, replace(WIDE.sizes, positions=8192, windows=(33,)))
    generator = open_path(decoder.write(tmp_path), max_length=[])
    sequence = generator.sequence(decoder.prompt(100))
    for length in range(100, 1000, 100):
        sequence.append(decoder.prompt(length + 100 - len(sequence.tokens)))
        sequence.generate(2)
    assert generator.kv_cache_bytes()[1] < 63 * BLOCK_BYTES * dtype.itemsize / 4
    for length in (990, 900, 500, 20):
        sequence.truncate(length)
        decoder.assert_logits(generator.step(sequence)[0], sequence.tokens)


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_resting_sequence_keeps_its_window(open_path, tmp_path, deterministic):
    decoder = Decoder("llama", sizes=Sizes(windows=(20, 20)))

    def logits_after(others):
        generator = open_path(decoder.write(tmp_path), max_length=512, **options)
        resting = generator.sequence(decoder.prompt(300))
        resting.generate(30)
        for seed in range(others):
            generator.sequence(decoder.prompt(200, seed)).generate(1)
        return generator.step(resting)

    # A prefill would give other bits than the decode steps did.
    options = {"deterministic": deterministic, "speculate": False}
    wanted = logits_after(0)
    np.testing.assert_array_equal(logits_after(12), wanted)


def test_a_mask_that_only_decodes_in_a_window_keeps_its_cache(open_path, tmp_path):
    decoder, logits = Decoder("short_tail"), []
    for stepwise in (False, True):
        generator = open_path(decoder.write(tmp_path), max_length=400, stepwise=stepwise)
        assert generator.is_in_place != stepwise
        sequence = generator.sequence(decoder.prompt(40))
        generator.step(sequence)
        sequence.append(decoder.prompt(5))
        logits.append(generator.step(sequence))
    assert relative_error(*logits) < decoder.bound


def test_a_prompt_of_many_chunks_in_a_window(open_path, tmp_path):
    decoder = replace(LONG, sizes=replace(LONG.sizes, windows=(50,)))
    generator = open_path(decoder.write(tmp_path), max_length=[])
    batch = [generator.sequence(decoder.prompt(length)) for length in (4200, 70)]
    for row, sequence in zip(generator.step(*batch), batch, strict=True):
        decoder.assert_logits(row, sequence.tokens)


@pytest.fixture
def open_tight(open_path, tmp_path, device):
    """Leaves room for the weights, the arenas, and about so many blocks."""

    def open_tight(blocks, decoder=WIDE):
        roomy = open_path(decoder.write(tmp_path))
        roomy.sequence(WIDE.prompt(100)).generate(2)
        counters = roomy.counters()
        limit = counters["weight_bytes"] + counters["arena_bytes"] + blocks * BLOCK_BYTES
        return open_path(tmp_path, memory_limit=limit, max_sequences=[], max_length=512)

    return open_tight


def test_a_sequence_that_cannot_fit_fails_alone(open_tight):
    generator = open_tight(12)
    huge, small = generator.sequence(WIDE.prompt(500)), generator.sequence(WIDE.prompt(5))
    huge.start(5)
    assert len(small.generate(30)) == 30
    with fails_with(Status.OUT_OF_MEMORY):
        huge.wait()
    WIDE.assert_greedy(small.tokens, 5)


def test_a_prompt_takes_smaller_chunks_to_fit(open_tight):
    """Its blocks fit, but an arena for all its tokens at once would not."""
    sequence = open_tight(22).sequence(WIDE.prompt(300))
    sequence.generate(3)
    WIDE.assert_greedy(sequence.tokens, 300)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("decoder", [WIDE, WIDE_WINDOW], ids=["whole", "window"])
def test_a_soak_of_joins_cancels_forks_and_evictions(open_tight, decoder, seed):
    generator, draw = open_tight(12, decoder), random.Random(seed)
    prefixes = [decoder.prompt(length) for length in (3, 20, 40)]
    sequences = []
    for turn in range(4):
        sequences = [sequence.fork() for sequence in draw.choices(sequences, k=3 * (turn > 0))] + [
            generator.sequence(draw.choice(prefixes) + decoder.prompt(draw.randint(1, 20), turn))
            for _ in range(6)
        ]
        for sequence in sequences:
            sequence.truncate(min(len(sequence.tokens), draw.randint(20, 60)))
        firsts = [len(sequence.tokens) for sequence in sequences]
        for sequence in sequences:
            victim = draw.choice(sequences)
            cancel = after(draw.randint(2, 80), victim.cancel)
            sequence.start(draw.randint(1, 40), on_token=cancel)
        for sequence, first in zip(sequences, firsts, strict=True):
            try:
                sequence.wait()
            except RepriseError as error:
                assert error.status == Status.CANCELLED, error
            if len(sequence.tokens) > first:
                decoder.assert_greedy(sequence.tokens, first)
        for row, sequence in zip(generator.step(*sequences), sequences, strict=True):
            decoder.assert_logits(row, sequence.tokens)
    # It needs most of the blocks, so none has leaked.
    assert len(generator.sequence(np.arange(100) % 7).generate(60)) == 60
