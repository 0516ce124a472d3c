"""Penalties, biases, beams, forks, log-probabilities and masks, against ONNX Runtime's logits."""

import sys
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import reprise
from cli.support import execute
from generation.decoders import ENCODER_DECODER, LLAMA

from .text_models import END, QUESTION, QUESTION_TOKENS, greedy, searched, text_of, write_decoder

PROMPT = list(b"one")


@pytest.fixture
def generator(device):
    return reprise.Generator(write_decoder(Path("llama")), device)


@pytest.mark.parametrize("penalty", ["presence_penalty", "frequency_penalty"])
def test_penalties_and_biases(generator, penalty):
    settings = {penalty: 3, "logit_bias": dict.fromkeys(b"abc", 50)}
    expected = greedy(PROMPT, 10, **settings)[0]
    assert generator.sequence(PROMPT).generate(max_new_tokens=10, **settings) == expected


def test_min_p_asks_for_a_draw_from_the_likely_tokens(generator):
    (row,) = greedy(PROMPT, 1)[1]
    order = np.argsort(-row)
    share = np.exp(row[order[2:4]].mean() - row.max())
    draws = (generator.sequence(PROMPT).generate(max_new_tokens=1, min_p=share) for _ in range(200))
    assert {token for (token,) in draws} == set(order[:3])


def test_a_fork_goes_its_own_way(generator):
    sequence = generator.sequence(PROMPT)
    first = sequence.generate(max_new_tokens=2)
    fork = sequence.fork()
    fork.extend([7])
    assert sequence.tokens == PROMPT + first
    assert first + sequence.generate(max_new_tokens=3) == greedy(PROMPT, 5)[0]
    del sequence
    assert fork.generate(max_new_tokens=3) == greedy([*PROMPT, *first, 7], 3)[0]


def test_calls_that_do_not_stream_take_the_model_s_beams(device):
    text = reprise.TextGenerator(write_decoder(Path("llama"), num_beams=3), device)
    best, plain = searched(QUESTION_TOKENS, 6, 3), greedy(QUESTION_TOKENS, 6)[0]
    assert text.generator.num_beams == 3 and text_of(best) != text_of(plain)
    sequence, six = text.generator.sequence(QUESTION_TOKENS), {"max_new_tokens": 6}
    assert sequence.fork().generate(**six) == best
    assert list(sequence.fork().stream(**six)) == plain
    assert text.generate(QUESTION, **six) == text.chat().send("Hi", **six) == text_of(best)
    assert text.generate([QUESTION], **six) == [text_of(best)]
    for stream in (text.stream(QUESTION, **six), text.chat().stream("Hi", **six)):
        assert "".join(stream) == text_of(plain)
    for one in [{"num_beams": 1}, {"top_k": 1}, {"logprobs": 0}, {"stop": "never"}]:
        assert text.generate(QUESTION, **six, **one) == text_of(plain)
    assert text.generate(QUESTION, json_schema={"const": True}) == "true"
    for stream in (sequence.stream, lambda **beams: text.stream("a", **beams)):
        with pytest.raises(reprise.InvalidArgumentError, match="a stream has one beam"):
            stream(num_beams=2)


def test_log_probabilities_after_an_encoder(device):
    generator = reprise.Generator(ENCODER_DECODER.write(Path("model")), device)
    sequence = generator.sequence(encoder_inputs=(source := ENCODER_DECODER.source()))
    new = sequence.generate(max_new_tokens=3, logprobs=2, seed=1)
    logits = ENCODER_DECODER.expected_logits(sequence.tokens[:-1], source)
    rows = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    for token, entry, row in zip(new, sequence.logprobs, rows, strict=True):
        expected = [(one, row[one]) for one in (token, *np.argsort(-row)[:2])]
        assert_allclose([entry[:2], *entry.top], expected, atol=1e-3)
    sequence.generate(max_new_tokens=1)
    assert sequence.logprobs == []


