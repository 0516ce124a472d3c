"""Draws against the exact distribution, stop tokens, penalties, masks and log-probabilities."""

import numpy as np
import pytest

from engine.binding import Status
from engine.checks import fails_with

from .architectures import bigram
from .binding import Finish, Generation
from .decoders import LLAMA, Decoder, Sizes

TINY = Decoder(
    "llama", sizes=Sizes(layers=1, width=64, heads=2, groups=1, hidden=64, vocabulary=24)
)
SETTINGS = [
    {"temperature": 1},
    {"temperature": 0.5},
    {"temperature": 2, "top_k": 5},
    {"temperature": 1, "top_p": 0.7},
    {"temperature": 1.5, "top_k": 9, "top_p": 0.6},
    {"temperature": 1, "repetition_penalty": 3},
    {"temperature": 1.5, "top_p": 0.9, "min_p": 0.3},
]


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def penalised(logits, seen, penalty):
    scores = logits.astype(np.float64)
    scores[seen] = np.where(scores[seen] < 0, scores[seen] * penalty, scores[seen] / penalty)
    return scores


def distribution(logits, seen, temperature, top_k=0, top_p=1, repetition_penalty=1, min_p=0):
    """In the order in which transformers applies them."""
    scores = penalised(logits, seen, repetition_penalty) / temperature
    order = np.argsort(-scores)[: top_k or None]
    shares = np.exp(scores[order] - scores.max())
    shares /= shares.sum()
    shares[np.cumsum(shares) - shares >= top_p] = 0
    shares[shares < min_p * shares.max()] = 0
    exact = np.zeros(len(scores))
    exact[order] = shares / shares.sum()
    return exact


def assert_drawn_from(tokens, distributions):
    """Each token has a distribution of its own. The seeds are fixed, so this cannot flicker."""
    assert distributions[np.arange(len(tokens)), tokens].all(), "a token that is filtered out"
    counts = np.bincount(tokens, minlength=distributions.shape[1])
    spread = np.sqrt((distributions * (1 - distributions)).sum(axis=0))
    np.testing.assert_array_less(abs(counts - distributions.sum(axis=0)), 4 * spread + 1)
    # Counts alone would miss a wrong temperature, which moves every row's mass the same way.
    logs = np.log(distributions, where=distributions > 0, out=np.zeros_like(distributions))
    means = (distributions * logs).sum(axis=1)
    variance = ((distributions * logs**2).sum(axis=1) - means**2).sum()
    assert abs(logs[np.arange(len(tokens)), tokens].sum() - means.sum()) < 4 * np.sqrt(variance)


@pytest.fixture
def load_table(open_path, tmp_path):
    def load_table(table, **options):
        (tmp_path / "model.onnx").write_bytes(bigram(np.float32(table)))
        return open_path(tmp_path, **options)

    return load_table


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_a_decoders_draws_match_the_exact_distribution(open_path, tmp_path, settings):
    generator = open_path(TINY.write(tmp_path), self_check=False)
    sequences = [generator.sequence([seed]) for seed in range(24)]
    for seed, sequence in enumerate(sequences):
        sequence.start(40, seed=seed, **settings)
    drawn, exact = [], []
    for sequence in sequences:
        sequence.wait()
        tokens = sequence.tokens
        drawn += tokens[1:]
        for at, row in enumerate(TINY.expected_logits(tokens[:-1])):
            exact.append(distribution(row, tokens[: at + 1], **settings))
    assert_drawn_from(drawn, np.array(exact))


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_frequencies_over_seeds(load_table, settings):
    logits = np.float32(np.random.default_rng(0).normal(0, 1.5, 12))
    sequence, prompt, drawn = load_table([logits] * 12).sequence(), [6, 9, 2], []
    sequence.append(prompt)
    for seed in range(2000):
        drawn += sequence.generate(1, seed=seed, **settings)
        sequence.truncate(len(prompt))
    assert_drawn_from(drawn, np.tile(distribution(logits, prompt, **settings), (len(drawn), 1)))


