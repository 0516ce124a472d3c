"""A model's rules on which tokens may come. models/checks/rules.py compares with transformers."""

import json

import numpy as np
import pytest

from engine.binding import Status
from engine.checks import fails_with

from .architectures import bigram
from .binding import Finish
from .decoders import ENCODER_DECODER, START_TOKEN, Decoder, Sizes

UNLIMITED = 2**63 - 1
SMALL = Sizes(layers=1, width=64, heads=2, groups=1, hidden=64, vocabulary=12)
TINY, BART = Decoder("llama", sizes=SMALL), Decoder("encoder_decoder", sizes=SMALL)


def with_rules(folder, name="generation_config.json", **rules):
    (folder / name).write_text(json.dumps(rules))
    return folder


def ruled(logits, tokens, prompt, last, rules):
    """The logits after each rule, as transformers' documentation describes them."""
    scores, length = logits.astype(np.float64), len(tokens)
    eos = rules.get("eos_token_id", [])

    def follows(prefix):
        return tokens[length - len(prefix) :] == prefix

    for word, bias in rules.get("sequence_bias", []):
        scores[word[-1]] += bias if len(word) <= length and follows(word[:-1]) else 0
    banned = list(rules.get("suppress_tokens", []))
    for word in rules.get("bad_words_ids", []):
        if len(word) <= length and follows(word[:-1]) and word != eos:
            banned.append(word[-1])
    for key, text in (("no_repeat", tokens), ("encoder_no_repeat", tokens[:prompt])):
        if n := rules.get(f"{key}_ngram_size"):
            grams = [text[at : at + n] for at in range(len(text) - n + 1)]
            banned += [gram[-1] for gram in grams if follows(gram[:-1])]
    least = (
        prompt + rules["min_new_tokens"]
        if "min_new_tokens" in rules
        else rules.get("min_length", 0)
    )
    banned += eos * (length < least)
    if length == prompt + (prompt == 1 and "forced_bos_token_id" in rules):
        banned += rules.get("begin_suppress_tokens", [])
    scores[banned] = -np.inf
    for key, at in (("forced_bos_token_id", 1), ("forced_eos_token_id", last - 1)):
        if key in rules and length == at:
            scores = np.where(np.arange(len(scores)) == rules[key], 0, -np.inf)
    return scores


def expected_tokens(decoder, prompt, count, rules, source=None):
    tokens, last = list(prompt), len(prompt) + count
    while len(tokens) < last:
        logits = decoder.expected_logits(tokens, source)[-1]
        tokens.append(int(ruled(logits, tokens, len(prompt), last, rules).argmax()))
        if tokens[-1] in rules.get("eos_token_id", []):
            break
    return tokens


