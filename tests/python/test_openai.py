"""OpenAI's routes, against its own client. tests/serving has real models."""

import asyncio
import base64
import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, contextmanager
from pathlib import Path

import numpy as np
import openai
import pydantic
import pytest
from numpy.testing import assert_allclose
from openai.types import Completion, CreateEmbeddingResponse
from openai.types.chat import ChatCompletion

import reprise
from cli.support import AFFINE, save_model
from generation.decoders import Decoder
from reprise.serve.embeddings import TextBatcher
from reprise.serve.sequences import Sequences

from .conftest import PACKAGE_PATH
from .servers import command, in_process, wait_until
from .text_models import (
    CALLING,
    END,
    QUESTION,
    QUESTION_TOKENS,
    TOOLS,
    embedding_of,
    greedy,
    score_of,
    searched,
    text_of,
    unit,
    vectors_of,
    write_decoder,
    write_encoder,
)

# The client calls /v1/completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

CHAT = "/v1/chat/completions"
ASKED = {"model": "llama", "messages": QUESTION, "max_tokens": 8}
# It takes long enough for a test to act while it runs.
ENDLESS = {"model": "llama", "prompt": "a", "max_tokens": 500, "extra_body": {"ignore_eos": True}}


def client_of(server, key="none"):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = write_decoder(tmp_path_factory.mktemp("models") / "llama")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", PACKAGE_PATH)
        flags = ["--device", "cpu", "--max-batch-rows", 2, "--max-queue", 62]
        with command(folder, *flags) as running:
            yield running


@pytest.fixture
def client(server):
    with client_of(server) as client:
        yield client


def test_models(client):
    assert [model.id for model in client.models.list()] == ["llama"]
    assert client.models.retrieve("llama").object == "model"
    with pytest.raises(openai.NotFoundError) as raised:
        client.chat.completions.create(**ASKED | {"model": "gpt-4"})
    assert raised.value.code == "model_not_found"


def test_a_chat_whole_and_streamed(client):
    tokens, rows = greedy(QUESTION_TOKENS, 8)
    whole = client.chat.completions.create(**ASKED, logprobs=True, top_logprobs=2)
    ChatCompletion.model_validate(whole.to_dict())
    counted = {"stream_options": {"include_usage": True}, "logprobs": True, "top_logprobs": 2}
    with client.chat.completions.stream(**ASKED, **counted) as stream:
        joined = stream.until_done().current_completion_snapshot
    for completion in (whole, joined):
        (choice,) = completion.choices
        assert (choice.message.role, choice.message.content) == ("assistant", text_of(tokens))
        assert choice.finish_reason == "length"
        usage = completion.usage
        assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (20, 8, 28)
        entries = choice.logprobs.content
        assert [entry.token for entry in entries] == [text_of([token]) for token in tokens]
        got = [[top.logprob for top in entry.top_logprobs] for entry in entries]
        assert_allclose(got, -np.sort(-rows)[:, :2], atol=1e-3)


def test_completions_of_text_and_of_ids(client):
    prompts = [list(b"one"), list(b"two words")]
    expected = [text_of(greedy(prompt, 16)[0]) for prompt in prompts for _ in range(2)]
    for prompt in (["one", "two words"], prompts):
        completion = client.completions.create(model="llama", prompt=prompt, n=2)
        Completion.model_validate(completion.to_dict())
        assert [choice.text for choice in completion.choices] == expected
        assert completion.usage.prompt_tokens == 12
    texts = [""] * 4
    for chunk in client.completions.create(model="llama", prompt=prompts, n=2, stream=True):
        texts[chunk.choices[0].index] += chunk.choices[0].text
    assert texts == expected

    stop = expected[0][3:6]
    (choice,) = client.completions.create(model="llama", prompt="one", stop=stop).choices
    assert (choice.text, choice.finish_reason) == (expected[0].partition(stop)[0], "stop")
    (choice,) = client.completions.create(model="llama", prompt="one", logprobs=1).choices
    assert_allclose(choice.logprobs.token_logprobs, greedy(b"one", 16)[1].max(axis=1), atol=1e-3)


@pytest.mark.parametrize("penalty", ["frequency_penalty", "presence_penalty"])
def test_penalties_and_biases(client, penalty):
    biases = dict.fromkeys(b"abc", 100)
    expected = text_of(greedy(QUESTION_TOKENS, 8, logit_bias=biases, **{penalty: 2})[0])
    assert expected != text_of(greedy(QUESTION_TOKENS, 8, logit_bias=biases)[0])
    completion = client.chat.completions.create(**ASKED, logit_bias=biases, **{penalty: 2})
    assert completion.choices[0].message.content == expected


