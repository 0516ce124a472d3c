import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import reprise
from generation.decoders import ENCODER_DECODER, LLAMA, START_TOKEN
from generation.test_rules import NO_TIMESTAMPS, TRANSLATE, WHISPER
from reprise.text import until

TEMPLATE = """{% for message in messages %}
    {% if message.content == "w0" %}{{ raise_exception("not that word") }}{% endif %}
{{ "w1" if message.role == "user" else "w2" }} {% generation %}{{ message.content }}{% endgeneration %} {{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}w2{% endif %}"""  # noqa: E501


@pytest.fixture
def generator(device):
    return reprise.Generator(LLAMA.write(Path("llama")), device, max_length=64, max_sequences=2)


def test_greedy_generation_is_onnx_runtime_s(generator):
    assert generator.is_in_place
    prompt = LLAMA.prompt(5)
    sequence = generator.sequence(prompt)
    new = sequence.generate(max_new_tokens=6)
    assert (sequence.tokens, len(new), sequence.finish) == (prompt + new, 6, "max_new_tokens")
    LLAMA.assert_greedy(prompt + new, 5)
    LLAMA.assert_logits(generator.logits([sequence]).numpy()[0], prompt + new)
    assert generator.sequence(prompt).generate(stop_tokens=new[:1]) == new[:1]


def test_a_stream_that_is_left_keeps_only_what_was_read(generator):
    sequence = generator.sequence(LLAMA.prompt(5))
    first = list(islice(sequence.stream(), 3))
    assert sequence.tokens[5:] == first
    sequence.generate()
    assert (len(sequence.tokens), sequence.finish) == (64, "max_length")
    LLAMA.assert_greedy(sequence.tokens, 5)


def test_a_stream_that_was_left_behind_spoils_nothing(generator):
    sequence = generator.sequence(LLAMA.prompt(5))
    old = sequence.stream(max_new_tokens=4)
    next(old)
    while sequence.finish is None:
        time.sleep(0.001)
    sequence.extend([7])
    new = sequence.stream(max_new_tokens=3)
    next(new)
    old.close()
    assert (len(list(new)), len(sequence.tokens)) == (2, 5 + 4 + 1 + 3)


def test_more_threads_than_caches(generator):
    def complete(length):
        prompt = LLAMA.prompt(length)
        return prompt + generator.sequence(prompt).generate(max_new_tokens=8)

    with ThreadPoolExecutor(5) as pool:
        for length, tokens in enumerate(pool.map(complete, range(1, 6)), start=1):
            LLAMA.assert_greedy(tokens, length)


def test_any_sampling_keyword_asks_for_a_draw(generator):
    def sample(**sampling):
        return generator.sequence([1]).generate(max_new_tokens=20, **sampling)

    assert sample(seed=np.int64(3)) == sample(seed=3, temperature=1) != sample()
    assert sample(top_k=200) != sample() != sample(top_p=0.99)
    assert sample(top_k=200, temperature=0) == sample(top_k=None, top_p=None, seed=None) == sample()


def test_token_ids_are_a_flat_list_of_integers(generator):
    assert generator.sequence(np.uint16([1, 2])).tokens == [1, 2]
    for wrong in ("text", [[1, 2]], [1.5]):
        with pytest.raises(TypeError, match="flat list of integers"):
            generator.sequence(wrong)
    with pytest.raises(reprise.BadRequestError, match="4294967297 is out of range"):
        generator.sequence(np.int64([2**32 + 1]))


def test_a_seed_repeats_a_sample(generator):
    def sample(**seed):
        return generator.sequence([1]).generate(max_new_tokens=20, temperature=50, **seed)

    assert sample(seed=1) == sample(seed=1) != sample(seed=2)
    assert sample() != sample()


def test_mistakes_leave_a_sequence_usable(generator):
    sequence = generator.sequence([1])
    with pytest.raises(reprise.BadRequestError):
        sequence.extend([generator.vocabulary_size])
    with pytest.raises(ValueError, match="top_p"):
        sequence.generate(top_p=2)
    with pytest.raises(TypeError, match="heat"):
        sequence.generate(heat=1)
    with pytest.raises(ValueError, match="no encoder"):
        generator.sequence(encoder_inputs={"input_ids": [[1]]})
    assert len(sequence.generate(max_new_tokens=2)) == 2


def test_an_encoder_s_inputs(device):
    generator = reprise.Generator(ENCODER_DECODER.write(Path("model")), device)
    sequence = generator.sequence(encoder_inputs=ENCODER_DECODER.source())
    sequence.generate(max_new_tokens=4)
    ENCODER_DECODER.assert_greedy(sequence.tokens, 1, ENCODER_DECODER.source())