def random_rules(seed):
    """Each rule is aimed at a token that the model likes."""
    rng = np.random.default_rng(seed)
    liked = expected_tokens(TINY, [seed], 12, {})[1:]

    def word(size):
        at = rng.integers(len(liked) - size)
        return liked[at : at + size]

    every = {
        "suppress_tokens": word(2),
        "begin_suppress_tokens": liked[:1],
        "bad_words_ids": [word(1), word(2), word(3)],
        "sequence_bias": [[word(1), -1.5], [[liked[0], 7], 4.0]],
        "no_repeat_ngram_size": int(rng.integers(2, 4)),
        "encoder_no_repeat_ngram_size": 2,
        "min_length": 9,
        "min_new_tokens": 6,
        "forced_bos_token_id": 3,
        "forced_eos_token_id": liked[2],
    }
    keys = list(every)
    chosen = {keys[seed % len(keys)], *rng.choice(keys, seed // 2)}
    return {"eos_token_id": [liked[2]]} | {key: every[key] for key in chosen}


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("stepwise", [False, True], ids=["usual", "stepwise"])
def test_each_rule_in_a_batch(open_path, tmp_path, seed, stepwise):
    rules = random_rules(seed)
    generator = open_path(with_rules(TINY.write(tmp_path), **rules), stepwise=stepwise)
    prompts = [[seed], expected_tokens(TINY, [seed], 4, {})]
    batch = [generator.sequence(prompt) for prompt in prompts]
    for sequence in batch:
        sequence.start(14)
    for prompt, sequence in zip(prompts, batch, strict=True):
        sequence.wait()
        assert sequence.tokens == expected_tokens(TINY, prompt, 14, rules), rules


def test_rules_reach_the_whole_of_a_large_vocabulary(open_path, tmp_path):
    """A GPU shares the tokens out among blocks."""
    decoder = Decoder("llama", sizes=Sizes(1, 64, 2, 1, 64, 64, vocabulary=9001))
    rules = {"suppress_tokens": [t for t in range(9001) if t % 431], "no_repeat_ngram_size": 1}
    generator = open_path(with_rules(decoder.write(tmp_path), **rules))
    greedy, drawn = generator.sequence([1]), generator.sequence([1])
    greedy.generate(21)
    assert greedy.tokens == expected_tokens(decoder, [1], 21, rules)
    assert sorted(drawn.generate(21, temperature=2, top_k=5)) == list(range(0, 9001, 431))
    with fails_with(Status.BAD_REQUEST, "after 22 tokens.*banned"):
        drawn.generate(1)


SUMMARY = {
    "eos_token_id": [2],
    "forced_bos_token_id": 0,
    "forced_eos_token_id": 2,
    "min_length": 14,
    "max_length": 14,
    "no_repeat_ngram_size": 3,
}


@pytest.mark.parametrize(("asked", "count"), [(UNLIMITED, 13), (5, 5), (1, 1), (16, 16)])
def test_the_end_is_forced_at_the_caller_s_length_or_else_the_model_s(load, asked, count):
    sequence = load(BART, SUMMARY).sequence([], BART.source())
    sequence.generate(asked)
    assert sequence.tokens == expected_tokens(BART, [START_TOKEN], count, SUMMARY, BART.source())
    assert sequence.finish == Finish.STOP_TOKEN


def test_a_default_limit_forces_no_end_and_yields_to_the_caller_s(load):
    generator = load(BART, SUMMARY, default_max_new_tokens=5)
    whole = expected_tokens(BART, [START_TOKEN], 13, SUMMARY, BART.source())
    sequence = generator.sequence([], BART.source())
    assert sequence.generate(UNLIMITED) == whole[:6]
    assert sequence.finish == Finish.MAX_NEW_TOKENS
    assert len(generator.sequence([], BART.source()).generate(9)) == 1 + 9


def test_no_end_is_forced_where_it_is_ignored(load):
    sequence = load(BART, SUMMARY).sequence([], BART.source())
    assert 2 not in sequence.generate(5, ignore_eos=1)


def test_generating_in_parts_changes_nothing(load):
    liked = expected_tokens(TINY, [1], 12, {})
    rules = {"begin_suppress_tokens": liked[1:], "no_repeat_ngram_size": 3}
    sequence = load(TINY, rules).sequence([1])
    for _ in range(4):
        sequence.generate(3)
    assert sequence.tokens == expected_tokens(TINY, [1], 12, rules)


@pytest.fixture
def counter(tmp_path):
    """It prefers 0, then 1, and so on."""
    (tmp_path / "model.onnx").write_bytes(bigram(np.tile(-np.arange(6, dtype=np.float32), (6, 1))))
    return tmp_path


def test_which_file_s_rules_hold(open_path, counter):
    def three():
        return open_path(counter).sequence([5]).generate(3)

    with_rules(counter, "config.json", suppress_tokens=[0, -1, 99])
    assert three() == [1, 1, 1]
    with_rules(counter, "genai_config.json", search={"no_repeat_ngram_size": 1})
    assert three() == [1, 2, 3]
    with_rules(counter, sequence_bias=[[[1], -np.inf]], no_repeat_ngram_size=None)
    assert three() == [0, 2, 3]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"no_repeat_ngram_size": 1.0, "max_length": 10**30, "do_sample": 0}, [0, 1, 2]),
        ({"forced_bos_token_id": [4]}, [4, 0, 0]),
        ({"sequence_bias": [[[3], -9], [[3], 9]]}, [3, 3, 3]),
        ({"decoder": {"suppress_tokens": [0], "eos_token_id": 1}, "eos_token_id": None}, [1]),
        ({"text_config": {"suppress_tokens": [0]}, "suppress_tokens": [1]}, [0, 0, 0]),
    ],
    ids=str,
)
def test_settings_as_files_have_them(open_path, counter, config, expected):
    assert (
        open_path(with_rules(counter, "config.json", **config)).sequence([5]).generate(3)
        == expected
    )


@pytest.mark.parametrize(
    "rules",
    [
        {"forced_bos_token_id": [1, 2]},
        {"suppress_tokens": ["a"]},
        {"sequence_bias": [[1]]},
        {"forced_decoder_ids": 3},
        {"lang_to_id": [1]},
        {"do_sample": "yes"},
        {"min_length": 1.5},
    ],
    ids=str,
)
def test_a_malformed_rule_is_named(open_path, counter, rules):
    with fails_with(Status.INVALID_MODEL, f"generation_config.json.*'{next(iter(rules))}' must be"):
        open_path(with_rules(counter, **rules))


def test_a_forced_token_is_in_the_vocabulary(open_path, counter):
    with fails_with(Status.INVALID_MODEL, "forces the token 6"):
        open_path(with_rules(counter, forced_bos_token_id=6)).sequence([1]).generate(2)


LANGUAGES = {"<|en|>": 20, "<|fr|>": 21, "<|de|>": 22, "<|ja|>": 23}
TRANSLATE, TRANSCRIBE, NO_TIMESTAMPS = 24, 25, 26
WHISPER = {
    "lang_to_id": LANGUAGES,
    "task_to_id": {"translate": TRANSLATE, "transcribe": TRANSCRIBE},
    "no_timestamps_token_id": NO_TIMESTAMPS,
    "forced_decoder_ids": [[1, None], [2, TRANSCRIBE]],
}
DETECTED = None


