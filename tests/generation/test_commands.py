"""`infer generate` and `infer bench --generate`."""

import json

import numpy as np
import pytest

from cli.support import infer, refusal

from .decoders import ENCODER_DECODER, LLAMA, START_TOKEN
from .test_rules import BART, NO_TIMESTAMPS, SUMMARY, TRANSLATE, WHISPER, expected_tokens


@pytest.fixture
def usual(device, kernel_cache):
    return ["--device", device, "--cache-dir", kernel_cache]


@pytest.fixture
def llama(tmp_path):
    return LLAMA.write(tmp_path / "llama", max_position_embeddings=80)


def ids_in(done):
    [line] = done.stdout.splitlines()
    return [int(word) for word in line.split(",")]


def test_it_prints_the_new_ids_and_writes_their_logits(llama, usual, tmp_path):
    file = tmp_path / "logits.npy"
    new = ids_in(
        infer("generate", llama / "model.onnx", "--ids", "1,2,3", "--logits", file, *usual)
    )
    assert len(new) == 64
    LLAMA.assert_greedy([1, 2, 3, *new], 3)
    LLAMA.assert_logits(np.load(file)[5], [1, 2, 3, *new[:5]])

    stopped = infer("generate", llama, "--ids", "[1, 2, 3]", "--stop", new[4], "--stepwise", *usual)
    assert ids_in(stopped) == new[: new.index(new[4]) + 1]


@pytest.mark.parametrize("ids", ["7 8 9", "7,8,9,\r\n", "[  7   8   9]", "[[7, 8, 9]]"])
def test_ids_as_programs_print_them(llama, ids):
    done = infer("generate", llama, "--ids", ids, "--max-new-tokens", 4, "--device", "cpu")
    LLAMA.assert_greedy([7, 8, 9, *ids_in(done)], 3)


@pytest.mark.parametrize("name", ["model.onnx", "config.json"])
def test_logits_never_replace_the_model(llama, name):
    before = (llama / name).read_bytes()
    assert name in refusal(
        "generate",
        llama,
        "--ids",
        1,
        "--max-new-tokens",
        0,
        "--logits",
        llama / name,
        "--device",
        "cpu",
    )
    assert (llama / name).read_bytes() == before


def generated_after(decoder, folder, *flags):
    np.savez(folder / "source.npz", **decoder.source())
    return ids_in(infer("generate", folder, "--input", folder / "source.npz", *flags))


def test_whisper_s_language_and_task(tmp_path, usual):
    folder = ENCODER_DECODER.write(tmp_path, **WHISPER)
    new = generated_after(
        ENCODER_DECODER, folder, "--language", "fr", "--task", "translate", *usual
    )
    assert len(new) == 64
    opening = [START_TOKEN, 21, TRANSLATE, NO_TIMESTAMPS]
    ENCODER_DECODER.assert_greedy(opening + new, 4, ENCODER_DECODER.source())


@pytest.mark.parametrize("length", [14, 70])
def test_the_default_count_does_not_move_a_forced_end(tmp_path, usual, length):
    rules = SUMMARY | {"min_length": length, "max_length": length}
    new = generated_after(BART, BART.write(tmp_path, **rules), *usual)
    assert new == expected_tokens(BART, [START_TOKEN], length - 1, rules, BART.source())[1:65]


def test_sampling_flags_draw(llama, usual):
    def run(*flags):
        return ids_in(infer("generate", llama, "--ids", 1, "--max-new-tokens", 12, *flags, *usual))

    assert run("--seed", 5) == run("--temperature", 1, "--seed", 5)
    assert run("--top-p", 0.9) != run("--top-p", 0.9)
    LLAMA.assert_greedy([1, *run("--top-k", 1)], 1)


def test_the_models_limit_is_a_warning(llama, usual):
    done = infer("generate", llama, "--ids", ",".join("7" * 77), *usual)
    assert len(ids_in(done)) == 3
    assert "limit of 80" in done.stderr


def test_input_feeds_the_encoder(usual, tmp_path):
    folder, source = ENCODER_DECODER.write(tmp_path), ENCODER_DECODER.source()
    np.savez(tmp_path / "source.npz", **source)
    flags = ["--input", tmp_path / "source.npz", "--max-new-tokens", 6, *usual]
    new = ids_in(infer("generate", folder, *flags))
    assert len(new) == 6
    ENCODER_DECODER.assert_greedy([START_TOKEN, *new], 1, source)
    assert "input_features" in refusal("generate", folder, *usual)


def test_the_encoders_one_input_needs_no_name_and_no_mask(usual, tmp_path):
    frames = ENCODER_DECODER.source()["input_features"]
    np.save(tmp_path / "frames.npy", frames)
    flags = ["--input", tmp_path / "frames.npy", "--max-new-tokens", 6, *usual]
    new = ids_in(infer("generate", ENCODER_DECODER.write(tmp_path), *flags))
    source = {"input_features": frames, "attention_mask": np.ones(frames.shape[:2], np.int64)}
    ENCODER_DECODER.assert_greedy([START_TOKEN, *new], 1, source)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "a prompt is needed"),
        (["--ids", "1,x"], "'x'"),
        (["--ids", "1,,3"], "an id is missing"),
        (["--ids", "[[1, 2], [3, 4]]"], "'2]'"),
        (["--ids", "1,", "2,", "3"], "no spaces, or in quotes"),
        (["--ids", "1,301"], "301 is out of range"),
        (["--ids", ",".join("7" * 81)], "does not fit"),
        (["--ids", "1", "--top-p", "0"], "top_p"),
        (["--ids", "1", "--input", "x.npy"], "the model has none"),
    ],
)
def test_refusals(llama, flags, message):
    assert message in refusal("generate", llama, "--device", "cpu", *flags)


def test_bench(llama, usual):
    bench = ["bench", llama, "--generate", "--prompt-length", 9, "--duration", 0, *usual]
    report = json.loads(infer(*bench, "--new-tokens", 4, "--batch", 3, "--json").stdout)
    assert (report["prompt_length"], report["new_tokens"], report["batch"]) == (9, 4, 3)
    assert report["first_token_us"] > 0
    assert report["tokens_per_s"] == pytest.approx(3e6 / report["token_us"])
    assert json.loads(infer(*bench, "--new-tokens", 1, "--json").stdout)["token_us"] is None
    assert "first token" in infer(*bench, "--new-tokens", 2).stdout
    assert "limit is 80" in refusal(*bench)
    assert "needs --generate" in refusal("bench", llama, "--batch", 2)
