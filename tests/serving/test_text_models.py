"""Published models, against what models/exports/text_models.py records of their own libraries."""

import json
from contextlib import contextmanager
from typing import Literal

import numpy as np
import openai
import pydantic
import pytest
from numpy.testing import assert_allclose

import reprise
from cli.support import ROOT
from python.servers import command
from python.text_models import TOOLS

TEXT, DECODERS = ROOT / "build-models/text", ROOT / "build-models/decoders"


def expected_of(name):
    return json.loads((TEXT / name / "expected.json").read_text())


@contextmanager
def client_for(*arguments):
    with (
        command(*arguments, "--name", "model", "--api-key", "key") as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="key", max_retries=0) as client,
    ):
        yield client


@pytest.mark.parametrize("name", ["minilm", "minilm-with-everything"])
def test_embeddings_are_sentence_transformers(name):
    expected, encoder = expected_of(name), reprise.TextEncoder(TEXT / name)
    for key, prompt_name in [("embeddings", None), ("as_queries", "query")]:
        vectors = encoder.embed(expected["texts"], prompt_name=prompt_name, truncate=True)
        assert_allclose(vectors, expected[key], atol=1e-5)


def test_minilm_is_served_by_its_hub_id():
    """This repository lacks sentence-transformers' files, and with them the limit of 256."""
    expected, hub_id = expected_of("minilm"), "Xenova/all-MiniLM-L6-v2"
    asked = {"model": hub_id, "input": expected["texts"]}
    with client_for(hub_id, "--option", "max_length=256") as client:
        for form in ({}, {"encoding_format": "float"}):  # the client's own default is base64
            data = client.embeddings.create(**asked, **form, extra_body={"truncate": True}).data
            assert_allclose([one.embedding for one in data], expected["embeddings"], atol=1e-5)
        with pytest.raises(openai.BadRequestError, match="text 3 has 722 tokens"):
            client.embeddings.create(**asked)
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="other").embeddings.create(**asked)


def test_scores_are_sentence_transformers():
    expected = expected_of("marco")
    body = {"query": expected["query"], "documents": expected["texts"], "truncate": True}
    with client_for(TEXT / "marco") as client:
        results = client.post("/rerank", body=body, cast_to=object)["results"]
    assert [one["index"] for one in results] == list(np.argsort(expected["scores"])[::-1])
    scores = [one["relevance_score"] for one in results]
    assert_allclose(scores, sorted(expected["scores"], reverse=True), atol=1e-4)


@pytest.mark.parametrize("form", ["smollm2-merged", "smollm2-unmerged"])
def test_single_steps_in_optimum_s_other_forms(form):
    expected = expected_of("smollm2")
    text = reprise.TextGenerator(DECODERS / form, tokenizer=DECODERS / "smollm2", max_length=256)
    reply = text.generate(expected["messages"], max_new_tokens=40, logprobs=3)
    assert reply == expected["reply"]
    tops = [[top.logprob for top in entry.top] for entry in reply.logprobs]
    assert_allclose(tops, expected["top_logprobs"], atol=1e-3)


class Capital(pydantic.BaseModel):
    city: Literal["Lima", "Oslo", "Tokyo"]
    millions: int = pydantic.Field(ge=0, le=99)


@pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
@pytest.mark.parametrize("form", ["smollm2", "smollm2-genai-fp32"])
def test_a_chat_is_transformers(form):
    expected = expected_of("smollm2")
    asked = {"model": "model", "messages": expected["messages"], "max_tokens": 40}
    with client_for(DECODERS / form, "--option", "max_length=256") as client:
        whole = client.chat.completions.create(**asked, logprobs=True, top_logprobs=3)
        (choice,) = whole.choices
        assert choice.message.content == expected["reply"]
        counts = whole.usage.prompt_tokens, whole.usage.completion_tokens
        assert counts == (expected["prompt_tokens"], expected["new_tokens"])
        tops = [[top.logprob for top in entry.top_logprobs] for entry in choice.logprobs.content]
        assert_allclose(tops, expected["top_logprobs"], atol=1e-3)

        chunks = client.chat.completions.create(**asked, stream=True)
        assert "".join(chunk.choices[0].delta.content for chunk in chunks) == expected["reply"]
        plain = client.completions.create(model="model", prompt=expected["prompt"], max_tokens=40)
        assert plain.choices[0].text == expected["reply"]
        parsed = client.chat.completions.parse(**asked, response_format=Capital).choices[0]
        assert isinstance(parsed.message.parsed, Capital)
        with pytest.raises(openai.BadRequestError, match="no place for tools"):
            client.chat.completions.create(**asked, tools=TOOLS)