def test_a_min_p_of_one_leaves_the_likeliest_token(client):
    completion = client.chat.completions.create(**ASKED, temperature=2, extra_body={"min_p": 1})
    assert completion.choices[0].message.content == text_of(greedy(QUESTION_TOKENS, 8)[0])


def test_a_chat_with_no_limit_ends_with_its_text_or_the_model_s_room(client):
    asked = {"model": "llama", "messages": [{"role": "user", "content": "a" * 480}]}
    for bias, ending in [(100, ("stop", 499)), (-100, ("length", 512))]:
        completion = client.chat.completions.create(**asked, logit_bias={END: bias})
        assert (completion.choices[0].finish_reason, completion.usage.total_tokens) == ending


def test_seeded_choices_differ_and_repeat(client):
    def sample():
        choices = client.chat.completions.create(**ASKED, n=3, seed=7, temperature=2).choices
        return [choice.message.content for choice in choices]

    assert len(set(first := sample())) == 3 and sample() == first


def test_a_schema_and_a_required_tool(client):
    class Answer(pydantic.BaseModel):
        is_wet: bool

    asked = ASKED | {"max_tokens": 99}
    (choice,) = client.chat.completions.parse(**asked, response_format=Answer).choices
    assert isinstance(choice.message.parsed, Answer) and choice.finish_reason == "stop"
    forced = {"tools": [openai.pydantic_function_tool(Answer)], "tool_choice": "required"}
    with client.chat.completions.stream(**asked, **forced) as stream:
        (choice,) = stream.get_final_completion().choices
    assert isinstance(choice.message.tool_calls[0].function.parsed_arguments, Answer)
    assert (choice.message.content, choice.finish_reason) == (None, "tool_calls")


def test_many_clients_get_their_own_replies(client, server):
    def ask(word):
        chunks = client.completions.create(model="llama", prompt=word, max_tokens=6, stream=True)
        return "".join(chunk.choices[0].text for chunk in chunks)

    names = ["time_to_first_token_seconds_count", "time_between_tokens_seconds_count"]
    before = np.array(list(map(server.metric, names)))
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(ask, "abcdefgh"))
    assert replies == [text_of(greedy([byte], 6)[0]) for byte in b"abcdefgh"]
    assert list(map(server.metric, names)) == list(before + 8)


def test_a_full_queue_refuses_and_a_client_that_hangs_up_frees_it(client, server):
    with client.completions.create(**ENDLESS, n=64, stream=True) as stream:
        next(stream)
        with pytest.raises(openai.InternalServerError, match="the queue is full") as raised:
            client.completions.create(**ENDLESS, n=64)
        assert raised.value.status_code == 503
    wait_until(lambda: server.metric('requests_total.*"499"') == 1)
    assert len(client.completions.create(**ENDLESS | {"max_tokens": 1}, n=64).choices) == 64


def test_the_gauges_and_sequences_that_nobody_reads(monkeypatch):
    text = reprise.TextGenerator(write_decoder(Path("llama")), "cpu")
    sequences, released, started, start = Sequences(text, 1, 9), threading.Event(), [], text._start

    def held(new):
        """After three tokens, a sequence waits for the test."""
        if len(new) == 3:
            released.wait()
        return [ord("x")]

    async def read_a_little():
        request, read = text._request("ab", (), {"allowed_tokens": held}), ""
        async with aclosing(sequences.run([request] * 3, 0)) as bursts:
            while read != "xxx":
                read += "".join(delta.text for delta in await anext(bursts))
            return sequences.status()

    monkeypatch.setattr(text, "_start", lambda *both: (started.append(both[1]), start(*both))[1])
    try:
        status = asyncio.run(read_a_little())
    finally:
        released.set()
        sequences.close()
    assert 0 < status.pop("kv_cache_used_bytes") <= status.pop("kv_cache_bytes")
    assert status == {"sequences_running": 1, "sequences_waiting": 2, "sequence_tokens": 5}
    assert [progress.finish for progress in started] == ["cancelled"]
    assert [name for name, value in sequences.status().items() if value] == ["kv_cache_bytes"]


def test_a_stream_whose_worker_dies_ends_with_an_error(client, server):
    with client.completions.create(**ENDLESS, n=64, stream=True) as stream:
        next(stream)
        os.kill(*server.workers(), signal.SIGKILL)
        with pytest.raises(openai.APIError, match="the replica died"):
            list(stream)
    reply = client.chat.completions.create(**ASKED).choices[0].message.content
    assert reply == text_of(greedy(QUESTION_TOKENS, 8)[0])


