"""Checks generation on the folders that exports/decoders.py wrote. Needs no PyTorch.

    PYTHONPATH=models python3 -m checks.decoders DIR [FORM ...] [-- FLAGS FOR INFER]

In float32, the greedy tokens must be those of transformers, and the first prompt's logits too.
Other forms are compared with a float32 reference that has their weights and is fed their tokens.
Each form must write its KV cache in place. The exit status is 1 if a form failed.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from checks.logits import (
    Float32Decoder,
    WrongResultError,
    check_logits,
    generate,
    generate_with_logits,
)
from common.hub_decoders import DECODERS, NEW_TOKENS
from common.infer_tool import DEFAULT_PROGRAM, Infer, InferError
from common.reference import Array

FLOAT32_BOUND = 1e-4


class Prompt(NamedTuple):
    ids: list[int]
    flags: list[object]
    logits: Array  # from transformers
    banned: Array


def expected_for(form: Path) -> Path:
    name = next(name for name in DECODERS if form.name.startswith(name))
    return form.parent / f"{name}.expected"


def prompts_for(form: Path, count: int) -> Iterator[Prompt]:
    for number in range(count):
        file = expected_for(form) / f"{number}.npz"
        source = file.with_suffix(".source.npz")
        flags = ["--max-new-tokens", NEW_TOKENS] + ["--input", source] * source.exists()
        with np.load(file) as expected:
            yield Prompt(expected["prompt"].tolist(), flags, expected["logits"], expected["banned"])


def check_tokens(tokens: list[int], prompt: Prompt) -> None:
    logits = np.where(prompt.banned, -np.inf, prompt.logits)
    for at, (token, row) in enumerate(zip(tokens, logits, strict=True)):
        if token != row.argmax():
            raise WrongResultError(
                f"token {at} is {token}, not {row.argmax()}, whose logit is "
                f"{row.max() - row[token]:.1e} greater"
            )


def check_exactly(infer: Infer, form: Path, prompts: list[Prompt]) -> str:
    first = generate_with_logits(infer, form, prompts[0].ids, *prompts[0].flags)
    check_tokens(first.tokens, prompts[0])
    error = check_logits(first, prompts[0].logits, FLOAT32_BOUND, prompts[0].banned)
    for prompt in prompts[1:]:
        check_tokens(generate(infer, form, prompt.ids, *prompt.flags), prompt)
    return f"{len(prompts)} x {NEW_TOKENS} tokens are equal; logits within {error:.1e}"


def check_closely(infer: Infer, form: Path, prompts: list[Prompt]) -> str:
    reference = Float32Decoder(form)
    error = max(
        reference.check(ids, generate_with_logits(infer, form, ids, *flags))
        for ids, flags, *_ in prompts
    )
    return f"{len(prompts)} x {NEW_TOKENS} tokens; logits within {error:.1e}"


def check_in_place(infer: Infer, form: Path) -> None:
    """Step by step gives the same tokens, so nothing else would notice it."""
    source = expected_for(form) / "0.source.npz"
    flags: list[object] = ["--prompt-length", 1, "--new-tokens", 1, "--duration", 0, "--json"]
    report = infer("bench", form, "--generate", *flags, *[source] * source.exists())
    if not json.loads(report)["in_place"] and "--stepwise" not in infer.flags:
        raise WrongResultError("the KV cache is not written in place")


def is_float32(form: Path) -> bool:
    return not form.name.endswith(("fp16", "int4"))


def check_form(infer: Infer, prompt_count: int, form: Path) -> bool:
    check = check_exactly if is_float32(form) else check_closely
    try:
        check_in_place(infer, form)
        print(f"PASS {form.name}: {check(infer, form, list(prompts_for(form, prompt_count)))}")
    except (InferError, WrongResultError) as error:
        print(f"FAIL {form.name}: {error}")
        return False
    return True


def forms_in(folder: Path) -> list[Path]:
    """The float32 reference reads one file, so it leaves out 16-bit forms that have several."""
    return [
        config.parent
        for config in sorted({*folder.glob("*/config.json"), *folder.glob("*/genai_config.json")})
        if is_float32(config.parent) or config.with_name("model.onnx").exists()
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR")
    add("forms", nargs="*", metavar="FORM", help="a folder in DIR; default: all")
    add("--infer", type=Path, default=DEFAULT_PROGRAM, metavar="PATH")
    add("--prompts", type=int, default=5, choices=range(1, 6), help="how many (default 5)")
    add("--jobs", type=int, default=1, help="forms to check at once (default 1)")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args = parser.parse_intermixed_args(sys.argv[1:split])
    forms = [args.folder / form for form in args.forms] or dict.fromkeys(forms_in(args.folder))
    if not forms:
        parser.error(f"there are no exported decoders in {args.folder}")
    check = partial(check_form, Infer(args.infer, sys.argv[split + 1 :]), args.prompts)
    with ThreadPoolExecutor(args.jobs) as pool:
        return 0 if all(list(pool.map(check, forms))) else 1


if __name__ == "__main__":
    sys.exit(main())
