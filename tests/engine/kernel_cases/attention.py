import ml_dtypes
import numpy as np

from ..nets import BF16, BOOL, F16, HALVES, Input, Net, normal, scalar
from .case import FLASH_LONG, FLASH_MMA, FLASH_WGMMA, OTHER_CARDS, Case

ALL = (FLASH_WGMMA, FLASH_MMA, FLASH_LONG)
# The weights are rounded to 16 bits for the second product.
SLACK = 1


def attend(q, k, v, scale, bias=0.0, zero_masked_rows=False):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * scale + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return (np.nan_to_num(weights) if zero_masked_rows else weights) @ v


def hiding(visible):
    return np.where(visible, 0, -np.inf)


def awkward_keys(_, shape):
    """By batch: all keys, a hole, right padding, whole tiles of left padding, and none."""
    visible = np.ones(shape, bool)
    visible[1:2, ..., 2:9] = visible[2:3, ..., 5:] = visible[3:4, ..., :-3] = visible[4:] = False
    return visible


def written_out(dtype, size, mask=None, nan_guard=False, batch=2, queries=70, keys=150):
    scale = scalar(dtype, size**-0.5)
    body = "t = Transpose<perm = [0, 1, 3, 2]>(k) p = MatMul(q, t) s = Mul(p, scale) "
    body += "m = Add(s, mask) w = Softmax(m) " if mask else "w = Softmax(s) "
    if nan_guard:
        body += "bad = IsNaN(w) safe = Where(bad, zero, w) y = MatMul(safe, v)"
    else:
        body += "y = MatMul(w, v)"
    return Net(
        body,
        oracle=lambda q, k, v, scale, mask=0.0, zero=0: attend(q, k, v, scale, mask, nan_guard),
        q=Input(dtype, (batch, 3, queries, size), normal(2)),
        k=Input(dtype, (batch, 3, keys, size)),
        v=Input(dtype, (batch, 3, keys, size)),
        scale=scale,
        zero=scalar(dtype, 0),
        **({"mask": mask} if mask else {}),
    )


def head_sizes():
    for number, size in enumerate([8, 16, 24, 32, 40, 64, 80, 96, 128, 136, 192, 256]):
        dtype = HALVES[number % 2]
        yield Case(
            f"head_{size}-{dtype}",
            written_out(dtype, size),
            ALL if size <= 64 else ALL[:2],
            slack=SLACK,
        )


def lengths():
    sizes = tuple(
        {"b": 2, "m": queries, "n": keys}
        for queries, keys in [
            (37, 37),
            (2, 300),
            (65, 64),
            (128, 129),
            (200, 2),
            (64, 513),
            (390, 700),
        ]
    )
    mask = Input(F16, ("b", 1, 1, "n"))
    net = written_out(F16, 64, mask, batch="b", queries="m", keys="n")
    tiles = [f"{FLASH_WGMMA}/{tile}" for tile in (64, 80, 96, 112, 128)]
    yield Case(
        "lengths", net, (*tiles, FLASH_LONG, f"{FLASH_MMA}/64", f"{FLASH_MMA}/128"), sizes, SLACK
    )
    # More tiles of queries than blocks fit on a card, so that a persistent block takes several.
    net = written_out(F16, 32, Input(F16, (120, 1, 1, 150)), batch=120, queries=130)
    yield Case("many_heads", net, ALL, slack=SLACK)
    net = written_out(F16, 64, batch="b", queries="m", keys="n")
    yield Case("lengths_with_no_mask", net, ALL, sizes, SLACK)
    net = written_out(BF16, 32, batch=1, queries=1, keys=77)
    yield Case("one_query", net, ALL, slack=SLACK)


