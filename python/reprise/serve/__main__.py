"""Serves an ONNX model over HTTP, with a replica on each GPU."""

import argparse
import os
import re
import signal
from pathlib import Path

from .. import FileError, InvalidArgumentError
from .._flags import add_model_flags, options_of, positive, run_command
from .._sources import import_extra, is_hub_id, repository_for
from .cluster import connect
from .settings import Limits, Settings


def _shapes(text: str) -> dict[str, list[int]]:
    matches = [re.fullmatch(r"(.+):((?:[0-9]+(?:x[0-9]+)*)?)", part) for part in text.split(",")]
    if None in matches:
        raise argparse.ArgumentTypeError(f"'{text}' is not like input_ids:1x128,mask:1x128")
    return {m[1]: [int(size) for size in m[2].split("x") if size] for m in matches if m}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m reprise.serve", description=__doc__)
    add_model_flags(parser)
    add = parser.add_argument
    usual = Limits()
    add("--name", help="the model's name in routes (default: that of its file or repository)")
    add("--address", help="of a Ray cluster to run on (default: this machine, with no Ray)")
    add("--host", default="127.0.0.1", help="where HTTP listens (default: %(default)s)")
    add("--port", type=int, default=8000, help="0 takes a free one (default: %(default)s)")
    add(
        "--api-key",
        default=os.environ.get("REPRISE_API_KEY"),
        help="that clients must send (default: $REPRISE_API_KEY, or none)",
    )
    add("--replicas", type=positive, help="(default: one for each GPU, or else for each node)")
    for flag, default, meaning in [
        ("--max-batch-rows", None, "1 turns batching off (32 rows, or 256 texts or sequences)"),
        ("--max-queue", usual.queue_length, "requests that may wait in each replica (%(default)s)"),
        ("--max-request-bytes", usual.request_bytes, "compressed or not (%(default)s)"),
    ]:
        add(flag, type=positive, default=default, metavar="N", help=meaning)
    add(
        "--prepare",
        type=_shapes,
        action="append",
        default=[],
        metavar="SHAPES",
        help="built before traffic",
    )
    arguments = parser.parse_args()
    if not (lowest := int(arguments.address is not None)) <= arguments.port <= 65535:
        parser.error(f"a port is at least {lowest} and at most 65535")
    if arguments.api_key is not None and not re.fullmatch(r"[!-~]+", arguments.api_key):
        parser.error("an API key is one or more ASCII characters, with no spaces")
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


def _settings(arguments: argparse.Namespace) -> Settings:
    source = arguments.model if is_hub_id(arguments.model) else os.path.abspath(arguments.model)
    name = arguments.name or Path(source).name.removesuffix(".onnx")
    if "/" in name:
        raise InvalidArgumentError("a model's name may not hold a slash")
    return Settings(
        source,
        name,
        arguments.file,
        _commit(source, arguments.revision, arguments.address),
        options_of(arguments),
        arguments.prepare,
        Limits(arguments.max_batch_rows, arguments.max_queue, arguments.max_request_bytes),
        arguments.api_key,
    )


def _serve() -> None:
    arguments = parse_arguments()
    settings = _settings(arguments)

    def announce(port: int) -> None:
        host = f"[{arguments.host}]" if ":" in arguments.host else arguments.host
        print(f"serving http://{host}:{port}/v2/models/{settings.name}", flush=True)

    def run(module: str, extra: str) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        import_extra(f"{__package__}.{module}", extra).run(
            settings,
            arguments.device,
            arguments.replicas,
            (arguments.host, arguments.port),
            announce,
        )

    if arguments.address is None:
        run("local", "serve")
    else:
        with connect(arguments.address, log_to_driver=False, logging_level="warning"):
            run("deployment", "ray")


if __name__ == "__main__":
    run_command(_serve)