def test_a_seed_decides_the_tokens_whatever_the_batch(load):
    generator = load(LLAMA)
    alone = generator.sequence([1]).generate(16, temperature=1, seed=7)
    batch = [generator.sequence([1]) for _ in range(3)]
    batch[0].start(16, temperature=1, seed=8)
    batch[1].start(5)
    in_two_parts = [batch[2].generate(count, temperature=1, seed=7) for count in (6, 10)]
    assert in_two_parts == [alone[:6], alone[6:]]
    for sequence in batch:
        sequence.wait()
    assert batch[0].tokens[1:] != alone
    LLAMA.assert_greedy(batch[1].tokens, 1)


@pytest.mark.parametrize("count", [1, 40, 100, 200])
def test_any_batch_reaches_the_whole_of_a_large_vocabulary(open_path, tmp_path, count):
    """On a GPU, the more rows there are, the fewer blocks share one. Odd rows have a bias."""
    decoder = Decoder("llama", sizes=Sizes(1, 64, 2, 1, 64, 64, vocabulary=33001))
    generator = open_path(decoder.write(tmp_path), max_sequences=[], deterministic=True)
    rng = np.random.default_rng(count)
    liked = [[33000, *map(int, rng.choice(33000, 5, replace=False))] for _ in range(count)]
    biases = [dict.fromkeys(tokens[: row % 2 * 6], 3.5) for row, tokens in enumerate(liked)]
    batch = [generator.sequence([row]) for row in range(count)]
    for row, sequence in enumerate(batch):
        sampled = {"temperature": 1, "top_k": 1} if row % 3 else {}
        sequence.start(24, logit_bias=biases[row], **sampled)
    for sequence, bias in zip(batch, biases, strict=True):
        sequence.wait()
        scores = decoder.expected_logits(sequence.tokens[:-1])
        scores[:, list(bias)] += 3.5
        np.testing.assert_allclose(scores[range(24), sequence.tokens[1:]], scores.max(1), atol=1e-4)


@pytest.mark.parametrize(
    "settings", [{"top_k": 1}, {"top_p": 1e-6}, {"temperature": 1e-30}], ids=str
)
def test_the_narrowest_settings_are_greedy(load, settings):
    sequence = load(LLAMA).sequence([1])
    sequence.generate(8, **{"temperature": 1} | settings)
    LLAMA.assert_greedy(sequence.tokens, 1)


@pytest.mark.parametrize("penalty", [0.3, 4])
def test_the_penalty_counts_the_prompt_and_forgets_what_is_cut(load, penalty):
    sequence = load(TINY).sequence([3, 3, 8, 20])
    for kept in (4, 2):
        sequence.truncate(kept)
        sequence.generate(20, repetition_penalty=penalty)
        tokens = sequence.tokens
        rows = TINY.expected_logits(tokens[:-1])
        for at in range(kept, len(tokens)):
            assert tokens[at] == penalised(rows[at - 1], tokens[:at], penalty).argmax()


def test_stop_tokens_and_the_end_of_text(load):
    free = load(LLAMA).sequence([1]).generate(12)
    end, stop = [at for at in range(2, 12) if free[at] not in free[:at]][:2]
    generator = load(LLAMA, {"eos_token_id": [1, free[end]]})
    for settings, count in (
        ({}, end + 1),
        ({"stop": [free[0]]}, 1),
        ({"stop": [free[stop]], "ignore_eos": 1}, stop + 1),
    ):
        sequence = generator.sequence([1])
        assert sequence.generate(12, **settings) == free[:count]
        assert sequence.finish == Finish.STOP_TOKEN
        assert sequence.generate(12 - count, ignore_eos=1) == free[count:]


def test_ties_nans_and_infinities(load_table):
    nan, inf = np.nan, np.inf
    generator = load_table([[0, 5, 5, 1], [nan, -inf, -3, nan], [0, 1, 2, inf], [nan, -inf] * 2])
    greedy, drawn = generator.sequence([0]), generator.sequence([1])
    for sequence, temperature in ((greedy, 0), (drawn, 1)):
        with fails_with(Status.BAD_REQUEST, "every logit is NaN or minus infinity"):
            sequence.generate(9, temperature=temperature, top_p=0.9)
    assert (greedy.tokens, drawn.tokens) == ([0, 1, 2, 3], [1, 2, 3])


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("temperature", -1),
        ("temperature", np.nan),
        ("top_k", -1),
        ("top_p", 0),
        ("top_p", 1.5),
        ("repetition_penalty", 0),
        ("min_p", 1.5),
        ("top_logprobs", 3),
        ("struct_size", 8),
    ],
)
def test_a_bad_setting_is_named(load_table, field, value):
    sequence = load_table(np.eye(2)).sequence([0])
    with fails_with(Status.INVALID_ARGUMENT, field.replace("_", ".")):
        sequence.generate(1, **{field: value})
    assert sequence.generate(1) == [0]


