"""Padded tokens are left out where no output needs them, and the results stay ONNX Runtime's."""

import numpy as np
import pytest

from .binding import Runner
from .checks import assert_all_close, assert_close, run_fenced
from .encoders import (
    HEADS_OF_ALL_ROWS,
    HEADS_OF_REAL_ROWS,
    LEAKY_MASKS,
    MASKS,
    WIDTH,
    awkward_mask,
    encoder,
    with_mask,
)
from .kernel_cases.case import OTHER_CARDS
from .machine import needs_gpu, needs_nvrtc
from .nets import BF16, BOOL, F16, F32, I32, I64, Input, Net, matrix

MASK = awkward_mask(150)
HALF_SLACK = 12  # roundings, through two layers


def packed_rows(runner, request):
    """How many rows the first attention of this request has, if they are packed."""
    launches = runner.model.plan(request)["launches"]
    detail = next(launch["detail"] for launch in launches if launch["primitive"] == "attention")
    batch, rows = map(int, detail.split()[1].split("x")[:2])
    return rows if batch == 1 and rows < request["mask"].size else None


def zeroed(net, request):
    return [np.where(request["mask"][..., None] != 0, y, 0) for y in net.expected(request)]


@pytest.mark.parametrize("head", HEADS_OF_REAL_ROWS)
@pytest.mark.parametrize("mask", MASKS)
def test_padding_that_no_output_needs_is_left_out(load, mask, head):
    net = encoder(mask, head)
    model = load(net)
    # Where -∞ hides all of a query's keys, the file gives NaN.
    request = with_mask(net, np.delete(MASK, 5, 0) if mask == "infinity" else MASK)
    assert model.plan(request)["padding_mask"] == "mask"
    runner = Runner(model)
    assert_all_close(runner.run(request), net.expected(request))
    assert_all_close(run_fenced(runner, request), net.expected(request))


@pytest.mark.parametrize(
    ("head", "rows"),
    [
        ("mean", 50 + 38 + 75 + 28 + 1 + 150 + 150 + 3),
        ("first", 50 + 150 + 75 + 150 + 1 + 150 + 150 + 3),
    ],
)
def test_a_sequence_runs_from_its_first_token_to_its_last(load, head, rows):
    net = encoder(head=head)
    assert packed_rows(Runner(load(net)), with_mask(net, MASK)) == rows


def test_the_last_position_of_left_padding(load):
    net = encoder("causal", "last")
    runner, request = Runner(load(net)), with_mask(net, np.triu(np.ones((100, 100)))[::9])
    assert packed_rows(runner, request) == request["mask"].sum()
    assert_all_close(runner.run(request), net.expected(request))


@pytest.mark.parametrize(
    ("mask", "head"),
    [*((mask, "mean") for mask in LEAKY_MASKS), *(("lowest", head) for head in HEADS_OF_ALL_ROWS)],
)
def test_padding_that_reaches_an_output_is_computed(load, mask, head):
    net = encoder(mask, head)
    model, request = load(net), with_mask(net, MASK)
    assert "padding_mask" not in model.plan(request)
    assert_all_close(Runner(model).run(request), net.expected(request))


@pytest.mark.parametrize("value", [0.5, 2, -1])
def test_a_mask_of_other_values_is_computed_in_full(load, value):
    net = encoder("ten_thousand", "mean", mask_dtype=F32)
    runner, request = Runner(load(net)), with_mask(net, np.delete(MASK, 5, 0))
    request["mask"][0, 1] = value
    assert packed_rows(runner, request) is None
    assert_all_close(runner.run(request), net.expected(request))


@pytest.mark.parametrize("mask_dtype", [I32, BOOL, F32], ids=str)
@pytest.mark.parametrize("shape", [("b", "l"), (1, "l"), (8, 150), (1, 300), ("b", WIDTH)], ids=str)
@pytest.mark.parametrize("head", ["first", "mean"])
def test_fixed_sizes_and_other_dtypes(load, head, shape, mask_dtype):
    net = encoder(head=head, shape=shape, mask_dtype=mask_dtype)
    mask = awkward_mask(300 if shape[1] == "l" else shape[1])[: 1 if shape[0] == 1 else 8]
    runner, request = Runner(load(net)), with_mask(net, mask)
    assert packed_rows(runner, request) is not None
    assert_all_close(runner.run(request), net.expected(request))


@pytest.mark.parametrize("options", [{}, {"fuse": False}, {"precision": "ieee"}], ids=str)
@pytest.mark.parametrize("mask", [MASK, MASK[2:3, :9], MASK[6:7], MASK[5:6, :1]], ids=np.shape)
def test_skip_padding_gives_zeros(load, mask, options):
    net = encoder(head="rows")
    runner, request = Runner(load(net, skip_padding=True, **options)), with_mask(net, mask)
    [y] = run_fenced(runner, request)
    assert_close(y, zeroed(net, request)[0])
    assert not y[mask == 0].any()
    if mask is MASK and not options:
        assert packed_rows(runner, request) is not None


