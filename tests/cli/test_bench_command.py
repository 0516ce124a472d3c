"""These check what is counted and reported, never how fast it was."""

import json
from pathlib import Path

import numpy as np
import pytest

from .support import AFFINE, LOOKUP, PAIR, identity, infer, refusal, save_model


def bench(model, *flags, duration=0):
    done = infer("bench", save_model(model), "--json", "--duration", duration, *flags)
    return json.loads(done.stdout)


def test_the_report_is_consistent():
    report = bench(AFFINE, "--shapes", "x:4x3", "--device", "cpu", duration=0.05)
    assert (report["device"], report["shapes"]) == ("cpu", "x:4x3")
    assert 0 < report["min_us"] <= report["p50_us"] <= report["p99_us"]
    assert report["requests_per_s"] == pytest.approx(report["requests"] / report["duration_s"])
    assert report["ready_s"] > 0
    assert report["counters"]["replays"] > report["requests"] >= 1
    assert report["counters"]["lowerings"] == 1


@pytest.mark.parametrize("flags", [[], ["--rotate"], ["--transfers"], ["--rotate", "--transfers"]])
def test_repeated_requests_build_and_allocate_nothing(flags):
    once, many = (bench(AFFINE, "--shapes", "x:4x3", *flags, duration=s) for s in (0, 0.05))
    assert (many["rotate"], many["transfers"]) == ("--rotate" in flags, "--transfers" in flags)
    for counter in ("graph_builds", "allocations"):
        assert many["counters"][counter] == once["counters"][counter]


def test_each_stream_has_a_runner():
    one, three = (bench(AFFINE, "--shapes", "x:4x3", "--streams", n) for n in (1, 3))
    assert (one["requests"], three["requests"]) == (1, 3)
    assert three["counters"]["replays"] == 3 * one["counters"]["replays"]
    assert three["counters"]["weight_bytes"] == one["counters"]["weight_bytes"]


def test_integers_default_to_ones():
    # Division by zero fails, and so does any quotient but 5, the table's only valid index.
    model = """g (int64[n] x) => (float[n] y)
        <int64 five = {5}, int64 two = {2}, float[1] table = {7}> {
            quotient = Div(five, x)
            offset = Sub(quotient, five)
            index = Mul(offset, two)
            y = Gather(table, index)
        }"""
    assert bench(model, "--shapes", "x:70000")["requests"] == 1


def test_an_input_file_gives_shape_and_values():
    Path("ids.json").write_text("[0, 2]")
    assert bench(LOOKUP, "--input", "ids.json")["shapes"] == "ids:2"
    conflict = refusal("bench", "model.onnx", "--input", "ids.json", "--shapes", "ids:3")
    assert "[2] in its file, but [3] in --shapes" in conflict
    Path("ids.json").write_text("[0, 3]")
    assert "index" in refusal("bench", "model.onnx", "--input", "ids.json")


def test_later_shapes():
    np.save("a.npy", np.ones((1, 1), np.float32))
    report = bench(PAIR, "--input", "a=a.npy", "--then-shapes", "a:2x3", "--then-shapes", "b:4x5")
    assert [later["shapes"] for later in report["then_shapes"]] == ["a:2x3,b:2x3", "a:4x5,b:4x5"]
    assert all(later["first_us"] > 0 for later in report["then_shapes"])


def test_the_profile_groups_equal_launches():
    model = """g (float[2, 2] x) => (float[2, 2] y) {
        a = MatMul(x, x)
        b = MatMul(a, a)
        y = MatMul(b, b)
    }"""
    launches = bench(model, "--profile", "--device", "cpu")["profile"]["launches"]
    assert [launch["primitive"] for launch in launches if "us" in launch].count("gemm") == 3
    printed = infer("bench", "model.onnx", "--profile", "--device", "cpu", "--duration", 0).stdout
    assert "p50" in printed
    groups = [row.split() for row in printed.split("by kernel:\n")[1].splitlines()[1:]]
    assert sum(int(group[2]) for group in groups) == len(launches) > len(groups)


