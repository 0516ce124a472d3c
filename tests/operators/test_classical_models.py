"""The operators of ai.onnx.ml, alone and in models as their converters write them."""

from statistics import NormalDist

import numpy as np
import pytest

from engine.binding import Status
from engine.checks import assert_close, fails_with

from .support import f32
from .values import parse, strings

X = f32(1, -2, 0, 3, 0, 0, 0, 0, np.nan, 5, -1, 2.5).reshape(3, 4)
FINITE = np.nan_to_num(X)
STUMP = """nodes_treeids = [0, 0, 0, 1, 1, 1], nodes_nodeids = [0, 1, 2, 0, 1, 2],
    nodes_modes = ["{mode}", "LEAF", "LEAF", "BRANCH_LEQ", "LEAF", "LEAF"],
    nodes_featureids = [0, 0, 0, 1, 0, 0], nodes_values = [1.0, 0.0, 0.0, 0.0, 0.0, 0.0],
    nodes_truenodeids = [{child}, 0, 0, 1, 0, 0], nodes_falsenodeids = [2, 0, 0, 2, 0, 0],
    nodes_missing_value_tracks_true = [{missing}, 0, 0, 0, 0, 0],
    target_treeids = [0, 0, 1, 1, 1, 1], target_nodeids = [1, 2, 1, 1, 2, 2],
    target_ids = [0, 1, 0, 1, 1, {target}], target_weights = [1.0, 2.0, -4.0, 3.0, 5.0, 8.0],
    n_targets = 2, base_values = [0.5, 0.25],
    aggregate_function = "{aggregate}" """


def trees(mode="BRANCH_LT", missing=0, aggregate="SUM", child=1, target=0):
    return f"TreeEnsembleRegressor<{STUMP.format(**locals())}>(x)"


def graph(node, x=X):
    dtype = {"f": "float", "i": "int64", "O": "string"}[x.dtype.kind]
    outputs = "y, z" if "Classifier" in node else "y"
    return f"g ({dtype}[] x) => ({outputs}) {{ {outputs} = ai.onnx.ml.{node} }}"


WEIGHTS = "coefficients = [1.0, 0.5, 0.0, -1.0, 0.0, 0.0, 0.25, 0.0, 0.5, 0.5, 0.5, 0.5]"
NODES = [
    *((f'Normalizer<norm = "{norm}">(x)', FINITE) for norm in ("MAX", "L1", "L2")),
    ("Scaler<offset = [1.0, 2.0, 3.0, 4.0], scale = [0.5, 1.0, 2.0, 4.0]>(x)", FINITE),
    ("Scaler<offset = [1.0], scale = [0.5]>(x)", np.int64([[1, 2], [3, 4]])),
    ("Imputer<imputed_value_floats = [9.0, 8.0, 7.0, 6.0], replaced_value_float = 0.0>(x)", X),
    ("Imputer<imputed_value_int64s = [9], replaced_value_int64 = 2>(x)", np.int64([[1, 2]])),
    ("FeatureVectorizer<inputdimensions = [2, 6]>(x, x)", FINITE),
    ("OneHotEncoder<cats_int64s = [3, 1, 5]>(x)", FINITE),
    ('OneHotEncoder<cats_strings = ["b", "a"]>(x)', strings([["a", "c"], ["b", "a"]])),
    ('LabelEncoder<keys_floats = [0.0, 2.5], values_strings = ["a", "b"]>(x)', FINITE),
    (
        "LabelEncoder<keys_int64s = [2], values_floats = [0.5], default_float = 9.0>(x)",
        np.arange(3),
    ),
    ('CategoryMapper<cats_strings = ["a", "b"], cats_int64s = [2, 0]>(x)', np.arange(3)),
    ('CategoryMapper<cats_strings = ["a", "b"], cats_int64s = [2, 0]>(x)', strings(["b", "z"])),
    (f"LinearRegressor<{WEIGHTS}, targets = 3, intercepts = [1.0, 2.0, 3.0]>(x)", FINITE[0]),
    *(
        (
            f"""LinearClassifier<{WEIGHTS}, intercepts = [1.0, 0.0, -1.0],
                classlabels_strings = ["a", "b", "c"], post_transform = "{transform}">(x)""",
            FINITE,
        )
        for transform in ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
    ),
    (
        f"SVMClassifier<{WEIGHTS}, rho = [0.5], classlabels_ints = [4, 5, 6],\
        kernel_params = [0.0, 0.0, 0.0]>(x)",
        FINITE,
    ),
    *(
        (trees(f"BRANCH_{mode}", missing), X)
        for mode in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
        for missing in (0, 1)
    ),
    *((trees(aggregate=aggregate), X) for aggregate in ("AVERAGE", "MIN", "MAX")),
]


