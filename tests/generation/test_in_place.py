"""What only holds where the cache is written in place."""

import itertools
import time
from functools import partial

import pytest

from engine.binding import Status
from engine.checks import fails_with
from engine.kernel_cases.case import OTHER_CARDS
from engine.nets import F16, F32

from .architectures import Sizes
from .decoders import LLAMA, USUAL_CACHES, WITH_ENCODERS, WITH_STATES, Decoder
from .test_kv_cache import launches
from .test_scheduler import PATIENCE_S, after


@pytest.mark.parametrize("decoder", USUAL_CACHES + WITH_ENCODERS, ids=str)
def test_more_tokens_build_and_allocate_nothing(open_path, tmp_path, decoder):
    generator = open_path(decoder.write(tmp_path), speculate=False)
    assert generator.is_in_place
    sequence = generator.sequence(decoder.prompt(5), decoder.source())
    sequence.generate(3)
    before = generator.counters()
    sequence.generate(40)
    after = generator.counters()
    for counter in ("graph_builds", "lowerings", "compilations", "allocations"):
        assert after[counter] == before[counter], counter


def test_a_gpu_makes_all_tokens_in_one_launch(open_path, tmp_path, device):
    generator = open_path(LLAMA.write(tmp_path), speculate=False)
    sequence = generator.sequence(LLAMA.prompt(5))
    sequence.generate(20)
    prompt, steps = 1, 19 if device == "cpu" else 1
    assert generator.counters()["replays"] == prompt + steps


@pytest.mark.parametrize("decoder", [d for d in USUAL_CACHES if d not in WITH_STATES], ids=str)
@pytest.mark.parametrize("shared", [0, 19])
def test_many_prompts_take_one_launch(open_path, tmp_path, device, decoder, shared):
    """A GPU takes them one by one until it has the kernels."""
    generator = open_path(decoder.write(tmp_path), max_sequences=[])
    start, deadline = decoder.prompt(shared), time.monotonic() + PATIENCE_S
    if shared:
        generator.step(generator.sequence(start))
    for turn in itertools.count():
        firsts = range(5 * turn, 5 * turn + 5)
        prompts = [
            [*start, first % 301, *decoder.prompt(length, turn)]
            for first, length in zip(firsts, (20, 2, 33, 16, 15), strict=True)
        ]
        batch = [generator.sequence(prompt) for prompt in prompts]
        count = launches(generator, partial(generator.step, *batch))
        for row, prompt in zip(generator.step(*batch), prompts, strict=True):
            decoder.assert_logits(row, prompt)
        if count == 2:  # with the step for their last tokens
            break
        assert device != "cpu" and time.monotonic() < deadline
        time.sleep(1)


def test_a_fault_in_one_of_many_prompts_is_its_own(open_path, tmp_path):
    decoder = Decoder("gpt2", sizes=Sizes(positions=24))
    generator = open_path(decoder.write(tmp_path, max_position_embeddings=None))
    first, good, bad = (generator.sequence(decoder.prompt(length)) for length in (1, 9, 30))
    first.generate(2, on_token=after(1, lambda: (good.start(3), bad.start(3))))
    with fails_with(Status.BAD_REQUEST, "out of range"):
        bad.wait()
    good.wait()
    decoder.assert_greedy(good.tokens, 9)


@pytest.mark.parametrize(
    "sizes",
    [
        Sizes(layers=1, positions=2048),
        Sizes(layers=1, positions=2048, heads=10, groups=1, head_width=24),
        Sizes(layers=1, positions=2048, heads=2, groups=2, head_width=128),
        Sizes(layers=1, positions=2048, heads=2, groups=1, head_width=256),
    ],
    ids=lambda sizes: f"{sizes.heads}-{sizes.groups}-{sizes.head_width}",
)
def test_long_and_short_caches_in_one_batch(open_path, tmp_path, sizes):
    """A GPU splits the long ones among blocks."""
    decoder = Decoder("llama", F16, sizes)
    generator = open_path(decoder.write(tmp_path), max_length=1400)
    assert generator.is_in_place
    batch = [generator.sequence(decoder.prompt(length)) for length in (1301, 2, 400)]
    generator.step(*batch)
    for sequence in batch:
        sequence.append([7])
    for row, sequence in zip(generator.step(*batch), batch, strict=True):
        decoder.assert_logits(row, sequence.tokens)


