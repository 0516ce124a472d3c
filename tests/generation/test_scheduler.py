"""Sequences that join, leave, wait, fail and are cancelled. A callback holds up the whole batch,
so the tests use callbacks to act at a known moment."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from engine.binding import RepriseError, Status
from engine.checks import fails_with

from .binding import Finish
from .decoders import GPT2, LLAMA, Decoder, Sizes

PATIENCE_S = 120


def after(count, action):
    """A token callback that acts once, at the token of that number."""
    seen = []

    def on_token(token):
        seen.append(token)
        if len(seen) == count:
            action()

    return on_token


def compiled_for(generator, count):
    """A GPU lets sequences join a batch only once it has the kernels for that many."""
    batch = [generator.sequence([0, token]) for token in range(count)]
    generator.step(*batch)
    for sequence in batch:
        sequence.append([0])
    generator.step(*batch)
    return generator


def status_of(call):
    try:
        call()
    except RepriseError as error:
        return error.status
    return Status.OK


def test_tokens_stream_in_order_and_then_it_finishes(load):
    sequence, events = load(LLAMA).sequence(LLAMA.prompt(4)), []
    new = sequence.generate(
        9,
        on_token=lambda token: events.append((token, len(sequence.tokens), sequence.finish)),
        on_finish=lambda status: events.append((status, sequence.finish)),
    )
    assert events[:-1] == [(token, 5 + n, Finish.NONE) for n, token in enumerate(new)]
    assert events[-1] == (Status.OK, Finish.MAX_NEW_TOKENS)
    LLAMA.assert_greedy(sequence.tokens, 4)


def test_a_sequence_joins_and_leaves_a_running_batch(load):
    generator, order = compiled_for(load(LLAMA), 2), []
    long, short = generator.sequence(LLAMA.prompt(3)), generator.sequence(LLAMA.prompt(21))
    join = after(5, lambda: short.start(4, on_finish=lambda _: order.append("short")))
    long.generate(100, on_token=join, on_finish=lambda _: order.append("long"))
    short.wait()
    assert order == ["short", "long"]
    assert (len(long.tokens), len(short.tokens)) == (103, 25)
    LLAMA.assert_greedy(long.tokens, 3)
    LLAMA.assert_greedy(short.tokens, 21)


def test_sequences_join_at_a_batch_size_that_is_new(load):
    generator = load(LLAMA)
    running, *joining = (generator.sequence(LLAMA.prompt(3 + n)) for n in range(4))
    running.generate(100, on_token=after(2, lambda: [sequence.start(9) for sequence in joining]))
    for n, sequence in enumerate([running, *joining]):
        sequence.wait()
        assert len(sequence.tokens) == 3 + n + (9 if n else 100)
        LLAMA.assert_greedy(sequence.tokens, 3 + n)


@pytest.mark.parametrize("sampling", [{}, {"repetition_penalty": 1.5}], ids=["plain", "penalty"])
def test_it_joins_at_once_though_the_device_is_far_ahead(load, sampling):
    generator, lengths = compiled_for(load(LLAMA), 2), []
    long, alone = (generator.sequence(LLAMA.prompt(3)) for _ in range(2))
    short = generator.sequence(LLAMA.prompt(21))

    def join_late():
        time.sleep(0.3)
        short.start(1, on_finish=lambda _: lengths.append(len(long.tokens)))

    long.generate(100, on_token=after(5, join_late), **sampling)
    short.wait()
    # Its five, the one that was under way, and one beside the newcomer's.
    assert lengths in ([3 + 6], [3 + 7])
    alone.generate(100, **sampling)
    assert long.tokens == alone.tokens
    LLAMA.assert_greedy(short.tokens, 21)


def test_a_queue_of_single_tokens_does_not_stop_the_running_ones(load):
    generator, lengths = compiled_for(load(LLAMA), 2), []
    running = generator.sequence([1])
    queue = [generator.sequence(LLAMA.prompt(4, seed)) for seed in range(6)]

    def start_next(_=None):
        lengths.append(len(running.tokens))
        if len(lengths) <= len(queue):
            queue[len(lengths) - 1].start(1, on_finish=start_next)

    running.generate(40, on_token=after(1, start_next))
    assert len(set(lengths)) == 1 + len(queue)
    LLAMA.assert_greedy(running.tokens, 1)


def test_more_sequences_than_caches_take_turns(load):
    generator = load(LLAMA, max_sequences=2)
    sequences = [generator.sequence(LLAMA.prompt(2 + n)) for n in range(5)]
    for turn in (1, 2):
        for sequence in sequences:
            sequence.start(4)
        for n, sequence in enumerate(sequences):
            sequence.wait()
            assert len(sequence.tokens) == 2 + n + 4 * turn
            LLAMA.assert_greedy(sequence.tokens, 2 + n)
    for row, sequence in zip(generator.step(*sequences), sequences, strict=True):
        LLAMA.assert_logits(row, sequence.tokens)


def test_cancelling_leaves_the_others_and_can_be_continued(load):
    generator, ends = load(LLAMA), []
    other, sequence = generator.sequence(LLAMA.prompt(6)), generator.sequence(LLAMA.prompt(4))
    other.start(30)
    with fails_with(Status.CANCELLED):
        sequence.generate(100, on_token=after(3, sequence.cancel), on_finish=ends.append)
    assert (len(sequence.tokens), sequence.finish) == (7, Finish.CANCELLED)
    assert ends == [Status.CANCELLED]
    sequence.cancel()  # of nothing
    assert len(sequence.generate(5)) == 5
    LLAMA.assert_greedy(sequence.tokens, 4)
    other.wait()
    assert len(other.tokens) == 36
    LLAMA.assert_greedy(other.tokens, 6)


def test_cancelling_from_another_thread_and_while_waiting_for_a_cache(load):
    generator = load(LLAMA, max_sequences=1)
    running, waiting = generator.sequence([1]), generator.sequence([2])
    has_begun, may_go_on = threading.Event(), threading.Event()
    running.start(100, on_token=lambda _: (has_begun.set(), may_go_on.wait(PATIENCE_S)))
    assert has_begun.wait(PATIENCE_S)
    waiting.start(100)
    for sequence in (waiting, running):
        sequence.cancel()
    may_go_on.set()
    assert [status_of(sequence.wait) for sequence in (running, waiting)] == [Status.CANCELLED] * 2
    assert (len(running.tokens), waiting.tokens) == (2, [2])


def test_a_single_step_gets_its_turn_during_a_generation(load):
    generator = load(LLAMA)
    running, stepped = generator.sequence([1]), generator.sequence(LLAMA.prompt(5))
    running.start(60)
    for _ in range(4):
        [row] = generator.step(stepped)
        LLAMA.assert_logits(row, stepped.tokens)
        stepped.append([row.argmax()])
    running.wait()
    LLAMA.assert_greedy(running.tokens, 1)


def test_a_step_repeats_without_running_again(load):
    generator = load(LLAMA)
    sequence = generator.sequence(LLAMA.prompt(5))
    first, replays = generator.step(sequence), generator.counters()["replays"]
    np.testing.assert_array_equal(generator.step(sequence), first)
    assert generator.counters()["replays"] == replays


def test_bad_requests_leave_the_others_running(load):
    generator = load(LLAMA)
    running, bad, statuses = generator.sequence([1, 2]), generator.sequence([3]), []
    full = generator.sequence([0] * generator.max_length)
    attempts = [
        lambda: bad.append([4, generator.vocabulary]),
        lambda: bad.append([-1]),
        lambda: bad.append([0] * generator.max_length),
        lambda: bad.start(3, stop=[generator.vocabulary]),
        lambda: full.start(1),
    ]
    running.generate(12, on_token=after(4, lambda: statuses.extend(map(status_of, attempts))))
    assert statuses == [Status.BAD_REQUEST] * len(attempts)
    assert bad.tokens == [3]
    assert len(running.tokens) == 14
    LLAMA.assert_greedy(running.tokens, 2)


def test_a_fault_inside_the_model_fails_one_sequence_of_the_batch(load):
    """Its table of positions is shorter than its configuration says."""
    decoder = Decoder("gpt2", sizes=Sizes(positions=24))
    generator = load(decoder, {"max_position_embeddings": None})
    good, bad = generator.sequence([1]), generator.sequence(decoder.prompt(20))
    good.generate(20, on_token=after(1, lambda: bad.start(20)))
    with fails_with(Status.BAD_REQUEST, "out of range"):
        bad.wait()
    assert (len(bad.tokens), bad.finish) == (25, Finish.FAILED)
    decoder.assert_greedy(bad.tokens, 20)
    assert len(good.tokens) == 21
    decoder.assert_greedy(good.tokens, 1)

    bad.truncate(10)
    bad.generate(3)
    decoder.assert_greedy(bad.tokens, 10)


def test_it_ends_at_the_models_limit(load):
    generator = load(GPT2, {"max_position_embeddings": 16})
    assert generator.max_length == 16
    sequence = generator.sequence(GPT2.prompt(12))
    assert len(sequence.generate(2**63 - 1)) == 4
    assert sequence.finish == Finish.MAX_LENGTH
    GPT2.assert_greedy(sequence.tokens, 12)
    GPT2.assert_logits(generator.step(sequence)[0], sequence.tokens)
    assert sequence.generate(0) == []


def test_what_a_callback_may_not_do(load):
    generator = load(LLAMA)
    sequence, other, statuses = generator.sequence([1]), generator.sequence([2]), []
    attempts = [
        sequence.wait,
        lambda: other.generate(1),
        lambda: generator.step(other),
        lambda: sequence.append([1]),
        lambda: sequence.truncate(0),
        lambda: sequence.start(1),
    ]
    sequence.generate(3, on_token=after(1, lambda: statuses.extend(map(status_of, attempts))))
    assert statuses == [Status.INVALID_ARGUMENT] * len(attempts)
    assert len(sequence.tokens) == 4


def test_the_last_callback_may_start_the_sequence_again(load):
    sequence = load(LLAMA).sequence([1])
    sequence.start(2, on_finish=lambda _: (sequence.append([7]), sequence.start(3)))
    sequence.wait()
    assert len(sequence.tokens) == 7
    LLAMA.assert_greedy(sequence.tokens, 4)


def test_no_callback_follows_a_release(load):
    generator, events = load(LLAMA), []
    released, other = generator.sequence([1]), generator.sequence([2])

    def on_token(_):
        events.append("token")
        released.release()

    other.generate(
        20,
        on_token=after(1, lambda: released.start(50, on_token=on_token, on_finish=events.append)),
    )
    generator.sequence([3]).generate(1)
    assert events == ["token"]


def test_a_sequence_outlives_its_generators_handle(load):
    generator = load(LLAMA)
    sequence = generator.sequence([1])
    sequence.start(10)
    generator.release()
    sequence.wait()
    LLAMA.assert_greedy(sequence.tokens, 1)


def test_threads_share_a_generator(load):
    generator = load(LLAMA, max_sequences=3)

    def chat(seed):
        sequence = generator.sequence(LLAMA.prompt(3 + seed, seed))
        for _ in range(3):
            first = len(sequence.tokens)
            assert len(sequence.generate(2 + seed)) == 2 + seed
            LLAMA.assert_greedy(sequence.tokens, first)
            sequence.append(LLAMA.prompt(2, seed))
            LLAMA.assert_logits(generator.step(sequence)[0], sequence.tokens)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(chat, range(6)))


def test_no_graph_is_built_for_a_token(load):
    generator = load(LLAMA, speculate=False)
    if not generator.is_in_place:
        pytest.skip("step by step, each length of the cache is a new shape")
    sequence = generator.sequence(LLAMA.prompt(5))
    sequence.generate(3)
    sequence.generate(3)
    before = generator.counters()
    sequence.generate(50)
    for name in ("graph_builds", "lowerings", "allocations"):
        assert generator.counters()[name] == before[name], name
