import numpy as np
import pytest

from engine.nets import F16, F32, I32, Input, Weight, normal

from .support import Net, check, floats

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(operator, attributes, directions):
    width = 5 * GATES[operator]
    is_lstm = operator == "LSTM"
    outputs = "y, y_h, y_c" if is_lstm else "y, y_h"
    inputs = "x, w, r, b, lengths, h" + (", c, p" if is_lstm else "")
    return Net(
        f"{outputs} = {operator}<hidden_size=5, {attributes}>({inputs})",
        outputs.replace(",", ""),
        x=floats("steps", 3, 4),
        w=Weight(F32, (directions, width, 4), normal(0.5)),
        r=Weight(F32, (directions, width, 5), normal(0.3)),
        b=Weight(F32, (directions, 2 * width)),
        lengths=np.array([9, 1, 4], I32),
        h=floats(directions, 3, 5),
        c=floats(directions, 3, 5),
        p=Weight(F32, (directions, 15)),
    )


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("operator", GATES)
def test_samples_of_different_lengths(load, operator, direction):
    net = layer(operator, f'direction="{direction}"', 1 + (direction == "bidirectional"))
    assert check(load, net, {"steps": 9}, {"steps": 11}) == 1


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("GRU", "linear_before_reset=1"),
        ("GRU", "clip=0.4"),
        ("LSTM", "clip=0.4"),
        ("LSTM", "input_forget=1"),
        (
            "LSTM",
            'activations=["HardSigmoid", "Relu", "Softsign"],'
            "activation_alpha=[0.3], activation_beta=[0.4]",
        ),
        ("RNN", 'activations=["LeakyRelu"], activation_alpha=[0.2]'),
    ],
)
def test_attributes(load, operator, attributes):
    check(load, layer(operator, attributes, 1), {"steps": 9})


def test_each_direction_has_its_own_activations(load):
    attributes = 'direction="bidirectional", activations=["Tanh", "Softsign"]'
    check(load, layer("RNN", attributes, 2), {"steps": 9})


@pytest.mark.parametrize("steps", [1, 4, 6, "n"])
@pytest.mark.parametrize("dtype", [F32, F16])
def test_any_length_in_both_directions(load, dtype, steps):
    net = Net(
        'y, y_h, y_c = LSTM<hidden_size=16, direction="bidirectional">(x, w, r)',
        "y y_h y_c",
        x=Input(dtype, (steps, 2, 8)),
        w=Weight(dtype, (2, 64, 8), normal(0.4)),
        r=Weight(dtype, (2, 64, 16), normal(0.2)),
    )
    assert check(load, net, {"n": 13}, {"n": 8}, {"n": 2}, {"n": 1}, slack=3) == 1


def test_an_empty_sequence_leaves_the_state_alone(load):
    net = Net(
        'y, y_h = GRU<hidden_size=2>(x, w, w, "", "", h)',
        "y y_h",
        oracle=lambda h, **_: (np.zeros((0, 1, 3, 2)), h),
        x=floats("n", 3, 2),
        w=Weight(F32, (1, 6, 2)),
        h=floats(1, 3, 2),
    )
    check(load, net, {"n": 0})


def test_a_long_sequence(load):
    net = Net(
        "y = LSTM<hidden_size=8>(x, w, r)",
        x=floats(5001, 1, 4),
        w=Weight(F32, (1, 32, 4), normal(0.5)),
        r=Weight(F32, (1, 32, 8), normal(0.3)),
    )
    check(load, net)
