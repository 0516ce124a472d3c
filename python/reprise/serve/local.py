"""The application on uvicorn, with this machine's devices."""

import math
import os
import socket
from collections.abc import Callable

import uvicorn
import uvloop

from .. import NoDeviceError, gpu_count
from .application import Application
from .metrics import Metrics
from .pool import Pool
from .settings import Settings

_SHUTDOWN_SECONDS = 20
# Longer than clients keep an idle connection, so that none sends on one that is being closed.
_KEEP_ALIVE_SECONDS = 90


def _placement(device: str, replicas: int | None) -> tuple[list[str], int]:
    """Each worker's device, and its share of the cores."""
    if device != "cpu" and (gpus := gpu_count()) > 0:
        return [f"cuda:{at % gpus}" for at in range(replicas or gpus)], 0
    if device == "cuda":
        raise NoDeviceError("this machine has no GPU")
    replicas = replicas or 1
    threads = 0 if replicas == 1 else math.ceil(len(os.sched_getaffinity(0)) / replicas)
    return ["cpu"] * replicas, threads


def run(
    settings: Settings,
    device: str,
    replicas: int | None,
    address: tuple[str, int],
    on_ready: Callable[[int], None],
) -> None:
    """Until Ctrl-C or SIGTERM. `on_ready` gets the port."""

    async def serve(listener: socket.socket) -> None:
        metrics = Metrics(settings.name)
        pool = Pool(settings, *_placement(device, replicas), metrics)
        config = uvicorn.Config(
            Application(settings, pool, metrics),
            http="httptools",
            ws="none",
            lifespan="off",
            proxy_headers=False,
            access_log=False,
            log_level="warning",
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        await pool.start()
        try:
            on_ready(listener.getsockname()[1])
            await uvicorn.Server(config).serve([listener])
        finally:
            await pool.close()

    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    with socket.create_server(address, family=family) as listener:
        uvloop.run(serve(listener))