@pytest.mark.parametrize(("node", "x"), NODES, ids=[node.partition("<")[0] for node, _ in NODES])
def test_one_operator(session, node, x):
    session(graph(node, x)).check(x=x)


def test_probit_is_the_inverse_of_the_normal_distribution(session):
    p = f32(1e-6, 0.01, 0.3, 0.5, 0.9, 0.9999)[:, None]
    node = 'LinearRegressor<coefficients = [1.0], post_transform = "PROBIT">(x)'
    assert_close(session(graph(node)).run(x=p)[0], np.vectorize(NormalDist().inv_cdf)(p.tolist()))


@pytest.mark.parametrize(
    ("node", "message"),
    [(trees(child=0), "cycle"), (trees(child=7), "no node 7"), (trees(target=2), "no target 2")],
)
def test_broken_trees_are_found_at_load(session, node, message):
    with fails_with(Status.INVALID_MODEL, message):
        session(graph(node))


def test_too_many_targets(session):
    with fails_with(Status.UNSUPPORTED, "1000000000 columns"):
        session(graph(trees().replace("n_targets = 2", f"n_targets = {10**9}")))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (trees(), "1 features, but the trees read 2"),
        (f"LinearRegressor<{WEIGHTS}, targets = 3>(x)", "1 features, but the model takes 4"),
        ("OneHotEncoder<cats_int64s = [3], zeros = 0>(x)", "out of range"),
    ],
)
def test_features_that_do_not_suit(session, node, message):
    with fails_with(Status.BAD_REQUEST, message):
        session(graph(node)).run(x=f32(1)[None])


def test_the_first_label_encoder_goes_both_ways(session):
    body = 'LabelEncoder<classes_strings = ["a", "b"], default_int64 = -1, default_string = "?">(x)'
    for x in (strings(["b", "c"]), np.int64([1, 0, 2])):
        session(parse(graph(body, x), '"": 17, "ai.onnx.ml": 1')).check(x=x)


def timed_rows(count, features, seed):
    """The first feature is a Unix time, the same in each row."""
    rows = np.random.default_rng(seed).normal(0, features**-0.5, (count, features))
    rows[:, 0] = 1.7e9
    return rows.astype(np.float32)


@pytest.mark.parametrize("features", [2, 40])
@pytest.mark.parametrize(
    "node",
    [
        "SVMRegressor<n_supports = 3, {}>(x)",
        "SVMClassifier<vectors_per_class = [1, 2], classlabels_ints = [0, 1], {}>(x)",
    ],
)
def test_a_radial_kernel_with_a_large_feature(session, node, features):
    attributes = f"""kernel_type = "RBF", kernel_params = [0.5, 0.0, 0.0], rho = [0.1],
        coefficients = [1.0, -0.5, -0.5],
        support_vectors = {timed_rows(3, features, 0).ravel().tolist()}"""
    x = timed_rows(6, features, 1)
    x[5, 1] = np.inf
    session(graph(node.format(attributes))).check(x=x)


@pytest.mark.parametrize("features", [2, 600])
@pytest.mark.parametrize("dtype", ["float", "double"])
def test_distances_with_a_large_feature(session, dtype, features):
    model = session(f"""g ({dtype}[m, k] a, {dtype}[n, k] b) => (y) {{
        y = com.microsoft.CDist<metric = "euclidean">(a, b) }}""")
    a, b = (timed_rows(5 + n, features, n).astype(dtype.replace("float", "f4")) for n in (0, 1))
    assert_close(model.run(a=a, b=b)[0], np.linalg.norm(a[:, None] - b, axis=2))


def test_batch_normalisation_of_a_large_feature(session):
    model = session("""g (float[n, 1] x) => (y)
        <float[1] one = {1}, float[1] mean = {1.7e9}, float[1] variance = {9e4}> {
        y = BatchNormalization(x, one, one, mean, variance) }""")
    offsets = f32(-256, 0, 128, 640)[:, None]
    assert_close(model.run(x=offsets + np.float32(1.7e9))[0], offsets / 300 + 1)
