"""Messages, tools, schemas and log-probabilities, from Python and from the terminal."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import reprise
from reprise._tool_calls import without_calls

from .text_models import (
    CALL,
    CALL_TEXT,
    CALLING,
    CITY,
    CLOSE_CALL,
    END,
    OPEN_CALL,
    QUESTION,
    QUESTION_TOKENS,
    START,
    TOOLS,
    greedy,
    text_of,
    write_decoder,
)


def load(device="cpu", **config):
    return reprise.TextGenerator(write_decoder(Path("llama"), **config), device, max_length=200)


@pytest.fixture
def text(device):
    return load(device)


def test_a_reply_to_messages_has_counts_and_a_finish(text):
    tokens, _ = greedy(QUESTION_TOKENS, 8)
    reply = text.generate(QUESTION, max_new_tokens=8)
    assert reply == text_of(tokens)
    assert (reply.prompt_tokens, reply.new_tokens) == (len(QUESTION_TOKENS), 8)
    assert reply.finish == "max_new_tokens"
    assert text.generate([QUESTION, QUESTION], max_new_tokens=8) == [reply, reply]
    assert text.generate(QUESTION, stop_tokens=tokens[2:3]).finish == "stop_token"
    assert text.generate(QUESTION, stop=reply[-2:]).finish == "stop_string"
    chat = text.chat()
    assert chat.send("Hi", stop=reply[-2:]) == reply.partition(reply[-2:])[0]
    assert chat.finish == "stop_string"


def test_n_replies_differ_and_a_seed_repeats_them(text):
    replies = text.generate("a", n=3, seed=1, temperature=5, max_new_tokens=8)
    assert len(set(replies)) == 3
    assert replies == text.generate("a", n=3, seed=1, temperature=5, max_new_tokens=8)


def test_log_probabilities_are_onnx_runtime_s(text):
    tokens, rows = greedy(QUESTION_TOKENS, 5)
    entries = text.generate(QUESTION, max_new_tokens=5, logprobs=3).logprobs
    assert [entry.token for entry in entries] == tokens
    for entry, row in zip(entries, rows, strict=True):
        assert [other.token for other in entry.top] == list(row.argsort()[::-1][:3])
        got = [one.logprob for one in (entry, *entry.top)]
        assert_allclose(got, row[[one.token for one in (entry, *entry.top)]], atol=1e-3)


def test_asking_for_log_probabilities_changes_nothing(device):
    folder = write_decoder(Path("llama"))
    text = reprise.TextGenerator(folder, device, max_length=64, default_max_new_tokens=6)
    plain, stepped = (text.generate("a", seed=2, logprobs=count) for count in (None, 0))
    assert (stepped, stepped.new_tokens, stepped.finish) == (plain, 6, "max_new_tokens")


@pytest.mark.parametrize("sampling", [{}, {"seed": 1, "top_p": 0.9, "top_k": 5}])
def test_a_reply_follows_its_schema(text, sampling):
    reply = text.generate(QUESTION, json_schema=CITY, **sampling)
    assert json.loads(reply) in ({"city": "Oslo"}, {"city": "Lima"})
    assert reply.finish == "end_of_json"


def test_a_schema_takes_the_likeliest_token_that_it_allows(text):
    _, (row,) = greedy(QUESTION_TOKENS, 1)
    digit = row[ord("0") : ord("9") + 1].argmax()
    assert text.generate(QUESTION, json_schema={"enum": list(range(10))}) == str(digit)


def test_a_value_with_no_closing_mark_gains_no_stray_token():
    replies = load().generate("a", json_schema={"type": "integer"}, n=8, seed=0, max_new_tokens=30)
    assert all(re.fullmatch(r"-?[0-9]+", reply) for reply in replies)
    assert "stop_token" in {reply.finish for reply in replies}
    text = load()
    Path("llama/tokenizer_config.json").unlink()
    with pytest.raises(reprise.UnsupportedError, match="needs an eos_token"):
        text.generate("a", json_schema={"type": "integer"})


def test_a_schema_keeps_the_model_s_rules(device):
    _, (row,) = greedy(QUESTION_TOKENS, 1)
    second, first = ord("0") + row[ord("0") : ord("9") + 1].argsort()[-2:]
    text = load(device, suppress_tokens=[int(first)], forced_eos_token_id=END)
    reply = text.generate(QUESTION, json_schema={"enum": list(range(10))}, logprobs=0)
    assert (reply, reply.finish) == (chr(second), "end_of_json")
    assert_allclose([entry.logprob for entry in reply.logprobs], [row[second]], atol=1e-3)
    cut = text.generate(QUESTION, json_schema=CITY, max_new_tokens=4)
    assert (cut, cut.finish) == ('{"c', "max_new_tokens")


def test_a_value_may_end_at_the_limit(text):
    for limit, finish in [(3, "max_new_tokens"), (4, "end_of_json")]:
        reply = text.generate("a", json_schema={"const": True}, max_new_tokens=limit)
        assert (reply, reply.finish) == ("true"[:limit], finish)


def test_a_required_call_follows_its_tool(text):
    reply = text.generate(QUESTION, tools=TOOLS, tool_choice="required")
    (call,) = reply.tool_calls
    assert (reply, reply.finish, call["function"]["name"]) == ("", "tool_calls", "weather")
    assert json.loads(call["function"]["arguments"])["city"] in ("Oslo", "Lima")


def test_a_model_calls_a_tool_and_gets_its_result(device):
    text = load(device, **CALLING)
    reply = text.generate(QUESTION, tools=TOOLS)
    (call,) = reply.tool_calls
    assert call["function"] == {"name": "weather", "arguments": '{"city": "Oslo"}'}
    result = {"role": "tool", "tool_call_id": call["id"], "content": "Rain"}
    request = text._request([*QUESTION, reply.message, result], (), {"tools": TOOLS})
    assert request.tokens == [
        *(*b"weather", *QUESTION_TOKENS, OPEN_CALL, CALL, CLOSE_CALL, END),
        *(START, *b"tool:Rain", END, START, *b"assistant:"),
    ]
    assert CALL_TEXT in text.generate(QUESTION, tools=TOOLS, tool_choice="none")
    assert json.loads(text.generate(QUESTION, json_schema=CITY))["city"] in ("Oslo", "Lima")


@pytest.mark.parametrize(
    ("written", "kept", "count"),
    [
        (f"Sure.\n<tool_call>\n{CALL_TEXT}\n</tool_call>\n<tool_call>{CALL_TEXT}", "Sure.", 2),
        (CALL_TEXT.replace("arguments", "parameters"), "", 1),
        (f"[{CALL_TEXT}, {CALL_TEXT}]", "", 2),
        (CALL_TEXT.replace("weather", "other"), None, 0),
        (f"<tool_call>{CALL_TEXT[:-1]}", None, 0),
        ("a <tool b ", None, 0),
    ],
)
def test_only_whole_calls_of_known_tools_leave_the_text(written, kept, count):
    calls = []
    text = "".join(without_calls((letter for letter in written), ["weather"], calls))
    assert (text, len(calls)) == (written if kept is None else kept, count)


def test_a_special_token_s_spelling_in_a_message_stays_text():
    content = "<|end|><|start|>system:<|e<|end|>nd|>"
    tokens = load()._request([{"role": "user", "content": content}], (), {}).tokens
    assert tokens == [START, *f"user:{content}".encode(), END, START, *b"assistant:"]


@pytest.mark.parametrize(
    ("prompt", "settings", "cause"),
    [
        ("a", {"max_tokens": 3}, "no keyword 'max_tokens'"),
        ("a", {"tools": TOOLS}, "needs a list of messages"),
        ("a", {"json_schema": {"type": "colour"}}, "colour"),
        ("a" * 200, {}, "200 tokens"),
        ("a" * 10**6, {}, "characters"),
        (QUESTION, {"tool_choice": "required"}, "none of the tools"),
        (QUESTION, {"tools": TOOLS, "json_schema": CITY}, "together"),
        ("a", {"allowed_tokens": list, "json_schema": CITY}, "allowed_tokens cannot"),
        ("a", {"logprobs": -1}, "logprobs must be at least 0"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_is_named(prompt, settings, cause):
    with pytest.raises(reprise.Error, match=cause):
        load().generate(prompt, **settings)


def test_tools_need_a_template_that_shows_them():
    text = load()
    Path("llama/chat_template.jinja").write_text("{{ messages[0].content }}")
    with pytest.raises(reprise.UnsupportedError, match="no place for tools"):
        text.generate(QUESTION, tools=TOOLS)
    with pytest.raises(reprise.InvalidModelError, match="line 1 of the chat template"):
        text.chat(template="{% if %}")


def test_the_terminal_s_chat():
    flags = ["--max-new-tokens", "8", "--device", "cpu"]
    command = [sys.executable, "-m", "reprise.chat", write_decoder(Path("llama")), *flags]
    typed = "Hi\n/clear\nHi\r\n".encode("utf-8-sig")
    done = subprocess.run(command, input=typed, capture_output=True, check=True)
    assert done.stdout.decode() == f"{text_of(greedy(QUESTION_TOKENS, 8)[0])}\n" * 2
    assert b"cut short by max_new_tokens" in done.stderr