IMAGE = [{"type": "image_url", "image_url": {"url": "data:,"}}]
STRICT = [{"type": "function", "function": {"name": "f", "strict": True}}]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"store": True}, "'store' is not supported, unless it is false"),
        ({"frequency_penalty": 2.5}, "frequency_penalty: "),
        ({"presence_penalty": -2.5}, "presence_penalty: "),
        ({"min_p": 1.5}, "min_p: "),
        ({"logit_bias": {"1": 101}}, "logit_bias.1: "),
        ({"logit_bias": [1]}, "logit_bias: "),
        ({"logit_bias": {"one": 1}}, "'one' is not a token id"),
        ({"logit_bias": dict.fromkeys(range(1025), 1)}, "1024 tokens, not 1025"),
        ({"logit_bias": {"9999": 1}, "stream": True}, "token 9999 is out of range"),
        ({"colour": "red"}, "'colour' is not supported"),
        ({"temperature": "hot"}, "temperature: "),
        ({"top_p": 2}, "top_p: "),
        ({"max_tokens": 2**70}, "max_tokens: "),
        ({"max_completion_tokens": 9}, "differ"),
        ({"n": 65}, "64 sequences, not 65"),
        ({"stop": ""}, "stop.0: "),
        ({"top_logprobs": 2}, "needs logprobs"),
        ({"messages": []}, "messages: "),
        ({"messages": [{"role": "user"}]}, "messages.0: the content is missing"),
        ({"messages": [{"role": "user", "content": IMAGE}]}, "messages.0.content: only parts"),
        ({"messages": [{"role": "user", "content": "a" * 600}], "stream": True}, "618 tokens"),
        ({"response_format": {"type": "json_schema"}}, "go together"),
        ({"tools": STRICT}, "a strict tool"),
        ({"tools": TOOLS, "tool_choice": "any"}, "tool_choice: "),
        ({"stop_token_ids": [2**40], "stream": True}, "out of range"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_bad_field_is_named(client, fields, cause):
    with pytest.raises(openai.BadRequestError) as raised:
        client.chat.completions.create(**ASKED, extra_body=fields)
    assert raised.value.type == "invalid_request_error" and cause in raised.value.body["message"]


def test_fields_that_ask_for_nothing_pass(client):
    idle = {"frequency_penalty": 0.0, "logit_bias": {}, "store": False, "audio": None, "user": "me"}
    parts = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
    completion = client.chat.completions.create(
        **ASKED | {"messages": parts, "max_tokens": 8.0}, **idle
    )
    assert completion.choices[0].message.content == text_of(greedy(QUESTION_TOKENS, 8)[0])


@contextmanager
def posting(source, **limits):
    with in_process(source, **limits) as call:
        yield lambda path, **fields: json.loads(call(path, fields).body)


def test_a_model_s_own_call_and_its_result():
    with posting(write_decoder(Path("llama"), **CALLING)) as post:
        first = ChatCompletion.model_validate(post(CHAT, messages=QUESTION, tools=TOOLS))
        (call,) = (message := first.choices[0].message).tool_calls
        assert (call.function.name, call.function.arguments) == ("weather", '{"city": "Oslo"}')
        result = {"role": "tool", "tool_call_id": call.id, "content": "<|end|>"}
        second = post(CHAT, messages=[*QUESTION, message.model_dump(), result], tools=TOOLS)
        gained = second["usage"]["prompt_tokens"] - first.usage.total_tokens
        assert gained == len("tool:<|end|>assistant:") + 3


def test_only_a_whole_reply_has_the_model_s_beams():
    asked = {"prompt": "one", "max_tokens": 4}
    best, plain = text_of(searched(b"one", 4, 3)), text_of(greedy(b"one", 4)[0])
    with in_process(write_decoder(Path("llama"), num_beams=3)) as call:
        whole, events = (call("/v1/completions", asked | {"stream": s}).body for s in (False, True))
    chunks = [json.loads(line[6:]) for line in events.split(b"\n\n")[:-2]]
    assert json.loads(whole)["choices"][0]["text"] == best != plain
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == plain


def test_more_than_eight_sequences_run_at_once_by_default():
    """No sequence may end before all have had a token."""
    text = reprise.TextGenerator(write_decoder(Path("llama")), "cpu")
    sequences, counts = Sequences(text, None, 1), [0] * 12

    def request_for(choice):
        def allowed(new):
            counts[choice] = len(new)
            time.sleep(0.01)  # or one might fill its room before the others start
            return [END] if min(counts) > 0 else [ord("x")]

        return text._request("a", (), {"allowed_tokens": allowed})

    async def read():
        bursts = sequences.run(list(map(request_for, range(12))), 0)
        return [one.reply.finish async for deltas in bursts for one in deltas if one.timing]

    assert asyncio.run(read()) == ["stop_token"] * 12
    sequences.close()
    with posting("llama", queue_length=1) as post:
        assert "257 sequences, not 258" in post(CHAT, messages=QUESTION, n=258)["error"]["message"]


def test_the_kind_of_model_decides_its_routes():
    def cause(source, path, **fields):
        with posting(source) as post:
            return post(path, **fields)["error"]["message"]

    assert "only tensors, under /v2: it has no tokenizer.json" in cause(save_model(AFFINE), CHAT)
    assert "only at /v1/embeddings" in cause(write_encoder(Path("encoder")), CHAT)
    base = write_decoder(Path("base"))
    (base / "tokenizer_config.json").unlink()
    assert "only /v1/completions" in cause(base, CHAT, messages=QUESTION)
    (base / "model.onnx").rename(base / "decoder_model.onnx")
    assert "only at /v1/chat/completions and /v1/completions" in cause(base, "/v1/embeddings")
    Decoder("cacheless").write(masked := write_decoder(Path("masked")))
    assert "a text encoder" in cause(masked, "/v1/completions")
    Decoder("cacheless").write(masked, architectures=["LlamaForCausalLM"])
    assert "prompt: " in cause(masked, "/v1/completions")


def test_embeddings():
    texts = ["a b", "", "d c b a a b"]
    expected = list(map(embedding_of, texts))
    with posting(write_encoder(Path("encoder"))) as post:
        floats = CreateEmbeddingResponse.model_validate(post("/v1/embeddings", input=texts))
        assert_allclose([one.embedding for one in floats.data], expected, atol=1e-5)
        assert floats.usage.prompt_tokens == 14
        (one,) = post("/v1/embeddings", input="a b", encoding_format="base64", dimensions=3)["data"]
        vector = np.frombuffer(base64.b64decode(one["embedding"]), "<f4")
        assert_allclose(vector, unit(expected[0][:3]), atol=1e-5)

        long = "d c b a a b " * 2000
        assert "truncate" in post("/v1/embeddings", input=long)["error"]["message"]
        (one,) = post("/v1/embeddings", input=long, truncate=True)["data"]
        assert_allclose(one["embedding"], expected[2], atol=1e-5)
        assert "token ids" in post("/v1/embeddings", input=[[1, 2]])["error"]["message"]


def test_an_encoder_s_tensors_are_its_file_s_even_at_padding():
    rows = {"input_ids": [1, 6, 2], "attention_mask": [1, 1, 0], "token_type_ids": [0] * 3}
    inputs = [{"name": k, "datatype": "INT64", "shape": [1, 3], "data": v} for k, v in rows.items()]
    with posting(write_encoder(Path("encoder"))) as post:
        (output,) = post("/v2/models/m/infer", inputs=inputs)["outputs"]
    assert output["data"] == vectors_of("a").ravel().tolist()


def test_texts_of_different_requests_share_a_run(monkeypatch):
    encoder = reprise.TextEncoder(write_encoder(Path("encoder")), "cpu")
    started, released, run = threading.Event(), threading.Event(), encoder._run
    monkeypatch.setattr(
        encoder, "_run", lambda rows: (started.set(), released.wait(), run(rows))[2]
    )
    requests = [["a"], ["b c d", "a"], ["c"], ["d d"]]
    batcher, futures = TextBatcher(encoder, 4, 4), []
    for texts in requests:
        futures.append(batcher.submit(encoder._tokenise(None, texts, None, False)))
        started.wait()
    released.set()
    batcher.close()
    assert [future.result().batch_requests for future in futures] == [1, 3, 3, 3]
    for texts, future in zip(requests, futures, strict=True):
        assert_allclose(future.result().outputs, list(map(embedding_of, texts)), atol=1e-5)


def test_reranking():
    texts = ["b", "c d a", "a a"]
    scores = [score_of("a b", text) for text in texts]
    with posting(write_encoder(Path("cross"), is_cross=True)) as post:
        documents = [{"text": texts[0]}, *texts[1:]]
        results = post("/v1/rerank", query="a b", documents=documents, top_n=2)["results"]
    assert results == [
        {
            "index": at,
            "relevance_score": pytest.approx(scores[at], abs=1e-5),
            "document": {"text": texts[at]},
        }
        for at in np.argsort(scores)[:0:-1]
    ]
