"""Which files a Hub id fetches, from a stand-in for the Hub."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import reprise
from reprise._sources import find_decoder, find_model

FILES = """README.md config.json tokenizer.json model.safetensors onnx/decoder_model.onnx
onnx/decoder_model_merged.onnx onnx/decoder_model_merged.onnx_data onnx/encoder_model.onnx
onnx/decoder_with_past_model_fp16.onnx onnx/decoder_model_fp16.onnx onnx/encoder_model_fp16.onnx"""


@pytest.fixture
def fetched(monkeypatch):
    fetched = set()
    hub = SimpleNamespace(
        list_repo_files=lambda _: FILES.split(),
        hf_hub_download=lambda _, file: fetched.add(file.removeprefix("onnx/")) or file,
    )
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    return fetched


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        (None, "decoder_model_merged.onnx decoder_model_merged.onnx_data encoder_model.onnx"),
        (
            "onnx/decoder_with_past_model_fp16.onnx",
            "decoder_with_past_model_fp16.onnx decoder_model_fp16.onnx encoder_model_fp16.onnx",
        ),
    ],
)
def test_one_decoder_is_fetched_with_what_it_needs(fetched, file, expected):
    assert find_decoder("owner/name", file).name == expected.split()[0]
    assert fetched == {"config.json", "tokenizer.json", *expected.split()}


def test_a_repository_without_the_file_says_what_it_has(fetched):
    with pytest.raises(reprise.FileError, match=r"no model\.onnx; it has onnx/decoder_model\.onnx"):
        find_model("owner/name")


def test_what_looks_like_a_path_is_not_fetched(fetched, tmp_path):
    (tmp_path / "folder").mkdir()
    for source in ("owner/name.onnx", "folder/name", "./name", "a/b/c", "name"):
        assert find_model(source) == find_decoder(source) == Path(source)
    assert not fetched
