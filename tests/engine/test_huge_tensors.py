"""Offsets beyond 32 bits. Only the last rows hold data, so that the host does little."""

import pytest

from .binding import DEVICE, Buffer, RepriseError, Runner, Status
from .checks import assert_all_close
from .machine import needs_gpu, needs_nvrtc
from .nets import F16, Input, Net, Weight, matrix

WIDTH, LAST_ROWS = 128, 300
ROWS = (1 << 31) // WIDTH + LAST_ROWS // 2
X = Input(F16, ("rows", WIDTH))
NETS = {
    "map": Net("y = Mul(x, w)", x=X, w=Weight(F16, (WIDTH,))),
    "norm": Net("y = RMSNormalization(x, w)", x=X, w=Weight(F16, (WIDTH,))),
    "gemm": Net("p = MatMul(x, w) y = Add(p, x)", x=X, w=matrix(F16, WIDTH, WIDTH)),
}
each_net = pytest.mark.parametrize("net", NETS.values(), ids=NETS)


@needs_nvrtc
@each_net
def test_compiles(load_on, net):
    model = load_on("cpu", net)
    assert len(model.plan([Buffer(F16, (ROWS, WIDTH))], "sm_90", compile=True)["launches"]) == 1


@needs_gpu
@each_net
def test_the_last_rows(load_on, net):
    model, request = load_on("cuda", net), net.request(rows=LAST_ROWS)
    size = ROWS * WIDTH * F16.itemsize
    skipped = size - request["x"].nbytes
    try:
        x, y = (Buffer(F16, (ROWS, WIDTH), model.allocate(size), DEVICE) for _ in range(2))
        model.write(x.address + skipped, request["x"])
        Runner(model).run_into([x], [y])
    except RepriseError as error:
        if error.status == Status.OUT_OF_MEMORY:
            pytest.skip("the GPU has too little memory")
        raise
    last_rows = model.read(Buffer(F16, (LAST_ROWS, WIDTH), y.address + skipped, DEVICE))
    assert_all_close([last_rows], net.expected(request))