@pytest.mark.parametrize(("count", "head_width"), [(40, 32), (100, 32), (100, 64)])
def test_a_large_batch_attends_in_small_blocks(open_path, tmp_path, count, head_width):
    """The last has a stage fewer."""
    decoder = Decoder("llama", F16, Sizes(layers=1, heads=16, groups=8, head_width=head_width))
    generator = open_path(decoder.write(tmp_path), max_length=512, max_sequences=[])
    batch = [generator.sequence(decoder.prompt(1 + 37 * row % 150)) for row in range(count)]
    generator.step(*batch)
    for sequence in batch:
        sequence.append([7])
    for row, sequence in zip(generator.step(*batch), batch, strict=True):
        decoder.assert_logits(row, sequence.tokens)


HEAD_NORMS = [
    *((name, 4, 2, 64) for name in ("gemma3", "norm_after_rope", "centred_heads", "genai_gemma")),
    *(("qwen3", 10, 1, width) for width in (8, 24, 256)),
    ("genai_gemma", 6, 2, 128),
    ("norm_across_heads", 8, 8, 8),
    ("mixed_heads", 4, 4, 32),
]


@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
@pytest.mark.parametrize(("name", "heads", "groups", "width"), HEAD_NORMS)
def test_norms_of_queries_and_keys(open_path, tmp_path, name, heads, groups, width, dtype):
    """The attention takes over those that are an RmsNorm of each head, and must leave the rest."""
    decoder = Decoder(name, dtype, Sizes(layers=2, heads=heads, groups=groups, head_width=width))
    generator = open_path(decoder.write(tmp_path), max_length=400)
    assert generator.is_in_place
    batch = [generator.sequence(decoder.prompt(length)) for length in (301, 2, 40)]
    batch[0].generate(4)
    decoder.assert_greedy(batch[0].tokens, 301)
    for row, sequence in zip(generator.step(*batch), batch, strict=True):
        decoder.assert_logits(row, sequence.tokens)


@pytest.mark.parametrize("card", OTHER_CARDS.values(), ids=OTHER_CARDS)
@pytest.mark.parametrize("head_width", [128, 256])
def test_within_the_limits_of_other_cards(open_path, tmp_path, card, head_width):
    decoder = Decoder("llama", F16, Sizes(layers=1, positions=512, head_width=head_width))
    generator = open_path(decoder.write(tmp_path), max_length=512, **card)
    assert generator.is_in_place
    batch = [generator.sequence(decoder.prompt(length)) for length in (301, 2, 40)]
    for sequence in batch:
        sequence.generate(4)
    for row, sequence in zip(generator.step(*batch), batch, strict=True):
        decoder.assert_logits(row, sequence.tokens)


@pytest.mark.parametrize("decoder", WITH_ENCODERS, ids=str)
def test_a_longer_source_leaves_the_other_caches_whole(open_path, tmp_path, decoder):
    generator = open_path(decoder.write(tmp_path))
    sources = [decoder.source(seed) for seed in (0, 30)]
    batch = []
    for source in sources:
        batch.append(generator.sequence(decoder.prompt(4), source))
        batch[-1].generate(2)
    for row, sequence, source in zip(generator.step(*batch), batch, sources, strict=True):
        decoder.assert_logits(row, sequence.tokens, source)


def test_a_lower_precision_holds_the_cache_too(open_path, tmp_path):
    generator = open_path(LLAMA.write(tmp_path), precision="fp16")
    assert generator.is_in_place
    sequence = generator.sequence(LLAMA.prompt(9))
    sequence.generate(3)
    Decoder("llama", F16).assert_logits(generator.step(sequence)[0], sequence.tokens)
