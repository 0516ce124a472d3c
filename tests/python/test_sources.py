"""Which files a Hub id fetches, and from which commit."""

import json
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import pytest
import tokenizers
from huggingface_hub.utils._http import default_client_factory
from onnx import helper

import reprise
from cli.support import AFFINE, parse
from generation.decoders import LLAMA
from reprise._sources import find_decoder, find_model
from reprise.serve.__main__ import _commit

from .mock_hub import NAME, MockHub


@pytest.fixture
def hub(monkeypatch, tmp_path):
    mock = MockHub()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    huggingface_hub.set_client_factory(mock.client)
    yield mock
    huggingface_hub.set_client_factory(default_client_factory)


def external(name, location):
    tensor = onnx.TensorProto(name=name, data_type=1, dims=[1], data_location="EXTERNAL")
    tensor.external_data.add(key="location", value=location)
    return tensor


def constant(output, location):
    return helper.make_node("Constant", [], [output], value=external("", location))


def with_data(location):
    model = parse("g () => (float[1] y) { y = Identity(w) }")
    model.graph.initializer.append(external("w", location))
    return model.SerializeToString()


def weighing(value):
    return {"model.onnx": with_data("w"), "w": np.float32(value).tobytes()}


def answer(inputs=None, **options):
    return reprise.Model(NAME, "cpu", **options).run(inputs or {}, as_numpy=True)["y"].item()


def test_the_external_files_are_those_that_the_model_names(hub):
    model = parse("""g (bool c) => (float[1] y) {
        b = If<then_branch = t () => (float[1] o) { o = Identity(inner) },
               else_branch = e () => (float[1] p) { p = Identity(w) }>(c)
        f = acme.Call()
        y = Sum(w, k, b, f, sparse)
    }""")
    model.graph.initializer.append(external("w", "weights [1].bin"))
    model.graph.node[0].attribute[0].g.initializer.append(external("inner", "./parts/inner"))
    model.graph.node.insert(0, constant("k", "Constant_7_attr__value"))
    body, opsets = [constant("r", "called")], model.opset_import
    model.functions.append(helper.make_function("acme", "Call", [], ["r"], body, opsets))
    indices = onnx.numpy_helper.from_array(np.int64([0]))
    model.graph.sparse_initializer.add(values=external("sparse", "few"), indices=indices, dims=[1])
    names = ["weights [1].bin", "parts/inner", "Constant_7_attr__value", "called", "few"]
    files = {f"onnx/{name}": np.float32(10**at).tobytes() for at, name in enumerate(names)}
    files["onnx/model.onnx"] = model.SerializeToString()
    hub.push(files | {"onnx/model.onnx_data": b"unused", "onnx/model.onnx.old": b"unused"})
    assert answer({"c": True}) == 11111
    assert hub.fetched == set(files)


@pytest.mark.parametrize("location", ["absent", "../../outside", "/absolute"])
def test_external_data_that_the_repository_lacks(hub, location):
    hub.push({"model.onnx": with_data(location)})
    with pytest.raises(reprise.FileError, match=f"has no {location}"):
        find_model(NAME)


def test_a_revision_is_a_branch_or_a_commit(hub):
    first = hub.push(weighing(1))
    hub.push(weighing(2))
    hub.push(weighing(3), "refs/pr/1")
    assert [answer(revision=revision) for revision in (first, None, "refs/pr/1")] == [1, 2, 3]
    assert reprise.InferenceSession(NAME, revision=first).run(None, {}) == [1]
    assert reprise.inspect(NAME, revision=first)["weight_bytes"] == 4
    for load in (reprise.Model, reprise.Generator, reprise.TextGenerator):
        with pytest.raises(reprise.FileError, match="Revision Not Found"):
            load(NAME, revision="other")


@pytest.mark.parametrize("source", ["model.onnx", b"contents"])
def test_only_a_hub_id_has_revisions(source):
    with pytest.raises(reprise.InvalidArgumentError, match="only a Hub id"):
        reprise.Model(source, revision="main")


def test_all_files_come_from_one_commit(hub):
    hub.push(weighing(1))
    hub.after_a_download = lambda: hub.push(weighing(2))
    assert [answer(), answer()] == [1, 2]


def test_a_server_s_replicas_get_a_commit(hub):
    commit = hub.push(weighing(1))
    assert _commit(NAME, None, None) == commit
    assert _commit("/model.onnx", None, None) is None


