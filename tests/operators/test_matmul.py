"""Einsum and Fourier transforms, against NumPy."""

import numpy as np
import pytest

from .support import Net, check, floats


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, "n", 8), (2, 3, 5, 8)]),
        ("bqc,bchw->bqhw", [(2, "n", 6), (2, 6, 3, 4)]),
        ("...ij,...jk", [(2, 1, "n", 4), (3, 4, 2)]),
        ("i,j->ij", [("n",), (3,)]),
        ("ab,cd,bc->da", [(2, "n"), (4, 5), ("n", 4)]),
        ("iji,jk->k", [(3, "n", 3), ("n", 2)]),
        ("Ba,aA", [("n", 3), (3, 4)]),
        ("ij,ij,ij->j", [("n", 3), (1, 3), ("n", 3)]),
        (",i->", [(), ("n",)]),
    ],
)
def test_einsum(load, equation, shapes):
    operands = {f"x{index}": floats(*shape) for index, shape in enumerate(shapes)}
    net = Net(
        f'y = Einsum<equation="{equation}">({", ".join(operands)})',
        oracle=lambda **given: np.einsum(equation, *given.values()),
        **operands,
    )
    assert check(load, net, {"n": 7}, {"n": 10}) == 1


def as_parts(z):
    return np.stack([z.real, z.imag], -1)


@pytest.mark.parametrize("length", [400, 521, 1024, 1042, 48000])
@pytest.mark.parametrize(
    ("flags", "parts", "oracle"),
    [
        ("", 2, lambda x, n: as_parts(np.fft.fft(x[..., 0] + 1j * x[..., 1], n))),
        ("<inverse=1>", 2, lambda x, n: as_parts(np.fft.ifft(x[..., 0] + 1j * x[..., 1], n))),
        ("<onesided=1>", 1, lambda x, n: as_parts(np.fft.rfft(x[..., 0], n))),
        (
            "<onesided=1, inverse=1>",
            2,
            lambda x, n: np.fft.irfft(x[..., 0] + 1j * x[..., 1], n)[..., None],
        ),
    ],
)
def test_fourier_transforms(load, flags, parts, oracle, length):
    tensors = {"x": floats(2, 1024, parts), "n": np.array(length)}
    check(load, Net(f"y = DFT{flags}(x, n)", oracle=oracle, **tensors))


@pytest.mark.parametrize("parts", [(), (1,)])
def test_short_time_transform_serves_any_length(load, parts):
    def oracle(x, step, window):
        frames = np.lib.stride_tricks.sliding_window_view(x.reshape(2, -1), 1024, 1)[:, ::step]
        return as_parts(np.fft.rfft(frames * window))

    tensors = {"x": floats(2, "n", *parts), "step": np.array(256), "window": floats(1024)}
    net = Net("y = STFT(x, step, window)", oracle=oracle, **tensors)
    assert check(load, net, {"n": 4000}, {"n": 2500}) == 1
