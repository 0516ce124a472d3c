"""The same calls, made of ONNX Runtime and of Reprise."""

import copy
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

import reprise
from cli.support import parse, save_model
from engine.machine import HAS_GPU
from safety.support import ENDLESS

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


@pytest.mark.parametrize("ort", [onnxruntime, reprise])
def test_terminate_stops_the_runs_that_share_the_options_until_it_is_unset(ort, device):
    provider = "CPU" if ort is onnxruntime else device.upper()
    session = ort.InferenceSession(save_model(ENDLESS), providers=[f"{provider}ExecutionProvider"])
    options, endless, brief = ort.RunOptions(), {"x": np.array(-1)}, {"x": np.array(3)}
    assert not options.terminate
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(session.run, None, endless, options) for _ in range(2)]
        assert not wait(runs, timeout=0.1).done
        options.terminate = True
        runs.append(pool.submit(session.run, None, brief, options))
    for run in runs:
        with pytest.raises(Exception, match=r"terminate flag|was cancelled"):
            run.result()
    assert session.run(None, brief) == [0]
    options.terminate = False
    assert session.run(None, brief, options) == [0]


def test_run_options_can_be_copied_and_may_be_onnx_runtime_s(path):
    session = reprise.InferenceSession(path)
    for make in (reprise.RunOptions, onnxruntime.RunOptions):
        options = make()
        np.testing.assert_equal(session.run(None, FEED, options), session.run(None, FEED))
        options.terminate = True
        with pytest.raises(reprise.CancelledError):
            session.run(
                None, FEED, copy.deepcopy(options) if make is reprise.RunOptions else options
            )


def test_an_unknown_output_is_refused(path):
    with pytest.raises(ValueError, match="no output 'z'"):
        reprise.InferenceSession(path).run(["z"], FEED)


VALUES = """<ir_version: 10, opset_import: ["": 20, "ai.onnx.ml": 3]>
values (seq(float[n]) items, string[n] words, map(string, float) counts,
        optional(float[2]) maybe, float[1, 2] scores)
    => (seq(float[n]) longer, string[n] doubled, float[1, 2] row, bool present,
        seq(map(int64, float)) classes, int64[2, k] found)
    <float[1, 2] scores = {0.25, 0.75}> {
    extra = Constant <value_floats = [7.0]> ()
    longer = SequenceInsert(items, extra)
    doubled = StringConcat(words, words)
    row = ai.onnx.ml.DictVectorizer <string_vocabulary = ["b", "a"]> (counts)
    present = OptionalHasElement(maybe)
    classes = ai.onnx.ml.ZipMap <classlabels_int64s = [4, 9]> (scores)
    found = NonZero(scores)
}"""


@pytest.mark.parametrize(
    "more", [{}, {"maybe": np.float32([1, 2]), "scores": np.float32([[0, 1]])}]
)
def test_strings_sequences_maps_and_optionals(device, more):
    file = onnx.parser.parse_model(VALUES).SerializeToString()
    feed = {"items": [np.float32([1, 2]), np.float32([3])], "words": np.array(["é", ""], object)}
    feed |= {"counts": {"a": 1.0, "b": 2.0}, **more}
    theirs = onnxruntime.InferenceSession(file)
    ours = reprise.InferenceSession(file, providers=[f"{device.upper()}ExecutionProvider"])
    for side in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        types = [[(a.name, a.type) for a in getattr(s, side)()] for s in (ours, theirs)]
        assert types[0] == types[1]
    expected = theirs.run(None, feed)
    np.testing.assert_equal(ours.run(None, feed), expected)

    results = ours.model.run(feed)
    ours.model.run(feed | {"items": [[5, 6], [7]]})
    np.testing.assert_equal([item.numpy() for item in results["longer"]], expected[0])
    assert (results["doubled"].tolist(), results["classes"]) == (["éé", ""], expected[4])
    for name, wrong in [("items", 1), ("counts", [1]), ("words", ["\0"]), ("words", None)]:
        with pytest.raises(reprise.BadRequestError, match=name):
            ours.run(None, feed | {name: wrong})
