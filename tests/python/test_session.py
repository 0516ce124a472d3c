"""The same calls, made of ONNX Runtime and of Reprise."""

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

import reprise
from cli.support import parse, save_model
from engine.machine import HAS_GPU

MIXED = """mixed (float[batch, 3, ?] x, int64[2] ids, double scale)
    => (float[batch, 2, ?] picked, bool[2] odd, float16 half) {
    picked = Gather <axis = 1> (x, ids)
    odd = Cast <to = 9> (ids)
    half = Cast <to = 10> (scale)
}"""
FEED = {
    "x": np.arange(24, dtype=np.float32).reshape(2, 3, 4),
    "ids": [2, 0],
    "scale": np.array(1.5),
}


@pytest.fixture
def path():
    model = parse(MIXED)
    model.producer_name, model.domain, model.model_version = "tests", "org.example", 7
    model.doc_string, model.graph.doc_string = "About the model", "About the graph"
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    return save_model(model)


def program(ort, path, providers):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(path, sess_options=options, providers=providers)
    meta = session.get_modelmeta()
    fields = [
        "producer_name",
        "graph_name",
        "domain",
        "description",
        "graph_description",
        "version",
    ]
    facts = [(a.name, a.type, a.shape) for a in session.get_inputs() + session.get_outputs()]
    facts += [meta.custom_metadata_map, *(getattr(meta, field) for field in fields)]
    return facts, session.run(None, FEED) + session.run(["half", "picked"], FEED, ort.RunOptions())


def test_changing_the_import_is_enough(path, device):
    expected_facts, expected = program(onnxruntime, path, ["CPUExecutionProvider"])
    facts, results = program(reprise, path, [f"{device.upper()}ExecutionProvider"])
    assert facts == expected_facts
    for result, wanted in zip(results, expected, strict=True):
        assert type(result) is np.ndarray and result.flags.writeable
        assert_array_equal(result, wanted, strict=True)


@pytest.mark.filterwarnings("ignore:CUDAExecutionProvider")
def test_the_first_provider_that_is_here_is_used(path):
    def chosen(*providers):
        return reprise.InferenceSession(path, providers=providers).get_providers()[0]

    best = "CUDAExecutionProvider" if HAS_GPU else "CPUExecutionProvider"
    assert chosen() == chosen(("CUDAExecutionProvider", {"device_id": "0"})) == best
    assert reprise.get_available_providers()[0] == best
    assert chosen("CPUExecutionProvider", "CUDAExecutionProvider") == "CPUExecutionProvider"
    with pytest.warns(UserWarning, match="CoreMLExecutionProvider"):
        assert chosen("CoreMLExecutionProvider", "CUDAExecutionProvider") == best


def test_an_unknown_output_is_refused(path):
    with pytest.raises(ValueError, match="no output 'z'"):
        reprise.InferenceSession(path).run(["z"], FEED)