@pytest.fixture
def text(device):
    """Token N is the word wN."""
    tokenizers = pytest.importorskip("tokenizers", minversion="1")
    folder = LLAMA.write(Path("llama"))
    words = {f"w{token}": token for token in range(LLAMA.sizes.vocabulary)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.decoder = tokenizers.decoders.WordPiece()
    tokenizer.truncation = tokenizers.Truncation(max_length=2)  # must not cut a prompt
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"chat_template": TEMPLATE, "eos_token": {"content": "w3"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return reprise.TextGenerator(folder / "model.onnx", device, max_length=64)


def tokens_of(words):
    return [int(word[1:]) for word in words.split()]


def test_text_streams_and_stops(text):
    pieces = list(text.stream("w7 w8 w9", max_new_tokens=6))
    assert len(pieces) == 6
    whole = "".join(pieces)
    LLAMA.assert_greedy(tokens_of("w7 w8 w9" + whole), 3)
    stop = pieces[3][-1] + pieces[4][:3]
    assert text.generate("w7 w8 w9", stop=stop) == whole.partition(stop)[0]


@pytest.mark.parametrize(
    ("pieces", "stops", "expected"),
    [
        (["ab", "c", "d"], "bcd", ["a"]),
        (["ab", "c", "e"], "bcd", ["a", "bce"]),
        (["ab", "c"], "bcd", ["a", "bc"]),
        (["abcd"], ["d", "bc"], ["a"]),
        (["a", "b"], [], ["a", "b"]),
    ],
)
def test_a_stop_string_may_span_pieces(pieces, stops, expected):
    assert list(until(stops, (piece for piece in pieces))) == expected


def test_chat_follows_the_template_over_turns(text):
    chat = text.chat()
    first = chat.send("w7 w8", max_new_tokens=4)
    with pytest.raises(reprise.BadRequestError, match="not that word"):
        chat.send("w0")
    with pytest.raises(reprise.BadRequestError):
        chat.send("w5 " * 64)
    second = chat.send("w9", max_new_tokens=4)
    assert [message["content"] for message in chat.messages] == ["w7 w8", first, "w9", second]
    prompt = tokens_of(f"w1 w7 w8 w3 w2 {first} w3 w1 w9 w3 w2")
    LLAMA.assert_greedy(prompt + tokens_of(second), len(prompt))

    del chat.messages[:]
    assert chat.send("w7 w8", max_new_tokens=4) == first


def test_a_template_is_not_read_through_a_link_out_of_the_folder(text):
    Path("private.txt").write_text("w5")
    Path("llama/chat_template.jinja").symlink_to("../private.txt")
    with pytest.raises(reprise.InvalidModelError, match="not inside the model's folder"):
        text.chat()


def test_a_template_in_the_hub_s_cache(text, device):
    snapshot, blob = Path("models--a--b/snapshots/1"), Path("models--a--b/blobs/2")
    shutil.copytree("llama", snapshot)
    blob.parent.mkdir()
    blob.write_text("w7 w8")
    (snapshot / "chat_template.jinja").symlink_to("../../blobs/2")
    reply = reprise.TextGenerator(snapshot, device, max_length=64).chat().send("", max_new_tokens=3)
    assert reply == text.generate("w7 w8", max_new_tokens=3)


def test_a_template_cannot_reach_python(text):
    with pytest.raises(Exception, match="unsafe"):
        text.chat(template="{{ messages.__class__.__base__.__subclasses__() }}").send("w7")


def test_a_list_of_prompts_gives_a_reply_to_each(text):
    prompts = ["w7 w8", "w9", "w7 w8 w9"]
    alone = [text.generate(prompt, max_new_tokens=4) for prompt in prompts]
    assert text.generate(prompts, max_new_tokens=4) == alone
    assert text.generate(tuple(prompts[:2]), max_new_tokens=4) == alone[:2]
    assert text.generate([]) == []


def test_a_prompt_is_text(text):
    for call, wrong in [
        (text.stream, ["w7", "w8"]),
        (text.chat().send, ["w7", "w8"]),
        (text.generate, [["w7", "w8"]]),
        (text.generate, [7, 8]),
        (text.generate, b"w7"),
        (text.generate, {"role": "user", "content": "w7"}),
    ]:
        with pytest.raises(TypeError, match="is a str, not"):
            call(wrong)


@pytest.mark.parametrize(
    ("file", "keywords", "meant"),
    [
        ({"temperature": 9, "top_k": 3}, {}, {"temperature": 0}),
        ({"top_k": 1}, {"temperature": 9}, {"temperature": 9}),
        ({"repetition_penalty": 0.1}, {}, {"temperature": 0, "repetition_penalty": 0.1}),
        ({"do_sample": True}, {}, {"temperature": 1, "top_k": 50}),
        (
            {"do_sample": True, "temperature": 9, "top_k": 0, "top_p": 0.5},
            {"top_p": None},
            {"temperature": 9, "top_p": 0.5},
        ),
        (
            {"do_sample": True, "temperature": 9, "top_k": 3},
            {"top_k": 7},
            {"temperature": 9, "top_k": 7},
        ),
        (
            {"do_sample": True, "temperature": 9, "min_p": 1},
            {},
            {"temperature": 0},
        ),
        (
            {"do_sample": True, "repetition_penalty": 0.1},
            {"temperature": 0, "repetition_penalty": 1},
            {"temperature": 0},
        ),
    ],
)
def test_text_takes_the_model_s_sampling_and_the_caller_wins(text, device, file, keywords, meant):
    Path("llama/generation_config.json").write_text(json.dumps(file))
    own = reprise.TextGenerator("llama", device, max_length=64)
    seed = {"seed": 3} if meant["temperature"] else {}
    reply = own.generate("w7 w8", max_new_tokens=12, **keywords, **seed)
    assert tokens_of(reply) == own.generator.sequence([7, 8]).generate(
        max_new_tokens=12, **meant, **seed
    )


def test_whisper_s_language_and_task(device):
    generator = reprise.Generator(ENCODER_DECODER.write(Path("model"), **WHISPER), device)
    source = ENCODER_DECODER.source()
    sequence = generator.sequence(encoder_inputs=source, language="french")
    new = sequence.generate(max_new_tokens=3, task="translate")
    assert sequence.tokens == [START_TOKEN, 21, TRANSLATE, NO_TIMESTAMPS, *new]
    ENCODER_DECODER.assert_greedy(sequence.tokens, 4, source)
    with pytest.raises(ValueError, match="either a prompt"):
        generator.sequence([1], encoder_inputs=source, language="fr")
