"""The operators that GenAI's builder writes for hybrid decoders, against ONNX Runtime."""

import pytest

from engine.nets import F32, Input, Weight, normal

from .support import Net, between, check, floats


@pytest.mark.parametrize(
    ("queries", "keys", "values"), [(2, 2, 2), (4, 2, 2), (2, 2, 4), (4, 2, 4)]
)
def test_linear_attention_with_unequal_heads(load, queries, keys, values):
    net = Net(
        f"""y, state = com.microsoft.LinearAttention<q_num_heads={queries}, kv_num_heads={values},
            state_window=0>(q, k, v, past, decay, beta)""",
        "y state",
        q=floats(2, 5, queries * 8),
        k=Input(F32, (2, 5, keys * 8), normal(0.3)),
        v=floats(2, 5, values * 6),
        past=floats(2, values, 8, 6),
        decay=Input(F32, (2, 5, values), normal(0.1, -0.5)),
        beta=Input(F32, (2, 5, values), normal(0.1, 0.5)),
    )
    check(load, net)


@pytest.mark.parametrize(
    ("k", "v", "decays"), [(128, 128, 1), (72, 20, 72), (3, 1, 3), (300, 7, 1)]
)
def test_linear_attention_at_awkward_sizes(load, k, v, decays):
    net = Net(
        """y, state = com.microsoft.LinearAttention<q_num_heads=3, kv_num_heads=3>(
            q, k, v, past, decay, beta)""",
        "y state",
        q=floats("b", "n", 3 * k),
        k=Input(F32, ("b", "n", 3 * k), normal(k**-0.5)),
        v=floats("b", "n", 3 * v),
        past=floats("b", "h", "k", "v"),
        decay=Input(F32, ("b", "n", 3 * decays), normal(0.02, -0.1)),
        beta=Input(F32, ("b", "n", 3), normal(0.1, 0.5)),
    )
    sizes = ({"b": b, "n": n, "h": 3, "k": k, "v": v} for b, n in [(2, 37), (3, 130), (1, 1)])
    check(load, net, *sizes)


def test_the_gates_of_linear_attention(load):
    body = "decay, beta = com.microsoft.LinearAttentionGate(a, bias, scale, b)"
    by_head, x = Weight(F32, (4,)), Input(F32, (2, 3, 4), normal(30))
    check(load, Net(body, "decay beta", a=x, b=x, bias=by_head, scale=by_head))


@pytest.mark.parametrize("form", ["epsilon=0.1", 'activation="sigmoid"'])
def test_a_gated_norm_of_each_head(load, form):
    body = f"y = com.microsoft.GatedRMSNorm<{form}>(x, scale, z)"
    check(load, Net(body, x=floats(2, 3, 24), scale=Weight(F32, (8,)), z=floats(2, 3, 24)))


def test_a_gated_sum(load):
    body = "y = com.microsoft.GatedAdd(x, z, gate)"
    check(load, Net(body, x=floats(2, 3, 8), z=floats(2, 3, 8), gate=floats(2, 3, 1)))


@pytest.mark.parametrize("shape", [(2, 5, 48), (2, 2, 5, 24)])
@pytest.mark.parametrize("form", ["mrope_layout=0", "mrope_layout=1", "interleaved=1"])
def test_rotary_positions_along_three_axes(load, shape, form):
    net = Net(
        f"""y = com.microsoft.MRotaryEmbedding<{form}, mrope_section=[4, 3, 1], num_heads=2,
            rotary_embedding_dim=16>(x, ids, cos, sin)""",
        x=floats(*shape),
        ids=between(0, 20, 3, 2, 5),
        cos=Weight(F32, (20, 8)),
        sin=Weight(F32, (20, 8)),
    )
    check(load, net)
