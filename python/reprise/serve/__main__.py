"""Serves an ONNX model over the KServe v2 HTTP protocol, with a replica on each GPU."""

import argparse
import os
import re
import signal
import sys
from pathlib import Path
from typing import Any

from .. import FileError, InvalidArgumentError, Model
from .._sources import is_hub_id, repository_for
from . import protocol
from .cluster import connect
from .responses import Limits


def _positive(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]*", text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 1 up")
    return int(text)


def _shapes(text: str) -> dict[str, list[int]]:
    matches = [re.fullmatch(r"(.+):((?:[0-9]+(?:x[0-9]+)*)?)", part) for part in text.split(",")]
    if None in matches:
        raise argparse.ArgumentTypeError(f"'{text}' is not like input_ids:1x128,mask:1x128")
    return {m[1]: [int(size) for size in m[2].split("x") if size] for m in matches if m}


def _option(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or key == "device":
        raise argparse.ArgumentTypeError(f"'{text}' is not like precision=fp16")
    return key, value


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m reprise.serve", description=__doc__)
    add = parser.add_argument
    usual = Limits()
    add("model", help="a file or a folder that every node has, or a Hub id")
    add("--file", help="which file of the folder or the repository")
    add("--revision", help="the repository's branch, tag or commit (default: main)")
    add("--name", help="the model's name in routes (default: that of its file or repository)")
    add("--address", help="of a Ray cluster to join (default: start one on this machine)")
    add("--host", default="127.0.0.1", help="where HTTP listens (default: %(default)s)")
    add("--port", type=_positive, default=8000, help="(default: %(default)s)")
    add("--device", choices=["auto", "cpu", "cuda"], default="auto")
    add("--replicas", type=_positive, help="(default: one for each GPU, or else for each node)")
    for flag, default, meaning in [
        ("--max-batch-rows", usual.batch_rows, "1 turns batching off"),
        ("--max-queue", usual.queue_length, "requests that may wait in each replica"),
        ("--max-request-bytes", usual.request_bytes, "before and after decompression"),
    ]:
        add(flag, type=_positive, default=default, metavar="N", help=f"{meaning} ({default})")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("--prepare", type=_shapes, metavar="SHAPES", help="built before traffic", **repeated)
    add("--option", type=_option, metavar="KEY=VALUE", help="a model's option", **repeated)
    arguments = parser.parse_args()
    if arguments.port > 65535:
        parser.error("a port is at most 65535")
    return arguments


def _commit(source: str, revision: str | None, address: str | None) -> str | None:
    """Every replica loads this one, even if it starts after the repository has changed."""
    try:
        repository = repository_for(source, revision)
    except (FileError, ModuleNotFoundError):
        if address is None:
            raise
        return revision  # a cluster may reach a Hub that we cannot
    return None if repository is None else repository.commit


def run(arguments: argparse.Namespace) -> None:
    source = arguments.model if is_hub_id(arguments.model) else os.path.abspath(arguments.model)
    name = arguments.name or Path(source).name.removesuffix(".onnx")
    if "/" in name:
        raise InvalidArgumentError("a model's name may not hold a slash")
    options: dict[str, Any] = {}
    for key, value in arguments.option:
        options.setdefault(key, []).append(value)
    commit = _commit(source, arguments.revision, arguments.address)
    # A mistake is told at once, and not by a replica. A cluster may have a file that we lack.
    if arguments.address is None or os.path.exists(source):
        model = Model(source, "cpu", file=arguments.file, revision=commit, **options)
        for port in (*model.inputs, *model.outputs):
            protocol.describe(port)
        del model

    with connect(arguments.address, log_to_driver=False, logging_level="warning"):
        from ray import serve

        from .deployment import Settings, application, deploy

        limits = Limits(arguments.max_batch_rows, arguments.max_queue, arguments.max_request_bytes)
        settings = Settings(
            source, name, arguments.file, options, arguments.prepare, limits, commit
        )
        replicas = application(settings, arguments.device, arguments.replicas)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        serve.start(
            "HeadOnly",
            {"host": arguments.host, "port": arguments.port},
            logging_config={"enable_access_log": False},
        )
        try:
            deploy(replicas, name)
            host = f"[{arguments.host}]" if ":" in arguments.host else arguments.host
            print(f"serving http://{host}:{arguments.port}/v2/models/{name}", flush=True)
            while True:
                signal.pause()
        finally:
            serve.delete(name)


def main() -> None:
    try:
        run(parse_arguments())
    except KeyboardInterrupt:
        pass
    except (RuntimeError, OSError, ModuleNotFoundError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
