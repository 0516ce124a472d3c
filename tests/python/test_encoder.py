"""TextEncoder on models whose vectors are known. tests/serving has real ones."""

import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose

import reprise
from cli.support import execute

from .text_models import embedding_of, score_of, unit, vectors_of, write_encoder, write_json

TEXTS = ["a b", "", "d c b a a b", "c"]


def close(got, expected):
    assert_allclose(got, np.float32(expected), atol=1e-5, strict=True)


@pytest.fixture
def folder():
    return write_encoder(Path("encoder"))


def write_modules(folder, pooling, *others):
    kinds = ["Transformer", "Pooling", *others]
    modules = [
        {"path": f"{at}_{kind}", "type": f"sentence_transformers.models.{kind}"}
        for at, kind in enumerate(kinds)
    ]
    write_json(folder / "modules.json", modules)
    write_json(folder / "1_Pooling/config.json", pooling)


def test_importing_the_package_does_not_import_numpy():
    program = "import reprise, sys; print('numpy' in sys.modules)"
    assert execute(sys.executable, "-c", program).stdout == "False\n"


def test_with_no_modules_an_embedding_is_the_normalised_mean(folder, device):
    encoder = reprise.TextEncoder(folder, device)
    close(encoder.embed(TEXTS), list(map(embedding_of, TEXTS)))
    close(encoder.embed("a b"), embedding_of("a b"))
    close(encoder.embed("a b", dimensions=2), unit(embedding_of("a b")[:2]))
    assert encoder.embed([]).shape == (0, 4)


def test_texts_of_several_runs_keep_their_order(folder, device):
    close(
        reprise.TextEncoder(folder, device).embed(TEXTS * 1500), [*map(embedding_of, TEXTS)] * 1500
    )


@pytest.mark.parametrize(
    ("flag", "pool"),
    [
        ("cls_token", lambda x: x[0]),
        ("lasttoken", lambda x: x[-1]),
        ("max_tokens", lambda x: x.max(axis=0)),
        ("mean_tokens", lambda x: x.mean(axis=0)),
        ("mean_sqrt_len_tokens", lambda x: x.sum(axis=0) / len(x) ** 0.5),
        ("weightedmean_tokens", lambda x: np.average(x, 0, range(1, len(x) + 1))),
    ],
)
def test_pooling_is_the_model_s(folder, device, flag, pool):
    write_modules(folder, {f"pooling_mode_{flag}": True})
    expected = [pool(vectors_of(text)) for text in TEXTS]
    close(reprise.TextEncoder(folder, device).embed(TEXTS), expected)


def test_a_prompt_and_further_modules(folder, device):
    write_modules(folder, {"pooling_mode": "mean", "include_prompt": False}, "Dense", "Normalize")
    write_json(folder / "2_Dense/config.json", {})
    weight = np.float32([[1, 2, 0, -1], [0, 1, 1, 0]])
    safetensors.numpy.save_file({"linear.weight": weight}, folder / "2_Dense/model.safetensors")
    write_json(folder / "config_sentence_transformers.json", {"prompts": {"query": "d d "}})
    encoder = reprise.TextEncoder(folder, device)
    expected = unit(np.tanh(weight @ vectors_of("d d a b")[3:].mean(axis=0)))
    close(encoder.embed("a b", prompt_name="query"), expected)
    with pytest.raises(reprise.BadRequestError, match="no prompt 'other'; it has query"):
        encoder.embed("a", prompt_name="other")


def test_an_unknown_module_is_refused(folder):
    write_modules(folder, {"pooling_mode": "mean"}, "LSTM")
    with pytest.raises(reprise.UnsupportedError, match="LSTM"):
        reprise.TextEncoder(folder)


def test_long_text_is_cut_only_on_request(folder, device):
    encoder = reprise.TextEncoder(folder, device)
    with pytest.raises(reprise.BadRequestError, match="text 1 has 9 tokens"):
        encoder.embed(["a", "a b c d a b c"])
    with pytest.raises(reprise.BadRequestError, match="2000000 characters"):
        encoder.embed("a " * 10**6)
    close(encoder.embed("a b c d " * 10**6, truncate=True), embedding_of("a b c d a b"))


def test_a_special_token_s_spelling_stays_text(folder, device):
    close(reprise.TextEncoder(folder, device).embed("a [SEP]"), embedding_of("a [ SEP ]"))


def test_what_is_not_text_is_refused(folder):
    encoder = reprise.TextEncoder(folder)
    for wrong in (b"a", [None], [["a"]]):
        with pytest.raises(TypeError, match="is a str, not"):
            encoder.embed(wrong)
    with pytest.raises(reprise.BadRequestError, match="not valid Unicode"):
        encoder.embed("\ud800")
    with pytest.raises(reprise.UnsupportedError, match="can only embed"):
        encoder.rerank("a", ["b"])


def test_a_cross_encoder_scores_pairs(device):
    encoder = reprise.TextEncoder(write_encoder(Path("cross"), is_cross=True), device)
    texts = ["b", "c d a", "a a"]
    close(encoder.rerank("a b", texts), [score_of("a b", text) for text in texts])
    with pytest.raises(reprise.BadRequestError, match="text 0 with the query has 9 tokens"):
        encoder.rerank("a b", ["c d a b"])
    close(encoder.rerank("a b", ["c d a b"], truncate=True), [score_of("a b", "c d a")])