def test_a_program_built_with_the_first_header_has_fewer_fields(load_table):
    sequence = load_table(np.eye(2)).sequence([0])
    assert sequence.generate(1, struct_size=Generation.min_p.offset, min_p=7) == [0]


def test_presence_frequency_and_bias(load):
    """As OpenAI's API defines them: the prompt's tokens do not count."""
    sequence, bias = load(TINY).sequence(TINY.prompt(9)), {3: 1.5, 7: -np.inf}
    for _ in range(2):
        sequence.generate(20, presence_penalty=-0.7, frequency_penalty=0.4, logit_bias=bias)
    tokens = sequence.tokens
    for at, scores in enumerate(TINY.expected_logits(tokens[:-1])[8:], 9):
        counts = np.bincount(tokens[9:at], minlength=len(scores))
        scores[list(bias)] += list(bias.values())
        assert tokens[at] == np.argmax(scores + 0.7 * (counts > 0) - 0.4 * counts)


def test_a_bad_bias_is_refused(load_table):
    sequence = load_table(np.eye(2)).sequence([0])
    for bias, status in [({2: 1}, Status.BAD_REQUEST), ({1: np.nan}, Status.INVALID_ARGUMENT)]:
        with fails_with(status, "bias"):
            sequence.generate(1, logit_bias=bias)


def test_a_mask_is_asked_for_once_before_each_token(load):
    generator, asked = load(LLAMA), []
    other, sequence = generator.sequence([1]), generator.sequence(LLAMA.prompt(5))

    def allowed():
        asked.append(len(sequence.tokens))
        return range(asked[-1] % 7, generator.vocabulary, 7)

    other.start(40)
    sequence.generate(12, allowed=allowed)
    assert asked == list(range(5, 17))
    for at, logits in enumerate(LLAMA.expected_logits(sequence.tokens[:-1])[4:], 5):
        assert sequence.tokens[at] == at % 7 + 7 * logits[at % 7 :: 7].argmax()
    other.wait()
    LLAMA.assert_greedy(other.tokens, 1)
    with fails_with(Status.BAD_REQUEST, "banned"):
        sequence.generate(1, allowed=list)


def test_log_probabilities_are_the_models_own(load):
    generator, got = load(LLAMA), []
    other, sequence = generator.sequence([1]), generator.sequence(LLAMA.prompt(5))
    settings = {"temperature": 2, "seed": 4, "frequency_penalty": 1}
    other.start(40)
    new = sequence.generate(8, on_logprobs=got.append, top_logprobs=3, **settings)
    assert new == generator.sequence(LLAMA.prompt(5)).generate(8, **settings)
    rows = log_softmax(LLAMA.expected_logits(sequence.tokens[:-1])[4:])
    for token, pairs, row in zip(new, got, rows, strict=True):
        wanted = [token, *np.argsort(-row)[:3]]
        assert [named for named, _ in pairs] == wanted
        np.testing.assert_allclose([log for _, log in pairs], row[wanted], atol=1e-4)


def test_logprobs_of_ties_and_of_tokens_that_cannot_come(load_table):
    row, got = np.array([-np.inf, 1, np.nan, 2, 1]), []
    sequence = load_table(np.tile(row, (5, 1))).sequence([0])
    sequence.generate(2, on_logprobs=got.append, top_logprobs=5)
    logs = np.array([2, 2, 1, 1, -np.inf, -np.inf]) - np.log(np.exp([1, 2, 1]).sum())
    assert len(got) == 2
    for pairs in got:
        assert [token for token, _ in pairs] == [3, 3, 1, 4, 0, 2]
        np.testing.assert_allclose([log for _, log in pairs], logs, atol=1e-6)