def test_a_filled_cache_needs_no_hub(hub):
    first = hub.push(weighing(1))
    hub.push(weighing(2) | {"other.onnx": b""})
    assert [answer(revision=first), answer()] == [1, 2]
    hub.is_up = False
    assert [answer(revision=first), answer(), answer(revision="main")] == [1, 2, 2]
    with pytest.raises(reprise.FileError, match=r"out of reach.* has no other\.onnx"):
        answer(file="other.onnx")
    with pytest.raises(reprise.FileError, match="is not a path"):
        answer(revision="other")


def genai(**parts):
    return json.dumps({"model": {part: {"filename": parts[part]} for part in parts}}).encode()


def repository(plain, special):
    model = parse(AFFINE).SerializeToString()
    return {name: model if name.endswith(".onnx") else b"{}" for name in plain.split()} | special


OPTIMUM = repository(
    """README.md config.json tokenizer.json model.safetensors 1_Pooling/config.json onnx/data
    onnx/decoder_model.onnx onnx/encoder_model.onnx onnx/decoder_with_past_model_fp16.onnx
    onnx/decoder_model_fp16.onnx onnx/encoder_model_fp16.onnx onnx/decoder_model_q4.onnx
    onnx/embed_tokens_q4.onnx""",
    {"onnx/decoder_model_merged.onnx": with_data("data")},
)
IN_A_FOLDER = """cpu/genai_config.json cpu/tokenizer.json cpu/tokenizer_config.json cpu/d.onnx
    cpu/chat_template.jinja cpu/special_tokens_map.json cpu/e.onnx cpu/e.bin"""
GENAI = repository(
    f"{IN_A_FOLDER} tokenizer.json cpu/model.onnx gpu/tokenizer.json gpu/model.onnx",
    {
        "cpu/genai_config.json": genai(decoder="d.onnx", encoder="e.onnx"),
        "cpu/e.onnx": with_data("e.bin"),
    },
)
NESTED = repository("parts/d.onnx", {"genai_config.json": genai(decoder="parts/d.onnx")})


@pytest.mark.parametrize(
    ("files", "file", "found", "others"),
    [
        (OPTIMUM, None, "onnx/decoder_model_merged.onnx", "onnx/data onnx/encoder_model.onnx"),
        (
            OPTIMUM,
            "onnx/decoder_with_past_model_fp16.onnx",
            "onnx/decoder_with_past_model_fp16.onnx",
            "onnx/decoder_model_fp16.onnx onnx/encoder_model_fp16.onnx",
        ),
        (
            OPTIMUM,
            "./onnx/decoder_model_q4.onnx",
            "onnx/decoder_model_q4.onnx",
            "onnx/encoder_model.onnx onnx/embed_tokens_q4.onnx",
        ),
        (GENAI, "cpu/d.onnx", "cpu/d.onnx", IN_A_FOLDER),
        (GENAI, "cpu/", "cpu/d.onnx", IN_A_FOLDER),
        (GENAI, "gpu", "gpu/model.onnx", "gpu/tokenizer.json"),
        (NESTED, None, ".", "genai_config.json parts/d.onnx"),
    ],
    ids=["usual", "fp16", "plain encoder", "genai", "genai's folder", "folder", "nested"],
)
def test_one_decoder_is_fetched_with_what_it_needs(hub, files, file, found, others):
    snapshot = Path("cache/models--owner--name/snapshots", hub.push(files)).absolute()
    assert find_decoder(NAME, file) == snapshot / found
    above = {"config.json", "tokenizer.json"} if files is OPTIMUM else set()
    assert hub.fetched == {found, *others.split(), *above} - {"."}
    hub.is_up = False
    assert find_decoder(NAME, file) == snapshot / found


def test_text_from_a_subfolder(hub):
    folder = LLAMA.write(Path("llama"))
    words = {f"w{token}": token for token in range(LLAMA.sizes.vocabulary)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w0"))
    tokenizer.save(str(folder / "tokenizer.json"))
    first = hub.push({f"cpu/int4/{file.name}": file.read_bytes() for file in folder.iterdir()})
    hub.push({})
    fetched = reprise.TextGenerator(NAME, "cpu", file="cpu/int4", revision=first)
    expected = reprise.TextGenerator(folder, "cpu").generate("w7", max_new_tokens=3)
    assert fetched.generate("w7", max_new_tokens=3) == expected != ""


def test_a_repository_without_the_file_says_what_it_has(hub):
    hub.push(GENAI)
    for find in (find_model, find_decoder):
        with pytest.raises(reprise.FileError, match=r"has no \w+\.onnx; it has cpu/d\.onnx"):
            find(NAME)


def test_what_looks_like_a_path_is_not_fetched(hub, tmp_path):
    (tmp_path / "folder").mkdir()
    for source in ("owner/name.onnx", "folder/name", "./name", "a/b/c", "name"):
        assert find_model(source) == find_decoder(source) == Path(source)
