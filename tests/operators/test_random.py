"""Random operators: their distributions, and when their numbers repeat."""

import math

import numpy as np
import pytest

from engine.binding import Runner

from .support import f32
from .values import Session

COUNT = 20_000
UNIFORM = "g () => (y) { y = RandomUniform<shape = [40, 5]>() }"


def assert_follows(samples, distribution):
    """Kolmogorov's test, which a right generator fails for one seed in a million."""
    ordered = np.sort(samples.astype(np.float64).ravel())
    distance = np.abs(distribution(ordered) - (np.arange(ordered.size) + 0.5) / ordered.size).max()
    assert distance * math.sqrt(ordered.size) < 2.7


def assert_frequencies(counts, probabilities, draws):
    spread = np.sqrt(draws * probabilities * (1 - probabilities))
    assert (np.abs(counts - draws * probabilities) <= 5 * spread).all()


@pytest.mark.parametrize(("code", "dtype"), [(1, np.float32), (10, np.float16), (11, np.float64)])
def test_distributions(session, code, dtype):
    graph = f"""g (int32[n, m] x) => (unit, wide, normal) {{
        unit = RandomUniformLike<dtype = {code}>(x)
        wide = RandomUniform<dtype = {code}, shape = [{COUNT}], low = -3.0, high = 5.0>()
        normal = RandomNormalLike<dtype = {code}, mean = 2.0, scale = 0.5>(x)
    }}"""
    unit, wide, normal = session(graph, seed=1).run(x=np.zeros((100, COUNT // 100), np.int32))
    assert unit.dtype == wide.dtype == normal.dtype == dtype
    assert 0 <= unit.min() <= unit.max() < 1
    assert_follows(unit, lambda x: x)
    assert_follows(wide, lambda x: (x + 3) / 8)
    assert_follows(normal, np.vectorize(lambda x: (1 + math.erf((x - 2) / 0.5 / math.sqrt(2))) / 2))
    series = [unit.ravel(), np.roll(unit.ravel(), 1), unit.T.ravel(), wide, normal.ravel()]
    assert np.abs(np.corrcoef(series) - np.eye(5)).max() < 5 / math.sqrt(COUNT)


def test_bernoulli(session):
    odds = f32(0, 0.1, 0.5, 0.99, 1)
    model = session("g (float[n, 5] p) => (y) { y = Bernoulli<dtype = 9>(p) }", seed=2)
    (drawn,) = model.run(p=np.tile(odds, (COUNT, 1)))
    assert drawn.dtype == bool
    assert_frequencies(drawn.sum(0), odds.astype(np.float64), COUNT)


def test_multinomial(session):
    odds = np.array([[0.1, 0.2, 0.7, 0], [0.25] * 4])
    graph = f"g (float[2, 4] x) => (y) {{ y = Multinomial<sample_size = {COUNT}>(x) }}"
    with np.errstate(divide="ignore"):
        (drawn,) = session(graph, seed=3).run(x=np.float32(np.log(odds) + 100))
    assert drawn.dtype == np.int32
    assert_frequencies(np.array([np.bincount(row, minlength=4) for row in drawn]), odds, COUNT)


def test_dropout_while_training(session):
    graph = "g (float[n] x, float r, bool t) => (y, mask) { y, mask = Dropout(x, r, t) }"
    model, x = session(graph, seed=4), np.full(COUNT, 3, np.float32)
    y, mask = model.run(x=x, r=f32(0.25)[0, ...], t=np.array(True))
    np.testing.assert_allclose(y, mask * 4)
    assert_frequencies(mask.sum(), np.float64(0.75), COUNT)
    y, mask = model.run(x=x, r=f32(0.25)[0, ...], t=np.array(False))
    assert mask.all()
    assert (y == x).all()


def test_each_request_and_runner_draws_anew_from_one_graph(session):
    model = session(UNIFORM)
    draws = [model.run()[0], model.run()[0], Runner(model.model).run({})[0]]
    assert np.unique(draws).size > 590
    assert model.model.counters()["lowerings"] == 1
    assert model.model.counters()["graph_builds"] == 2


@pytest.mark.parametrize(
    ("graph", "options"), [(UNIFORM, {"seed": 5}), (UNIFORM.replace(">()", ", seed = 1.5>()"), {})]
)
def test_a_seed_gives_one_series_on_every_device(session, graph, options):
    ours, theirs = session(graph, **options), Session(graph, device="cpu", fuse=False, **options)
    series = [ours.run()[0] for _ in range(3)]
    np.testing.assert_array_equal(series, [theirs.run()[0] for _ in range(3)])
    assert np.unique(series).size > 590


def test_readers_of_one_node_see_the_same_numbers(session):
    graph = """g () => (difference) {
        noise = RandomNormal<shape = [30, 20]>()
        turned = Transpose(noise)
        negative = Neg(turned)
        back = Transpose(negative)
        difference = Add(noise, back)
    }"""
    assert not session(graph).run()[0].any()


def test_each_iteration_of_a_loop_draws_anew(session):
    graph = """g (int64 n) => (rows) {
        rows = Loop(n, "") <body = b (int64 i, bool go) => (bool on, float[8] row) {
            on = Identity(go)
            row = RandomUniform<shape = [8]>()
        }>
    }"""
    for count in (3, 40):
        (rows,) = session(graph, seed=6).run(n=np.array(count))
        assert np.unique(rows).size == count * 8


def test_a_size_may_depend_on_noise(session):
    graph = """g () => (y) <float zero = {0}, float one = {1}> {
        drawn = RandomUniform<shape = [1], low = 2.0, high = 6.0>()
        limit = Squeeze(drawn)
        y = Range(zero, limit, one)
    }"""
    model = session(graph, seed=7)
    assert {model.run()[0].size for _ in range(40)} == {3, 4, 5, 6}
    assert model.model.counters()["lowerings"] < 10