@pytest.mark.parametrize(
    ("config", "asked", "opening"),
    [
        (WHISPER, {}, [DETECTED, TRANSCRIBE]),
        (WHISPER, {"language": "fr"}, [21, TRANSCRIBE]),
        (WHISPER, {"language": "German", "task": "translate"}, [22, TRANSLATE]),
        (WHISPER, {"task": "translate"}, [DETECTED, TRANSLATE]),
        (WHISPER | {"language": "japanese"}, {}, [23, TRANSCRIBE]),
        (
            WHISPER | {"language": "ja", "task": "translate"},
            {"language": "<|en|>"},
            [20, TRANSLATE],
        ),
        ({"forced_decoder_ids": [[1, 21], [2, 25], [3, NO_TIMESTAMPS]]}, {}, [21, 25]),
        ({"no_timestamps_token_id": NO_TIMESTAMPS, "is_multilingual": False}, {}, []),
    ],
)
def test_whisper_s_opening_is_its_prompt(load, config, asked, opening):
    source = ENCODER_DECODER.source(1)
    heard = ENCODER_DECODER.expected_logits([START_TOKEN], source)[0]
    detected = max(LANGUAGES.values(), key=lambda token: heard[token])
    prompt = [START_TOKEN, *(token or detected for token in opening), NO_TIMESTAMPS]
    rules = {
        "suppress_tokens": [TRANSLATE, TRANSCRIBE],
        "begin_suppress_tokens": expected_tokens(ENCODER_DECODER, prompt, 1, {}, source)[-1:],
    }
    generator = load(ENCODER_DECODER, config | rules)
    sequence, delivered = generator.sequence([], source), []
    sequence.set_task(**asked)
    sequence.generate(5, on_token=delivered.append)
    assert sequence.tokens == expected_tokens(ENCODER_DECODER, prompt, 5, rules, source)
    assert delivered == sequence.tokens[len(prompt) :]

    sequence.truncate(0)
    assert sequence.generate(1, temperature=1000)[:-1] == prompt


@pytest.mark.parametrize(("own", "opening"), [(None, [22, TRANSLATE]), ([[0, 5], [1, 21]], [21])])
def test_whisper_falls_back_on_the_forced_ids_of_its_config(open_path, tmp_path, own, opening):
    ENCODER_DECODER.write(tmp_path, num_mel_bins=8, forced_decoder_ids=[[1, 22], [2, TRANSLATE]])
    generator = open_path(with_rules(tmp_path, **WHISPER | {"forced_decoder_ids": own}))
    tokens = generator.sequence([], ENCODER_DECODER.source()).generate(1)
    assert tokens[:-1] == [START_TOKEN, *opening, NO_TIMESTAMPS]


def test_a_caller_s_prompt_replaces_the_opening(load):
    prompt, source = [START_TOKEN, 21], ENCODER_DECODER.source()
    sequence = load(ENCODER_DECODER, WHISPER).sequence(prompt, source)
    sequence.generate(4)
    assert sequence.tokens == expected_tokens(ENCODER_DECODER, prompt, 4, {}, source)


def test_a_language_or_task_that_cannot_hold_is_refused(open_path, tmp_path):
    generator = open_path(ENCODER_DECODER.write(tmp_path / "whisper", **WHISPER))
    empty, given = (generator.sequence(prompt, ENCODER_DECODER.source()) for prompt in ([], [1]))
    with fails_with(Status.INVALID_ARGUMENT, "no language 'welsh'"):
        empty.set_task("welsh")
    with fails_with(Status.INVALID_ARGUMENT, "no task 'sing', only transcribe, translate"):
        empty.set_task(task="sing")
    with fails_with(Status.INVALID_ARGUMENT, "only while the sequence is empty"):
        given.set_task("fr")
    empty.set_task("fr")
    with fails_with(Status.INVALID_ARGUMENT, "either a prompt, or a language"):
        empty.append([1])
    with fails_with(Status.INVALID_ARGUMENT, "multilingual Whisper"):
        open_path(TINY.write(tmp_path / "llama")).sequence().set_task("fr")


def test_genai_s_whisper_has_its_opening_only_in_its_tokenizer(open_path, tmp_path):
    sizes = Sizes(layers=1, width=16, heads=1, head_width=8, hidden=8, vocabulary=51865)
    decoder = Decoder("encoder_decoder_genai", sizes=sizes)
    folder = decoder.write(tmp_path, decoder_start_token_id=None)
    names = ["startoftranscript", "en", "fr", "translate", "transcribe", "notimestamps"]
    added = [{"id": 100 + at, "content": f"<|{name}|>"} for at, name in enumerate(names)]
    generator = open_path(with_rules(folder, "tokenizer.json", added_tokens=added))
    sequence = generator.sequence([], decoder.source())
    sequence.set_task("french")
    assert sequence.generate(3)[:4] == [100, 102, 104, 105]
    decoder.assert_greedy(sequence.tokens, 4, decoder.source())
