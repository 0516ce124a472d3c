"""ONNX Runtime's operators for batches without padding. It has no CPU kernels for them, so the
expected values follow their schemas. test_optimiser.py runs them in a model."""

import numpy as np
import pytest

from engine.binding import RepriseError, Runner
from engine.checks import assert_all_close
from engine.nets import F32, I32, Input, Weight, matrix

from .support import Net, check, floats

# The schema's own example: three sequences of 1, 2 and 4 tokens.
OFFSETS = np.array([0, 4, 5, 8, 9, 10, 11, 1, 2, 3, 6, 7], I32).reshape(3, 4)
ENDS = np.array([0, 1, 3, 7], I32)
ROUND_TRIP = Net(
    """tokens, offsets, ends, longest = com.microsoft.RemovePadding(x, lengths)
    y = com.microsoft.RestorePadding(tokens, offsets)""",
    "tokens offsets ends longest y",
    x=floats(3, 4, 5),
    lengths=Input(I32, (3,)),
)


@pytest.mark.parametrize("lengths", [[1, 2, 4], [4, 4, 4], [0, 3, 0], [0, 0, 0]])
def test_padding_is_removed_and_restored(load, lengths):
    x, lengths = ROUND_TRIP.request()["x"], np.array(lengths, I32)
    is_token = np.arange(4) < lengths[:, None]
    offsets = np.r_[np.flatnonzero(is_token), np.flatnonzero(~is_token)].reshape(3, 4)
    counts = [offsets, np.r_[0, lengths.cumsum()], lengths.max(keepdims=True)]
    expected = [x[is_token], *(count.astype(I32) for count in counts), x * is_token[..., None]]
    assert_all_close(Runner(load(ROUND_TRIP)).run({"x": x, "lengths": lengths}), expected)


@pytest.mark.parametrize("length", [-1, 5])
def test_a_length_out_of_range_fails_the_request(load, length):
    request = ROUND_TRIP.request() | {"lengths": np.array([1, length, 2], I32)}
    with pytest.raises(RepriseError, match="out of range"):
        Runner(load(ROUND_TRIP)).run(request)


def attend_each_sample(q, k, v, added):
    """From [tokens, heads, size] to [tokens, heads * size]."""
    results = []
    for sample, own in enumerate(map(slice, ENDS, ENDS[1:])):
        length = own.stop - own.start
        scores = 0.3 * np.einsum("qhs,khs->hqk", q[own], k[own])
        weights = np.exp(scores + added[sample, :, :length, :length])
        weights /= weights.sum(2, keepdims=True)
        results.append(np.einsum("hqk,khs->qhs", weights, v[own]).reshape(length, -1))
    return np.concatenate(results)


def in_heads(columns):
    return (part.reshape(7, 2, -1) for part in np.split(columns, [8, 16], 1))


@pytest.mark.parametrize(
    ("node", "parts"),
    [
        (
            "PackedAttention<num_heads=2, scale=0.3, qkv_hidden_sizes=[8, 8, 12]>(q, w, bias,",
            lambda q, w, bias, **_: in_heads(q @ w + bias),
        ),
        (
            "PackedMultiHeadAttention<num_heads=2, scale=0.3>(q, k, v, bias,",
            lambda q, k, v, bias, **_: in_heads(np.hstack([q, k, v]) + bias),
        ),
        (
            "PackedMultiHeadAttention<num_heads=2, scale=0.3>(qkv, , , ,",
            lambda qkv, **_: np.moveaxis(qkv, 2, 0),
        ),
    ],
    ids=["projecting", "apart", "together"],
)
def test_attention_stays_within_each_sample(load, node, parts):
    net = Net(
        f"y = com.microsoft.{node} offsets, ends, added)",
        oracle=lambda added, **tensors: attend_each_sample(*parts(**tensors), added),
        q=floats(7, 8),
        k=floats(7, 8),
        v=floats(7, 12),
        qkv=floats(7, 2, 3, 4),
        w=matrix(F32, 8, 28),
        bias=Weight(F32, (28,)),
        added=floats(3, 2, 4, 4),
        offsets=OFFSETS,
        ends=ENDS,
    )
    check(load, net)
