from ..nets import BF16, F16, F32, I32, Input, Net, Weight, integers, normal
from .case import OTHER_CARDS, RECURRENT, Case

CELLS = {
    "lstm": ("LSTM", 4, ""),
    "gru": ("GRU", 3, ""),
    "gru_reset_late": ("GRU", 3, ", linear_before_reset = 1"),
}
SIZES = ({"steps": 9, "batch": 7}, {"steps": 30, "batch": 2})


def layer(cell, hidden, direction="bidirectional", dtype=F32):
    operator, gates, attributes = CELLS[cell]
    directions = 1 + (direction == "bidirectional")
    states = ["h", "c"][: gates - 2]
    outputs = ["y", *(f"last_{state}" for state in states)]
    return Net(
        f'{", ".join(outputs)} = {operator}<hidden_size = {hidden}, direction = "{direction}"'
        f"{attributes}>(x, w, r, b, lengths, {', '.join(states)})",
        " ".join(outputs),
        x=Input(dtype, ("steps", "batch", 12)),
        w=Weight(dtype, (directions, gates * hidden, 12), normal(0.3)),
        r=Weight(dtype, (directions, gates * hidden, hidden), normal(hidden**-0.5)),
        b=Weight(dtype, (directions, 2 * gates * hidden), normal(0.3)),
        lengths=Input(I32, ("batch",), integers(1, 10)),
        **dict.fromkeys(states, Input(dtype, (directions, "batch", hidden))),
    )


def cases():
    """One block, a cluster with its weights in registers, and one that has to stream some."""
    for cell in CELLS:
        for hidden, direction in [(1, "forward"), (37, "reverse"), (150, "bidirectional")]:
            yield Case(f"{cell}-{hidden}", layer(cell, hidden, direction), (RECURRENT,), SIZES)
    kernels = tuple(f"{RECURRENT}/{samples}" for samples in (1, 3, 8))
    yield Case("lstm-256", layer("lstm", 256), kernels, SIZES)
    yield Case("lstm-319", layer("lstm", 319), (RECURRENT,), SIZES)
    yield Case("gru-368", layer("gru", 368, "forward"), (RECURRENT,), SIZES)
    for dtype in (F16, BF16):
        yield Case(f"lstm-{dtype}", layer("lstm", 128, dtype=dtype), (RECURRENT,), SIZES, slack=1)
    for name, card in OTHER_CARDS.items():
        yield Case(name, layer("lstm", 200), (RECURRENT,), SIZES, options=card)


CASES = list(cases())
