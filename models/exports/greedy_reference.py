"""What transformers generates, greedily and in float32, for checks/decoders.py to compare with."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from common.hub_decoders import NEW_TOKENS, HubDecoder
from common.reference import Array, Tensors

PROMPTS = [
    "The lighthouse keeper climbed the stairs and",
    "translate English to German: The train to the coast leaves at seven, and we are late.",
    "def fibonacci(n):",
    "summarize: Bees carry pollen from flower to flower while they gather nectar. Many crops, "
    "such as apples, almonds and beans, would set little fruit without them, so farmers rent "
    "hives for the few weeks in which their orchards bloom.",
    "Why",
]
SAMPLE_RATE = 16000


def whistle(seed: int) -> Array:
    """A few seconds of a wavering tone, in noise."""
    rng = np.random.default_rng(seed)
    seconds = np.arange((2 + seed) * SAMPLE_RATE) / SAMPLE_RATE
    phase = rng.uniform(200, 900) * seconds + 40 * np.sin(rng.uniform(2, 9) * seconds)
    return np.asarray(0.3 * np.sin(2 * np.pi * phase) + rng.normal(0, 0.02, seconds.shape))


def requests(decoder: HubDecoder, config: Any) -> Iterator[tuple[list[int], Tensors]]:
    """Each prompt's ids, and the encoder's inputs."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(decoder.source())
    for seed, prompt in enumerate(PROMPTS):
        ids = [token % config.vocab_size for token in tokenizer(prompt).input_ids]
        if decoder.task == "text-generation":
            yield ids, {}
        elif decoder.task == "text2text-generation":
            yield [config.decoder_start_token_id], {"input_ids": np.array([ids])}
        else:
            listen = transformers.AutoFeatureExtractor.from_pretrained(decoder.source())
            heard = listen(whistle(seed), sampling_rate=SAMPLE_RATE, return_tensors="np")
            yield ids[:-1], {"input_features": heard.input_features}  # all but the end of text


def suppressed(model: Any) -> Array:
    """A row of flags for each new token."""
    flags = np.zeros((NEW_TOKENS, model.config.vocab_size), bool)
    flags[:, model.generation_config.suppress_tokens or []] = True
    flags[0, model.generation_config.begin_suppress_tokens or []] = True
    return flags


def greedy_logits(model: Any, ids: list[int], source: Tensors) -> Array:
    """A row for each new token. Unlike generate(), this does not stop."""
    fixed, key = {}, "input_ids"
    if source:
        tensors = {name: torch.from_numpy(array) for name, array in source.items()}
        fixed, key = {"encoder_outputs": model.get_encoder()(**tensors)}, "decoder_input_ids"
    rows, past = [], None
    for banned in suppressed(model):
        result = model(**{key: torch.tensor([ids])}, **fixed, past_key_values=past, use_cache=True)
        rows.append(result.logits[0, -1].numpy().copy())
        ids, past = [int(np.where(banned, -np.inf, rows[-1]).argmax())], result.past_key_values
    return np.stack(rows)


def write_expected(decoder: HubDecoder, source: Path, out: Path) -> None:
    """Writes N.npz for each prompt, and N.source.npz where there is an encoder."""
    out.mkdir()
    model = getattr(transformers, decoder.auto_class).from_pretrained(source).float().eval()
    for number, (ids, inputs) in enumerate(requests(decoder, model.config)):
        with torch.no_grad():
            logits = greedy_logits(model, ids, inputs)
        np.savez(out / f"{number}.npz", prompt=ids, logits=logits, banned=suppressed(model))
        if inputs:
            np.savez(out / f"{number}.source.npz", allow_pickle=False, **inputs)