@pytest.mark.parametrize("as_bits", [False, True])
def test_a_mask_sees_the_new_tokens_and_decides_the_next(generator, as_bits):
    seen, ids = [], np.arange(LLAMA.sizes.vocabulary)

    def allowed(new):
        seen.append(new)
        flags = ids % 9 == len(new)
        return np.packbits(flags, bitorder="little").tobytes() if as_bits else ids[flags]

    new = generator.sequence(PROMPT).generate(max_new_tokens=4, allowed_tokens=allowed)
    rows = LLAMA.expected_logits(PROMPT + new[:-1])[2:]
    assert new == [at + 9 * row[at::9].argmax() for at, row in enumerate(rows)]
    assert seen == [new[:at] for at in range(4)]


def test_an_exception_in_a_mask_fails_that_generation_alone(generator):
    failing, other = generator.sequence(PROMPT), generator.sequence([7])

    def until_the_failure(new):
        time.sleep(0.01)
        return [END if failing.finish else 7]

    next(beside := other.stream(allowed_tokens=until_the_failure))
    with pytest.raises(ZeroDivisionError):
        failing.generate(allowed_tokens=lambda new: [5 // (2 - len(new))])
    assert (list(beside)[-1], other.finish) == (END, "stop_token")
    assert (failing.tokens, failing.finish) == ([*PROMPT, 2, 5], "failed")
    assert failing.generate(max_new_tokens=2) == greedy([*PROMPT, 2, 5], 2)[0]
    assert failing.finish == "max_new_tokens"


def test_a_bad_setting_is_named(generator):
    sequence = generator.sequence(PROMPT)
    for settings, kind, cause in [
        ({"min_p": 2}, ValueError, "min_p"),
        ({"presence_penalty": np.inf}, ValueError, "penalties must be finite"),
        ({"logit_bias": {9999: 1}}, ValueError, "9999 is out of range"),
        ({"logit_bias": [1]}, TypeError, "logit_bias maps"),
        ({"num_beams": 0}, ValueError, "num_beams must be at least 1"),
        ({"num_beams": 2, "logprobs": 1}, ValueError, "set num_beams to 1"),
        ({"allowed_tokens": [1]}, TypeError, "is a function"),
        ({"allowed_tokens": lambda _: None}, TypeError, "ids or bytes, not NoneType"),
        ({"allowed_tokens": lambda _: [-1]}, ValueError, "-1 is out of range"),
        ({"allowed_tokens": lambda _: b"a"}, ValueError, "gave 1 bytes"),
        ({"allowed_tokens": lambda _: []}, ValueError, "banned"),
        ({"allowed_tokens": lambda _: sequence.fork().generate()}, ValueError, "cannot wait"),
    ]:
        with pytest.raises(kind, match=cause):
            sequence.generate(**settings)
    assert sequence.generate(max_new_tokens=2) == greedy(PROMPT, 2)[0]


RELEASES = """
import sys, threading, time, reprise

def started(allowed, generator=None):
    sequence = (generator or reprise.Generator("llama", "cpu")).sequence([1])
    next(stream := sequence.stream(allowed_tokens=allowed))
    return stream

def slow(new):
    time.sleep(0.01)
    return [1]

started(slow)  # the reader drops all while a mask is being made

def dropping(new):  # the mask drops all, on the generator's thread
    if new:
        is_held.wait()
        held.clear()
        is_dropped.set()
    return [1]

held, is_held, is_dropped = [], threading.Event(), threading.Event()
generator = reprise.Generator("llama", "cpu")
held += [started(slow, generator), started(dropping, generator)]
del generator
is_held.set()
is_dropped.wait()

generator = reprise.Generator("llama", "cpu")
sys.left = started(slow, generator)  # Python releases this as it ends
threading.Thread(target=lambda: list(started(slow, generator)), daemon=True).start()
print("the end")
"""


def test_masks_survive_releases_and_the_end_of_the_program():
    write_decoder(Path("llama"))
    done = execute(sys.executable, "-c", RELEASES, seconds=120)
    assert (done.stdout, done.stderr) == ("the end\n", "")
