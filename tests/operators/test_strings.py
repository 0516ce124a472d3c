"""Operators on strings, which the host runs between stages on the device."""

import numpy as np
import pytest

from engine.binding import Status
from engine.checks import fails_with

from .support import f32
from .values import assert_same, strings

SENTENCES = strings(["The quick  brown fox", "", " naïve café, déjà vu ", "a,b;;c", "x"])


def unary(body, dtype="string"):
    return f"g ({dtype}[] x) => (y) {{ {body} }}"


@pytest.mark.parametrize(
    "body",
    [
        "y = StringConcat(x, x)",
        'k = Constant<value_string = "x">() y = Equal(x, k)',
        'k = Constant<value_string = "x">() same = Equal(x, k) y = Where(same, k, x)',
        "i = Constant<value_ints = [0, -1, 0]>() y = Gather(x, i)",
        "y = Concat<axis = 0>(x, x)",
        "twice = Concat<axis = 0>(x, x) y = Unique(twice)",
        'y = RegexFullMatch<pattern = ".*(fox|é.).*">(x)',
        r'y = RegexFullMatch<pattern = "a|a,b;+c|\\w">(x)',
        "y, n = StringSplit(x)",
        'y, n = StringSplit<delimiter = ";", maxsplit = 1>(x)',
        "parts, n = StringSplit(x) both = StringConcat(parts, parts) y = Transpose(both)",
        "y = com.microsoft.MurmurHash3<seed = 7>(x)",
        "y = com.microsoft.MurmurHash3<positive = 0>(x)",
        *(
            f'y = com.microsoft.Tokenizer<pad_value = "#", {attributes}>(x)'
            for attributes in [
                'mark = 0, mincharnum = 1, tokenexp = "[a-zé]+"',
                'mark = 1, mincharnum = 3, tokenexp = "[a-z]|[a-z]+"',
                'mark = 0, mincharnum = 2, separators = [" ", "[,;]"]',
                'mark = 1, mincharnum = 1, separators = [""]',
            ]
        ),
    ],
)
def test_against_onnx_runtime(session, body):
    model = session(unary(body))
    for x in (SENTENCES, SENTENCES[[0, 3]], SENTENCES[::-1]):
        model.check(x=x)


def test_case_changes_beyond_ascii(session):
    body = 'y = StringNormalizer<case_change_action = "UPPER", stopwords = ["ÉTÉ"]>(x)'
    got = session(unary(body)).run(x=strings(["été", "naïve", "ωμεγα"]))
    assert_same(got, [strings(["NAÏVE", "ΩΜΕΓΑ"])])


@pytest.mark.parametrize(
    ("dtype", "code", "numbers", "texts"),
    [
        ("float", 1, f32(0.1, -3, np.inf, -np.inf, np.nan), ["0.1", "-3", "INF", "-INF", "NaN"]),
        ("double", 11, np.float64([0.1 + 0.2, 1e300]), ["0.30000000000000004", "1e+300"]),
        ("int64", 7, np.int64([2**63 - 1, -(2**63)]), [str(2**63 - 1), str(-(2**63))]),
        ("uint64", 13, np.uint64([2**64 - 1]), [str(2**64 - 1)]),
    ],
)
def test_casts_to_strings_and_back_lose_nothing(session, dtype, code, numbers, texts):
    model = session(f"g ({dtype}[] x) => (s, y) {{ s = Cast<to = 8>(x) y = Cast<to = {code}>(s) }}")
    assert_same(model.run(x=numbers), [strings(texts), numbers])


def test_numbers_as_people_write_them(session):
    model = session("g (string[] x) => (f, i) { f = Cast<to = 1>(x) i = Cast<to = 6>(x) }")
    got = model.run(x=strings(["+1e2", " 7 ", "-2.75"]))
    assert_same(got, [f32(100, 7, -2.75), np.int32([100, 7, -2])])
    with fails_with(Status.BAD_REQUEST, r"Cast.*'12 apples' is not a number"):
        model.run(x=strings(["1", "12 apples"]))
    assert_same(model.run(x=strings(["3"])), [f32(3), np.int32([3])])


def test_too_many_columns_of_ngrams(session):
    body = """y = TfIdfVectorizer<
        mode = "TF", min_gram_length = 1, max_gram_length = 1, max_skip_count = 0,
        pool_strings = ["a"], ngram_counts = [0], ngram_indexes = [999999999]>(x)"""
    with fails_with(Status.UNSUPPORTED, "1000000000 columns"):
        session(unary(body)).run(x=strings(["a"]))


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_ngrams_of_strings(session, mode):
    body = f"""y = TfIdfVectorizer<
        mode = "{mode}", min_gram_length = 1, max_gram_length = 3, max_skip_count = 2,
        pool_strings = ["a", "b", "a", "b", "b", "a", "a", "b", "a"], ngram_counts = [0, 2, 6],
        ngram_indexes = [0, 1, 2, 3, 4], weights = [1.0, 2.0, 3.0, 4.0, 5.0]>(x)"""
    model = session(unary(body))
    rng = np.random.default_rng(0)
    for shape in [(3, 12), (9,), (2, 1)]:
        model.check(x=rng.choice(strings(["a", "b", "c"]), shape))


def test_a_pattern_that_would_backtrack_for_ever(session):
    model = session(unary('y = RegexFullMatch<pattern = "(a|aa)+b">(x)'))
    assert_same(model.run(x=strings(["a" * 200, "a" * 200 + "b"])), [np.array([False, True])])


def test_a_wrong_pattern_is_found_at_load(session):
    with fails_with(Status.INVALID_MODEL, "the pattern '\\(a' is wrong at its byte 2"):
        session(unary('y = RegexFullMatch<pattern = "(a">(x)'))


@pytest.mark.parametrize(
    "body",
    [
        "y = Add(x, x)",
        "y = Less(x, x)",
        "y = ReduceMax(x)",
        "y = ArgMax(x)",
        "y = MatMul(x, x)",
        "k = Constant<value_int = 0>() y = CumSum(x, k)",
        "k = Constant<value_ints = [2]>() y, i = TopK(x, k)",
    ],
)
def test_strings_are_never_computed_with_as_addresses(session, body):
    with pytest.raises(Exception, match="string"):
        session(unary(body)).run(x=SENTENCES)
