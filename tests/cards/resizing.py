"""Runs each model at several sizes on the fake GPU, which prints the launches.

Each request runs on the graph that was made for the one before it, and then on its own.
"""

import json
from dataclasses import replace

from engine.binding import DEVICE, Model, Runner
from engine.encoders import awkward_mask, encoder, with_mask
from engine.nets import F16, F32
from engine.test_kernels import CASES
from engine.test_new_shapes import CONTROL, IMAGES, stream


def models():
    for name, case in CASES.items():
        for kernel in case.kernels if case.sizes[1:] else ():
            requests = [case.net.request(**sizes) for sizes in case.sizes[:3]]
            yield f"{name} on {kernel}", case.net, requests, {"backends": kernel} | case.options
    yield "images", IMAGES, list(stream(IMAGES, {"n": 4, "h": 200, "w": 200}, 6)), {}
    yield "control", CONTROL, list(stream(CONTROL, {"n": 400}, 3)), {}
    for dtype in (F16, F32):
        net = encoder(head="rows", dtype=dtype)
        requests = [with_mask(net, awkward_mask(length)) for length in (150, 141, 290)]
        for options in ({}, {"skip_padding": True}, {"portable": True}):
            yield f"encoder {dtype} {options}", net, requests, options


def main():
    for name, net, requests, options in models():
        model = Model(net.file(), device="cuda", cache_dir="", **options)
        requests = [{key: model.upload(x) for key, x in request.items()} for request in requests]
        for first, request in zip(requests[-1:] + requests, requests, strict=False):
            runner = Runner(model)
            outputs = [
                replace(output, address=model.allocate(output.nbytes + 1), memory=DEVICE)
                for output in runner.output_shapes(request)
            ]
            for graph, prepared in (("borrowed", first), ("own", request)):
                runner.prepare(prepared)
                print(json.dumps({"model": name, "graph": graph}), flush=True)
                runner.run_into(request, outputs)


if __name__ == "__main__":
    main()
