"""Whether the rows of a batch stay apart through scans, sorts and loops."""

import ctypes as c

import numpy as np
import pytest

from engine.binding import as_tensors, lib
from engine.nets import F32, Weight

from .support import Net, floats

SCAN = """y = Scan(x, steps) <num_scan_inputs=1,
    body = step (s, row) => (t) { sum = Add(s, row) t = Softmax<axis=%d>(sum) }>"""


@pytest.mark.parametrize(
    ("body", "stays_apart"),
    [
        ("y = CumSum(x, one)", True),
        ("y = CumSum(x, zero)", False),
        ("y, i = TopK(x, k)", True),
        ("y, i = TopK<axis=0>(x, k)", False),
        ("y = RandomNormalLike(x)", False),
        ('no = Constant<value = bool {0}>() y = Dropout(x, "", no)', True),
        ('yes = Constant<value = bool {1}>() y = Dropout(x, "", yes)', False),
        (SCAN % 1, True),
        (SCAN % 0, False),
        (
            """t = Transpose<perm=[1, 0, 2]>(x) all = RNN<hidden_size=4>(t, w, w)
            y = Transpose<perm=[2, 0, 1, 3]>(all)""",
            True,
        ),
    ],
)
def test_obstacles(load_on, body, stays_apart):
    weights = {"w": Weight(F32, (1, 4, 4)), "steps": Weight(F32, (20, 4))}
    net = Net(body, x=floats("n", 9, 4), zero=np.array(0), one=np.array(1), k=[2], **weights)
    model, obstacle = load_on("cpu", net), c.c_char_p()
    tensors, count = as_tensors(net.request(n=2))
    arguments = c.c_void_p(model.handle), tensors, c.c_size_t(count), c.c_int64(8)
    assert lib.rp_model_batching_obstacle(*arguments, c.byref(obstacle)) == 0
    assert (obstacle.value is None) == stays_apart, obstacle.value
    lib.rp_text_free(obstacle)
