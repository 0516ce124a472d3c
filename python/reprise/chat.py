"""A chat with a model, in the terminal. Ctrl-C cuts a reply short, and Ctrl-D leaves."""

import argparse
import importlib
import io
import sys
from contextlib import closing
from typing import cast

from ._flags import add_model_flags, options_of, positive, run_command
from .errors import BadRequestError
from .text import Chat, TextGenerator, TextSettings


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m reprise.chat", description=__doc__)
    add_model_flags(parser)
    parser.add_argument("--system", help="the system message (default: the template's)")
    parser.add_argument("--max-new-tokens", type=positive, metavar="N", help="in each reply")
    parser.add_argument("--temperature", type=float, help="0 is greedy (default: the model's)")
    parser.add_argument("--seed", type=int)
    return parser.parse_args()


def _answer(chat: Chat, message: str, settings: TextSettings) -> None:
    try:
        with closing(chat.stream(message, **settings)) as pieces:
            for piece in pieces:
                print(piece, end="", flush=True)
    except KeyboardInterrupt:
        pass
    print(flush=True)
    if chat.finish in ("max_new_tokens", "max_length"):
        print(f"[cut short by {chat.finish}]", file=sys.stderr)


def _converse() -> None:
    arguments = _parse_arguments()
    where = {"file": arguments.file, "revision": arguments.revision}
    text = TextGenerator(arguments.model, arguments.device, **where, **options_of(arguments))
    chat = text.chat(arguments.system)
    opening = list(chat.messages)
    settings: TextSettings = {
        "max_new_tokens": arguments.max_new_tokens,
        "temperature": arguments.temperature,
        "seed": arguments.seed,
    }
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="replace")
    if is_terminal := sys.stdin.isatty():
        importlib.import_module("readline")  # gives input() editing and a history
        print("/clear starts again, and Ctrl-D leaves.")
    else:  # bytes that are not UTF-8 then fail as any bad message does
        sys.stdin = io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", "surrogateescape")
    while True:
        try:
            message = input("> " if is_terminal else "").strip()
        except EOFError:
            return
        if message == "/clear":
            chat.messages[:] = opening
        elif message:
            try:
                _answer(chat, message, settings)
            except BadRequestError as error:
                if not is_terminal:
                    raise
                print(f"error: {error}", file=sys.stderr)


if __name__ == "__main__":
    run_command(_converse)
