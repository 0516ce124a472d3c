"""Exports text encoders, and records what sentence-transformers and transformers make of text.

    PYTHONPATH=models python3 -m exports.text_models OUT_DIR [NAME ...]

Each folder gets an expected.json, which tests/serving compares with.
"""

import json
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from common.hub_decoders import DECODERS
from exports.exporting import Positional, Subject, sentences, write_cases

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "How many people live in Berlin?"
TEXTS = [
    "Berlin had 3.5 million registered inhabitants.",
    "",
    "  Ünïcödé,\ttabs and 東京 🙂\r\n",
    "The city is known for its museums. " * 90,  # longer than either model takes
    "A man plays the guitar.",
]
MESSAGES = [
    {"role": "system", "content": "Answer briefly."},
    {"role": "user", "content": "What is the capital of France?"},
    {"role": "assistant", "content": "Paris."},
    {"role": "user", "content": "And of Japan? Write it as 東京 too."},
]


def export(module: torch.nn.Module, output: str, folder: Path) -> None:
    request = sentences(1000, 2, 9)
    request["token_type_ids"] = request["attention_mask"] * 0
    (folder / "onnx").mkdir(exist_ok=True)
    torch.onnx.export(
        Positional(Subject(module, [request], [output])).eval(),
        tuple(map(torch.from_numpy, request.values())),
        folder / "onnx/model.onnx",
        input_names=[*request],
        output_names=[output],
        dynamic_axes={name: {0: "batch", 1: "length"} for name in request},
        dynamo=False,
        opset_version=17,
    )


def record(folder: Path, **expected: Any) -> None:
    (folder / "expected.json").write_text(json.dumps(expected))


def write_embedder(folder: Path, *, with_everything: bool) -> None:
    model = SentenceTransformer(MINILM, device="cpu")
    if with_everything:
        modes = modules.Pooling.POOLING_MODES
        pooling = modules.Pooling(384, modes, include_prompt=False)
        layers = [modules.Dense(384 * len(modes), 96), modules.Normalize()]
        layers.append(modules.Dense(96, 64, bias=False, activation_function=torch.nn.Identity()))
        model = SentenceTransformer(
            modules=[model[0], pooling, *layers],
            prompts={"query": "Find what answers this: ", "document": "Passage: "},
            default_prompt_name="document",
            device="cpu",
        )
    model.save(str(folder), create_model_card=False)
    record(
        folder,
        texts=TEXTS,
        embeddings=model.encode(TEXTS).tolist(),
        as_queries=model.encode(TEXTS, prompt_name="query").tolist(),
    )
    export(model[0].auto_model, "last_hidden_state", folder)


def write_cross_encoder(folder: Path) -> None:
    model = CrossEncoder(MARCO, device="cpu")
    model.save(str(folder), create_model_card=False)
    scores = model.predict([(QUERY, text) for text in TEXTS])
    record(folder, query=QUERY, texts=TEXTS, scores=scores.tolist())
    export(model.model, "logits", folder)


def write_chat(folder: Path) -> None:
    """exports.decoders writes the model itself."""
    source = DECODERS["smollm2"].source()
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    prompt = tokenizer.apply_chat_template(
        MESSAGES, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    length = prompt["input_ids"].shape[1]
    result = model.generate(
        **prompt, max_new_tokens=40, output_logits=True, return_dict_in_generate=True
    )
    new = result.sequences[0, length:]
    likeliest = torch.cat(result.logits).log_softmax(-1).topk(3)
    record(
        folder,
        messages=MESSAGES,
        prompt=tokenizer.decode(prompt["input_ids"][0]),
        prompt_tokens=length,
        new_tokens=len(new),
        reply=tokenizer.decode(new, skip_special_tokens=True),
        top_logprobs=likeliest.values.tolist(),
    )


if __name__ == "__main__":
    write_cases(
        __doc__,
        {
            "minilm": partial(write_embedder, with_everything=False),
            "minilm-with-everything": partial(write_embedder, with_everything=True),
            "marco": write_cross_encoder,
            "smollm2": write_chat,
        },
    )
