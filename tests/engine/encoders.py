"""Small text encoders, with their masks and heads in the forms that exporters write."""

import ml_dtypes
import numpy as np

from .nets import F32, I64, Input, Net, Weight, code, integers, matrix, normal, scalar

WIDTH, HEADS, WORDS, LONGEST = 64, 2, 50, 300

# Each makes `bias` from `keys`, the mask as [B, 1, 1, L].
ADDED = "real = Cast<to = {dtype}>(keys) hidden = Sub(one, real) bias = Mul(hidden, {by})"
PAIRS = "at = Range(zero, length, step) query = Unsqueeze(at, first) real = Cast<to = 9>(keys)"
MASKS = {
    "lowest": ADDED.replace("{by}", "lowest"),
    "ten_thousand": ADDED.replace("{by}", "large"),
    "infinity": "real = Cast<to = 9>(keys) bias = Where(real, none, infinite)",
    "causal": f"""{PAIRS} past = LessOrEqual(at, query) seen = And(past, real)
        bias = Where(seen, none, lowest)""",
    "window": f"""{PAIRS} gap = Sub(at, query) far = Abs(gap) near = Less(far, five)
        seen = And(near, real) bias = Where(seen, none, lowest)""",
    "both_sides": """real = Cast<to = 9>(keys) asks = Transpose<perm = [0, 1, 3, 2]>(real)
        seen = And(asks, real) bias = Where(seen, none, lowest)""",
    "relative": f"""{PAIRS} gap = Sub(at, query) far = Abs(gap) learnt = Gather(distances, far)
        hidden = Where(real, none, lowest) bias = Add(learnt, hidden)""",
}
# These leave some weight on padded keys.
LEAKY_MASKS = {
    "weak": ADDED.replace("{by}", "small"),
    "inverted": "real = Cast<to = {dtype}>(keys) bias = Mul(real, lowest)",
    "by_query": """real = Cast<to = 9>(keys) asks = Transpose<perm = [0, 1, 3, 2]>(real)
        bias = Where(asks, none, small)""",
    "shifted": f"""{PAIRS} before = Sub(at, step) moved = Gather<axis = 3>(real, before)
        bias = Where(moved, none, lowest)""",
    "only_the_past": f"""{PAIRS} past = Less(at, query) seen = And(past, real)
        bias = Where(seen, none, lowest)""",
}

# Each makes `y` from the last layer's `x2`.
WEIGHTS = "rows = Unsqueeze(mask, second) weights = Cast<to = {dtype}>(rows)"
HEADS_OF_REAL_ROWS = {
    "first": "cls = Gather<axis = 1>(x2, zero) p = MatMul(cls, w_head) y = Tanh(p)",
    "last": "y = Gather<axis = 1>(x2, back)",
    "mean": f"""{WEIGHTS} kept = Mul(x2, weights) sum = ReduceSum<keepdims = 0>(kept, first)
        count = ReduceSum<keepdims = 0>(weights, first) some = Max(count, one)
        y = Div(sum, some)""",
    "max": """rows = Unsqueeze(mask, second) kept_rows = Cast<to = 9>(rows)
        kept = Where(kept_rows, x2, small) y = ReduceMax<keepdims = 0>(kept, first)""",
}
HEADS_OF_ALL_ROWS = {
    "rows": "y = Identity(x2)",
    "plain_mean": "y = ReduceMean<keepdims = 0>(x2, first)",
    "second": "y = Gather<axis = 1>(x2, step)",
    "running_sum": f"""{WEIGHTS} sums = CumSum(x2, step) kept = Mul(sums, weights)
        y = ReduceSum<keepdims = 0>(kept, first)""",
}

LAYER = """
    q# = MatMul(x#, wq#) k# = MatMul(x#, wk#) v# = MatMul(x#, wv#)
    q#r = Reshape(q#, heads) k#r = Reshape(k#, heads) v#r = Reshape(v#, heads)
    q#h = Transpose<perm = [0, 2, 1, 3]>(q#r) k#h = Transpose<perm = [0, 2, 3, 1]>(k#r)
    v#h = Transpose<perm = [0, 2, 1, 3]>(v#r)
    s# = MatMul(q#h, k#h) s#s = Mul(s#, scale) s#b = Add(s#s, bias) p# = Softmax(s#b)
    o# = MatMul(p#, v#h) o#t = Transpose<perm = [0, 2, 1, 3]>(o#) o#r = Reshape(o#t, merged)
    o#f = Flatten<axis = 2>(o#r) m# = Gemm(o#f, wo#, shift) g# = Gelu(m#)
    shape# = Shape(x#) g#r = Reshape(g#, shape#) r# = Add(g#r, x#)
    x@ = LayerNormalization(r#, gain, shift)
"""


def encoder(mask="lowest", head="first", dtype=F32, shape=("b", "l"), mask_dtype=I64):
    layers = (LAYER.replace("#", str(n)).replace("@", str(n + 1)) for n in range(2))
    body = f"""
        sizes = Shape(ids) length = Gather(sizes, step) places = Range(zero, length, step)
        words = Gather(table, ids) placed = Gather(positions, places) x0 = Add(words, placed)
        keys = Unsqueeze(mask, middle)
        {(MASKS | LEAKY_MASKS)[mask]} {" ".join(layers)}
        {(HEADS_OF_REAL_ROWS | HEADS_OF_ALL_ROWS)[head]}
    """.replace("{dtype}", str(code(dtype)))
    numbers = {"one": 1, "none": 0, "small": -5, "large": -1e4, "infinite": -np.inf, "scale": 0.2}
    numbers["lowest"] = ml_dtypes.finfo(dtype).min
    return Net(
        body,
        ids=Input(I64, shape, integers(0, WORDS)),
        mask=Input(mask_dtype, shape, integers(1, 2)),
        table=Weight(dtype, (WORDS, WIDTH)),
        positions=Weight(dtype, (LONGEST, WIDTH)),
        distances=Weight(dtype, (LONGEST,)),
        gain=Weight(dtype, (WIDTH,), normal(0.1, 1)),
        shift=Weight(dtype, (WIDTH,), normal(0.1)),
        w_head=matrix(dtype, WIDTH, 8),
        **{f"w{part}{n}": matrix(dtype, WIDTH, WIDTH) for part in "qkvo" for n in range(2)},
        **{name: scalar(dtype, value) for name, value in numbers.items()},
        zero=0,
        step=1,
        back=-1,
        five=5,
        first=[1],
        second=[2],
        middle=[1, 2],
        heads=[0, 0, HEADS, -1],
        merged=[0, 0, WIDTH],
    )


def awkward_mask(length):
    """Right and left padding, holes, both ends, one token, no token and no padding."""
    mask = np.zeros((8, length), I64)
    mask[0, : length // 3] = mask[1, -length // 4 :] = 1
    mask[2, : length // 2] = np.arange(length // 2) % 3 != 1
    mask[3, 2 : length // 5] = mask[4, 0] = mask[6] = mask[7, :3] = 1
    return mask


def with_mask(net, mask, seed=0):
    request = net.request(seed, b=mask.shape[0], l=mask.shape[1])
    return request | {"mask": mask.astype(request["mask"].dtype)}
