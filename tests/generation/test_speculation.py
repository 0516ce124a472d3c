"""Speculative decoding changes how many steps the tokens take, and never the tokens."""

import time

import numpy as np
import pytest

from engine.binding import Status
from engine.nets import F16

from .binding import Finish
from .decoders import ENCODER_DECODER, GPT2, LLAMA, Decoder, Sizes
from .test_kv_cache import launches
from .test_sampling import log_softmax
from .test_scheduler import PATIENCE_S, after, status_of

TOKEN = 7
STUCK = {"logit_bias": {TOKEN: 100}}
# With so few tokens, drafts are many, and are right only in part.
FEW = {"logit_bias": dict.fromkeys([3, 5, 8], 100)}


def speculating(open_path, folder, source=None, **options):
    """A generator that has its kernels for drafts, which a GPU compiles on the side."""
    generator, deadline = open_path(folder, **options), time.monotonic() + PATIENCE_S
    generator.sequence([1], source).generate(2)
    graphs = generator.counters()["graph_builds"]
    while generator.counters()["graph_builds"] == graphs:
        assert time.monotonic() < deadline
        generator.sequence([1], source).generate(20, **STUCK)
    return generator


def test_right_drafts_take_fewer_steps(open_path, tmp_path):
    sequence = (generator := speculating(open_path, LLAMA.write(tmp_path))).sequence([TOKEN] * 40)
    sequence.generate(1, **STUCK)
    assert launches(generator, lambda: sequence.generate(8, **STUCK)) == 1
    assert sequence.tokens == [TOKEN] * 49
    LLAMA.assert_logits(generator.step(sequence)[0], sequence.tokens)


@pytest.mark.parametrize("option", [{"speculate": False}, {"deterministic": True}], ids=str)
def test_it_can_be_turned_off(open_path, tmp_path, device, option):
    generator = open_path(LLAMA.write(tmp_path), **option)
    sequence = generator.sequence([TOKEN] * 40)
    steps = 39 if device == "cpu" else 1
    assert launches(generator, lambda: sequence.generate(40, **STUCK)) == 1 + steps


@pytest.mark.parametrize(
    "sampling",
    [{}, {"temperature": 3, "top_k": 2}, {"temperature": 1, "frequency_penalty": 0.3}],
    ids=["greedy", "top_k", "penalty"],
)
@pytest.mark.parametrize("count", [1, 3])
def test_a_seed_keeps_its_tokens(open_path, tmp_path, sampling, count):
    results = []
    folder = LLAMA.write(tmp_path, no_repeat_ngram_size=9)
    for generator in (open_path(folder, speculate=False), speculating(open_path, folder)):
        batch = [generator.sequence(LLAMA.prompt(4 + seed)) for seed in range(count)]
        for seed, sequence in enumerate(batch):
            sequence.start(60, seed=seed, **sampling | FEW)
        for sequence in batch:
            sequence.wait()
        results.append([sequence.tokens for sequence in batch])
    assert results[0] == results[1]


@pytest.mark.parametrize(
    "decoder",
    [LLAMA, GPT2, ENCODER_DECODER, Decoder("genai_sinks", F16), Decoder("genai_experts")],
    ids=str,
)
def test_each_row_of_a_verification_has_its_own_logits(open_path, tmp_path, decoder):
    source, got = decoder.source(), []
    generator = speculating(open_path, decoder.write(tmp_path), source)
    sequence = generator.sequence([TOKEN] * 13, source)
    for bias in (STUCK, FEW):
        sequence.generate(20, on_logprobs=got.append, temperature=2, **bias)
    tokens = sequence.tokens
    rows = log_softmax(decoder.expected_logits(tokens[:-1], source)[12:])
    wanted = rows[np.arange(40), tokens[13:]]
    np.testing.assert_allclose([pairs[0][1] for pairs in got], wanted, atol=3 * decoder.bound)
    decoder.assert_logits(generator.step(sequence)[0], tokens, source)


CYCLE = [11, 250, 42, 9, 130]
CHAINS = {
    "narrow": Decoder("qwen3", F16, Sizes(heads=10, groups=1, head_width=24)),
    "norms": Decoder("genai_gemma", F16, Sizes(heads=6, head_width=128)),
    "wide": Decoder("qwen3", F16, Sizes(head_width=256)),
    "windows": Decoder("llama", F16, Sizes(windows=(3, 20))),
}


@pytest.mark.parametrize("decoder", CHAINS.values(), ids=CHAINS)
def test_a_drafted_row_sees_the_keys_before_it(open_path, tmp_path, decoder):
    """The drafts cross a block's end, and their tokens differ, as then do their keys and values."""
    pairs = zip(CYCLE, np.roll(CYCLE, -1).tolist(), strict=True)
    folder = decoder.write(tmp_path, sequence_bias=[[pair, 50.0] for pair in pairs])
    generator = speculating(open_path, folder, max_length=512)
    for lengths in ([2], [450], [1, 450, 33]):
        batch = [generator.sequence(decoder.prompt(length) + 2 * CYCLE) for length in lengths]
        got = [[] for _ in batch]
        for sequence, samples in zip(batch, got, strict=True):
            sequence.start(30, on_logprobs=samples.append)
        for sequence, samples in zip(batch, got, strict=True):
            sequence.wait()
            rows = log_softmax(decoder.expected_logits(sequence.tokens[:-1])[-30:])
            wanted = rows[np.arange(30), 6 * CYCLE]
            np.testing.assert_allclose([s[0][1] for s in samples], wanted, atol=3 * decoder.bound)
            decoder.assert_logits(generator.step(sequence)[0], sequence.tokens)


def test_a_draft_is_cut_where_the_generation_ends(open_path, tmp_path):
    generator = speculating(open_path, LLAMA.write(tmp_path))
    sequence = generator.sequence([TOKEN] * 20)
    assert sequence.generate(5, **STUCK) == [TOKEN] * 5
    assert sequence.generate(9, stop=[TOKEN], **STUCK) == [TOKEN]
    sequence.start(9, on_token=after(3, sequence.cancel), **STUCK)
    assert status_of(sequence.wait) == Status.CANCELLED
    assert (len(sequence.tokens), sequence.finish) == (29, Finish.CANCELLED)
    assert len(sequence.generate(1000, **STUCK)) == generator.max_length - 29


def test_a_fault_in_a_draft_fails_nothing(open_path, tmp_path):
    """The draft runs past the table of positions, and the sequence stops before it does."""
    decoder = Decoder("gpt2", sizes=Sizes(positions=24))
    generator = speculating(open_path, decoder.write(tmp_path, max_position_embeddings=None))
    sequence = generator.sequence([TOKEN] * 20)
    sequence.generate(1, **STUCK)
    assert sequence.generate(50, stop=[TOKEN], **STUCK) == [TOKEN]
