"""Small models with tokenizers, and what they should give."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from cli.support import parse
from generation.decoders import LLAMA

WORDS = ["[UNK]", "[CLS]", "[SEP]", "[", "]", "SEP", "a", "b", "c", "d"]
LONGEST = 8
TABLE = np.random.default_rng(0).standard_normal((2 * len(WORDS), 4), np.float32)
_ENCODER = """encoder (int64[n, m] input_ids, int64[n, m] attention_mask,
                       int64[n, m] token_type_ids) => (float{shape} {output})
    <int64 words = {{10}}, int64[1] last = {{2}}, int64[2] all = {{1, 2}}, int64[1] one = {{1}}> {{
        offsets = Mul(token_type_ids, words)
        rows = Add(input_ids, offsets)
        vectors = Gather(table, rows)
        {ending}
    }}"""
_SCORE = """mask = Cast<to = 1>(attention_mask)
    column = Unsqueeze(mask, last)
    kept = Mul(vectors, column)
    sums = ReduceSum<keepdims = 0>(kept, all)
    logits = Unsqueeze(sums, one)"""


def write_json(path, value):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps(value))


def write_encoder(folder, *, is_cross=False):
    """A token's vector is its row of TABLE, and a pair's logit is the sum of its vectors."""
    parts = {"shape": "[n, m, 4]", "output": "last_hidden_state"}
    parts["ending"] = "last_hidden_state = Identity(vectors)"
    if is_cross:
        parts = {"shape": "[n, 1]", "output": "logits", "ending": _SCORE}
    model = parse(_ENCODER.format(**parts))
    model.graph.initializer.append(numpy_helper.from_array(TABLE, "table"))
    write_json(folder / "config.json", {"max_position_embeddings": LONGEST})
    onnx.save(model, folder / "model.onnx")
    vocabulary = {word: at for at, word in enumerate(WORDS)}
    contents = {
        "added_tokens": [added(at, word) for at, word in enumerate(WORDS[:3])],
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    }
    write_json(folder / "tokenizer.json", {"version": "1.0", **contents})
    return folder


def added(token, content, special=True):
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": token, "content": content, "special": special, **plain}


def vectors_of(text):
    return TABLE[[1, *map(WORDS.index, text.split()), 2]]


def unit(vector):
    return vector / np.linalg.norm(vector)


def embedding_of(text):
    return unit(vectors_of(text).mean(axis=0))


def score_of(query, text):
    second = TABLE[len(WORDS) :][[*map(WORDS.index, text.split()), 2]]
    return 1 / (1 + np.exp(-vectors_of(query).sum() - second.sum()))


# Tokens below 256 are bytes.
START, END, OPEN_CALL, CALL, CLOSE_CALL = range(256, 261)
CALL_TEXT = '{"name": "weather", "arguments": {"city": "Oslo"}}'
_SPELLINGS = ["<|start|>", "<|end|>", "<tool_call>", CALL_TEXT, "</tool_call>"]
_SPELLINGS += [f"<{token}>" for token in range(261, LLAMA.sizes.vocabulary)]
TEMPLATE = """{% if tools %}{{ tools | map(attribute="function.name") | join }}{% endif %}
{% for message in messages %}<|start|>{{ message.role }}:{{ message.content }}
{%- for call in message.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>
{%- endfor %}<|end|>{% endfor %}{% if add_generation_prompt %}<|start|>assistant:{% endif %}"""
QUESTION = [{"role": "user", "content": "Hi"}]
QUESTION_TOKENS = [START, *b"user:Hi", END, START, *b"assistant:"]
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Lima"]}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]
# A model with this rule answers every question with a call.
_SCRIPT = [[ord(":"), OPEN_CALL], [OPEN_CALL, CALL], [CALL, CLOSE_CALL], [CLOSE_CALL, END]]
CALLING = {"sequence_bias": [[pair, 1000.0] for pair in _SCRIPT]}


def write_decoder(folder, **config):
    """LLAMA, with a byte-level tokenizer and a chat template."""
    LLAMA.write(folder, eos_token_id=END, **config)
    # GPT-2's alphabet: a byte that prints stands for itself, and the others follow from U+0100.
    printed = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printed]
    vocabulary = {chr(byte): byte for byte in printed}
    vocabulary |= {chr(256 + at): byte for at, byte in enumerate(others)}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    contents = {
        "added_tokens": [added(START + at, word, at < 2) for at, word in enumerate(_SPELLINGS)],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    write_json(folder / "tokenizer.json", {"version": "1.0", **contents})
    settings = {"chat_template": TEMPLATE, "eos_token": "<|end|>"}
    write_json(folder / "tokenizer_config.json", settings)
    return folder


def greedy(prompt, count, *, presence_penalty=0, frequency_penalty=0, logit_bias=None):
    """ONNX Runtime's new tokens, and a row of log-probabilities for each."""
    tokens, rows = list(prompt), []
    while len(rows) < count and not (rows and tokens[-1] == END):
        logits = LLAMA.expected_logits(tokens)[-1]
        rows.append(logits - np.logaddexp.reduce(logits))
        times = np.bincount(np.int64(tokens[len(prompt) :]), minlength=len(logits))
        scores = logits - times * frequency_penalty - (times > 0) * presence_penalty
        for token, bias in (logit_bias or {}).items():
            scores[token] += bias
        tokens.append(int(scores.argmax()))
    return tokens[len(prompt) :], np.array(rows)


def searched(prompt, count, width):
    """The new tokens of a beam search over ONNX Runtime's logits, where no text ends early."""
    beams = [(0.0, list(prompt))]
    for _ in range(count):
        longer = [
            (score + gain, [*tokens, token])
            for score, tokens in beams
            for token, gain in enumerate(greedy(tokens, 1)[1][0])
        ]
        beams = sorted(longer, reverse=True)[:width]
    return beams[0][1][len(prompt) :]


def text_of(tokens):
    spelled = (bytes([t]) if t < START else _SPELLINGS[t - START].encode() for t in tokens)
    kept = (part for part, token in zip(spelled, tokens, strict=True) if token not in (START, END))
    return b"".join(kept).decode(errors="replace")