@pytest.mark.parametrize(
    "shapes",
    [
        ["in:0:2x3,in:1:4x5"],
        ["'in:0':2x3,\"in:1\":4x5"],
        ["in:1:4X5, in:0:2x3,"],
        ["in:*:4x5,in:0:2x3"],
        ["in:0:2x3", "--shapes=in:1:4x5"],
    ],
)
def test_spellings_of_shapes(shapes):
    model = identity("f4", [None, None], ["in:0", "in:1"], ["p", "q"])
    assert bench(model, "--shapes", *shapes)["shapes"] == "in:0:2x3,in:1:4x5"


@pytest.mark.parametrize(
    ("model", "flags", "shapes"),
    [
        (identity("f4", [2, 3]), [], "x:2x3"),
        (identity("f4", []), ["--shapes", "x:scalar"], "x:scalar"),
        (identity("f4", ["n"]), ["--shapes", "x:0"], "x:0"),
        (identity("f4", ["n"], ["a,b"]), ["--shapes", "'a,b':7"], "a,b:7"),
        (PAIR, ["--shapes", "b:2x7"], "a:2x7,b:2x7"),
    ],
    ids=["fixed", "scalar", "empty", "comma", "named"],
)
def test_shapes_that_follow_from_the_model(model, flags, shapes):
    assert bench(model, *flags)["shapes"] == shapes


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "give the shape of 'x' with --shapes"),
        (["--shapes", "z:1x3"], "there is no input 'z'"),
        (["--shapes", "1x3"], "not a name and a shape"),
        (["--shapes", "x:1x"], "not a name and a shape"),
        (["--shapes", "x:1,3"], "not a name and a shape"),
        (["--shapes", f"x:{10**20}x3"], "not a name and a shape"),
        (["--shapes", "x:-1x3"], "negative"),
        (["--shapes", f"x:{10**18}x3"], "too many elements"),
        (["--shapes", f"x:{10**15}x3"], "memory"),
        (["--shapes", "'x:1x3"], "not closed"),
        (["--shapes", "x:1x3,x:2x3"], "twice"),
        (["--shapes", "x:3"], "[3] does not suit the input 'x' float32 [batch, 3]"),
        (["--shapes", "x:1x4"], "[1, 4]"),
        (["--shapes", "x:1x3", "--then-shapes", "z:1"], "there is no input 'z'"),
        (["--streams", 0], "--streams: '0'"),
        (["--duration", "3s"], "--duration: '3s'"),
    ],
)
def test_bad_flags(flags, cause):
    assert cause in refusal("bench", save_model(AFFINE), *flags)


def test_outputs_whose_size_changes_from_run_to_run():
    coins = """coins (float[200] x) => (int64[1, n] y) {
        noise = RandomNormalLike(x)  heads = Greater(noise, x)  y = NonZero(heads)
    }"""
    assert bench(coins, duration=0.05)["requests"] >= 1


def test_an_endless_model_times_out():
    endless = """endless (bool yes, float x) => (float y) {
        y = Loop("", yes, x) <body = step (i, c, s) => (d, t) { d = Identity(c)  t = Neg(s) }>
    }"""
    done = infer("bench", save_model(endless), "--timeout-ms", 50, status=None)
    assert done.returncode != 0
    assert "timed out after 50 ms" in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_traffic_is_run_twice(encoding, newline):
    np.savez("real.npz", x=np.ones((7, 3), np.float32))
    lines = ["x:4x3", "", "# a comment", " x:9x3 ", "real.npz"]
    Path("traffic.txt").write_text(newline.join(lines), encoding, newline="")
    done = infer("bench", save_model(AFFINE), "--json", "--traffic", "traffic.txt")
    report = json.loads(done.stdout)
    assert (report["first_pass"]["requests"], report["requests"]) == (3, 3)
    assert (report["shapes"], report["counters"]["replays"]) == ("x:4x3", 7)


@pytest.mark.parametrize(
    ("contents", "flags", "message"),
    [
        ("x:4x3\nz:1", [], "traffic.txt, line 2"),
        ("# nothing\n", [], "lists no request"),
        ("missing.npz", [], "missing.npz"),
        ("x:4x3", ["--rotate"], "--traffic takes none"),
    ],
)
def test_bad_traffic(contents, flags, message):
    Path("traffic.txt").write_text(contents)
    assert message in refusal("bench", save_model(AFFINE), "--traffic", "traffic.txt", *flags)