def test_skip_padding_spares_an_output_that_only_looks_like_tokens(load):
    net = encoder(head="mean", shape=(8, WIDTH))
    request = with_mask(net, awkward_mask(WIDTH))
    assert_all_close(Runner(load(net, skip_padding=True)).run(request), net.expected(request))


def test_skip_padding_changes_nothing_without_a_mask(load):
    net = Net("p = MatMul(x, w) y = Softmax(p)", x=Input(F32, (3, 8)), w=matrix(F32, 8, 8))
    request = net.request()
    assert_all_close(Runner(load(net, skip_padding=True)).run(request), net.expected(request))


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
@pytest.mark.parametrize("mask", ["lowest", "window"])
def test_16_bit_floats(load, mask, dtype):
    net = encoder(mask, "rows", dtype)
    runner, request = Runner(load(net, skip_padding=True)), with_mask(net, MASK)
    assert packed_rows(runner, request) is not None
    assert_all_close(run_fenced(runner, request), zeroed(net, request), HALF_SLACK)


def test_a_runner_runs_that_plan(load):
    net = encoder(head="mean")
    runner, request = Runner(load(net)), with_mask(net, np.arange(200)[None] < 9)
    ran, planned = runner.profile(request), runner.model.plan(request)
    assert packed_rows(runner, request) == 9
    assert [x["detail"] for x in ran["launches"]] == [x["detail"] for x in planned["launches"]]
    # It faults only if the padded token is looked up.
    request["ids"][0, -1] = 10**6
    runner.run(request)


@needs_nvrtc
@pytest.mark.parametrize(("dtype", "target"), [(F16, "sm_80"), (F32, "sm_90")], ids=str)
def test_the_packed_kernels_compile(load_on, dtype, target):
    net = encoder(head="rows", dtype=dtype)
    model = load_on("cpu", net, skip_padding=True)
    launches = model.plan(with_mask(net, MASK), target, compile=True)["launches"]
    assert any("1x495x2x32" in launch["detail"] for launch in launches)


@needs_gpu
@pytest.mark.parametrize("dtype", [F16, F32], ids=str)
@pytest.mark.parametrize("options", OTHER_CARDS.values(), ids=OTHER_CARDS)
def test_other_cards(load_on, options, dtype):
    net = encoder(head="rows", dtype=dtype)
    runner = Runner(load_on("cuda", net, skip_padding=True, **options))
    for length in (150, 77, 290):
        request = with_mask(net, awkward_mask(length))
        assert_all_close(run_fenced(runner, request), zeroed(net, request), HALF_SLACK)


@pytest.mark.parametrize("dtype", [F16, F32], ids=str)
def test_a_nan_stays_in_its_sequence(load, dtype):
    net = encoder(head="mean", dtype=dtype)
    net.constants["table"][0] = np.nan
    request = with_mask(net, np.delete(MASK, 5, 0))
    request["ids"] = np.maximum(request["ids"], 1)
    request["ids"][1, -1] = 0
    [y] = Runner(load(net)).run(request)
    assert np.isnan(y).any(axis=1).tolist() == [row == 1 for row in range(7)]


def test_random_traffic(load):
    net, rng = encoder(head="mean"), np.random.default_rng(0)
    runner = Runner(load(net))
    for seed in range(40):
        lengths = rng.integers(0, 120, rng.integers(1, 12))
        mask = np.arange(lengths.max() + rng.integers(1, 3)) < lengths[:, None]
        request = with_mask(net, mask[:, :: rng.choice([1, -1])].astype(I64), seed)
        got = run_fenced(runner, request) if seed % 2 else runner.run(request)
        assert_all_close(got, net.expected(request))
    assert runner.model.counters()["lowerings"] <= 2


def test_a_prepared_shape_compiles_nothing_for_its_first_padding(load):
    net = encoder()
    runner = Runner(load(net, cache_dir=""))
    runner.prepare(with_mask(net, np.ones_like(MASK)))
    before = runner.model.counters()["compilations"]
    request = with_mask(net, np.repeat(np.arange(150)[None] < 75, 8, 0))
    assert_all_close(runner.run(request), net.expected(request))
    assert runner.model.counters()["compilations"] == before


def test_an_overflow_among_packed_rows_is_repeated_in_float32(load):
    net = encoder(head="mean")
    net.constants["table"][0] *= 3e4
    net.constants["wq0"] *= 1e-9
    request = with_mask(net, np.delete(MASK, 5, 0))
    [y] = Runner(load(net, precision="fp16")).run(request)
    assert_close(y, net.expected(request)[0], HALF_SLACK, computed_in=F16)