def masks():
    for dtype in HALVES:
        lowest = float(ml_dtypes.finfo(dtype).min)
        by_key = Input(dtype, (5, 1, 1, 150), lambda *draw: hiding(awkward_keys(*draw)))
        # Without its last batch, in which the sum with the lowest float would swallow the scores.
        finite = Input(dtype, (4, 1, 1, 150), lambda *draw, to=lowest: ~awkward_keys(*draw) * to)
        nets = {
            "masked_rows_are_nan": written_out(dtype, 64, by_key, batch=5),
            "masked_rows_are_zero": written_out(dtype, 64, by_key, nan_guard=True, batch=5),
            "lowest_float_mask": written_out(dtype, 64, finite, batch=4),
            "full_bias": written_out(dtype, 32, Input(dtype, (2, 3, 70, 151), normal(3)), keys=151),
        }
        for name, net in nets.items():
            yield Case(f"{name}-{dtype}", net, ALL, slack=SLACK)
    lowest = float(ml_dtypes.finfo(BF16).min)
    net = written_out(BF16, 64, Input(BF16, (2, 1, 1, 150), normal(0, lowest)))
    yield Case("only_lowest_floats", net, ALL, slack=SLACK)
    net = written_out(F16, 64, Input(F16, (1, 3, 70, 150), normal(3)))
    yield Case("bias_shared_by_batches", net, ALL, slack=SLACK)
    rows = Input(F16, (2, 1, 70, 1), lambda rng, shape: hiding(rng.random(shape) < 0.7))
    yield Case("masked_queries", written_out(F16, 64, rows, nan_guard=True), ALL, slack=SLACK)


def negative_scale():
    """The largest score then comes from the least product."""
    x = Input(F16, (1, 2, 70, 64), normal(3))
    net = Net(
        "n = Mul(q, factor) t = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(n, t) "
        "w = Softmax(s) y = MatMul(w, v)",
        oracle=lambda q, k, v, factor: attend(q, k, v, factor),
        q=x,
        k=x,
        v=x,
        factor=scalar(F16, -0.5),
    )
    yield Case("negative_scale", net, ALL, slack=SLACK)


def with_past(dtype, size, heads, key_heads, masked):
    def oracle(q, k, v, past_k, past_v, mask=True):
        k, v = np.concatenate([past_k, k], 2), np.concatenate([past_v, v], 2)
        visible = np.tri(q.shape[2], k.shape[2], past_k.shape[2], bool) & mask
        return attend(q, k, v, 0.125, hiding(visible), zero_masked_rows=True), k, v

    new, past = (Input(dtype, (5, key_heads, length, size)) for length in ("m", "past"))
    return Net(
        "y, all_k, all_v = Attention<is_causal = 1, scale = 0.125>"
        f"(q, k, v, {'mask' if masked else ''}, past_k, past_v)",
        "y all_k all_v",
        oracle,
        q=Input(dtype, (5, heads, "m", size), normal(2)),
        k=new,
        v=new,
        past_k=past,
        past_v=past,
        **({"mask": Input(BOOL, (5, 1, 1, "total"), awkward_keys)} if masked else {}),
    )


def attention_operator():
    sizes = tuple(
        {"m": queries, "past": past, "total": queries + past}
        for queries, past in [(5, 7), (150, 61), (70, 0), (1, 140)]
    )
    kernels = (f"{FLASH_WGMMA}/64", f"{FLASH_WGMMA}/128", f"{FLASH_MMA}/64")
    yield Case("causal", with_past(F16, 64, 2, 2, False), (*kernels, FLASH_LONG), sizes, SLACK)
    yield Case("causal_grouped", with_past(BF16, 128, 6, 2, True), kernels[::2], sizes, SLACK)
    yield Case("one_key_head", with_past(F16, 32, 4, 1, False), ALL, sizes[:1], SLACK)

    def by_head(x):
        return x.reshape(2, 77, 3, 40).swapaxes(1, 2)

    net = Net(
        "q, k, v = Split<axis = 2, num_outputs = 3>(x) "
        "y = Attention<q_num_heads = 3, kv_num_heads = 3>(q, k, v)",
        oracle=lambda x: (
            attend(*map(by_head, np.split(x, 3, 2)), 40**-0.5).swapaxes(1, 2).reshape(2, 77, 120)
        ),
        x=Input(F16, (2, 77, 360)),
    )
    yield Case("packed_heads", net, ALL, slack=SLACK)


def other_cards():
    for name, card in OTHER_CARDS.items():
        options = card | {"backends": "reprise"}
        yield Case(name, written_out(BF16, 64), (FLASH_MMA,), slack=SLACK, options=options)


CASES = [
    *head_sizes(),
    *lengths(),
    *masks(),
    *negative_scale(),
    *attention_operator(),
    *other_cards(),
]
