"""The application on Ray Serve: each replica is the whole of it, with one worker.

Every node has a proxy, so no request need pass through the head node.
"""

import asyncio
import importlib
import math
import random
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from prometheus_client import Metric
from ray import serve
from ray.serve.config import RequestRouterConfig
from ray.serve.request_router import FIFOMixin, RequestRouter

from .. import NoDeviceError
from .application import Application
from .ledger import Ledger
from .messages import Response
from .metrics import Metrics
from .pool import STATUS_SECONDS, Pool
from .settings import Settings

# The application refuses what it has no room for, and says so in the route's own form.
_MOST_REQUESTS = 10_000


def _stay_on_loopback() -> None:
    """After its constructor, each of Serve's replicas opens a gRPC port on every interface, and no
    setting changes that. On a node that is on loopback, this keeps that port there too."""
    host = ray.util.get_node_ip_address()
    internals: Any = importlib.import_module("ray.serve._private.replica")
    add_port = getattr(internals, "add_port_to_grpc_server", None)
    if add_port is not None and host in ("127.0.0.1", "::1"):
        own = f"[{host}]" if ":" in host else host
        internals.add_port_to_grpc_server = lambda server, address, **options: add_port(
            server, address.replace("[::]", own), **options
        )


class AnyNodeRouter(FIFOMixin, RequestRouter):
    """The less busy of two replicas. Serve's own router keeps to the proxy's node until that is
    full, which would leave the other nodes idle."""

    async def choose_replicas(
        self, candidate_replicas: list[Any], pending_request: Any = None
    ) -> list[list[Any]]:
        if pending_request is not None:
            pending_request.routing_context.should_backoff = True  # if neither takes it
        return [random.sample(candidate_replicas, min(len(candidate_replicas), 2))]


class HeadLedger(Ledger):
    def __init__(self) -> None:
        _stay_on_loopback()
        super().__init__()


class _ClusterMetrics(Metrics):
    def __init__(self, name: str, ledger: Any) -> None:
        super().__init__(name)
        self._ledger = ledger
        self._replica = serve.get_replica_context().replica_id.unique_id

    def _families(self) -> list[Metric]:
        return list(self.registry.collect())

    async def report_forever(self) -> None:
        while True:
            with suppress(ray.exceptions.RayError, serve.exceptions.RayServeException):
                await self._ledger.record.remote(self._replica, self._families())
            await asyncio.sleep(STATUS_SECONDS)

    async def render(self) -> Response:
        response: Response = await self._ledger.render.remote(self._replica, self._families())
        return response


class Replica:
    async def __init__(  # type: ignore[misc]  # Serve awaits it
        self, settings: Settings, device: str, threads: int, ledger: Any
    ) -> None:
        _stay_on_loopback()
        metrics = _ClusterMetrics(settings.name, ledger)
        self._pool = Pool(settings, [device], threads, metrics)
        await self._pool.start()
        self._application = Application(settings, self._pool, metrics)
        self._reporting = asyncio.create_task(metrics.report_forever())

    def __serve_build_asgi_app__(self) -> Application:
        return self._application

    async def check_health(self) -> None:
        """Serve replaces a replica that raises here, perhaps on another device."""
        self._pool.require_hope()


def _share(amount: float, parts: int) -> float:
    """Ray takes a whole number, or a fraction below 1."""
    return amount // parts or math.floor(amount / parts * 1000) / 1000


def _application(settings: Settings, device: str, replicas: int | None) -> Any:
    """A replica for each GPU, or else for each node."""
    gpus = int(ray.cluster_resources().get("GPU", 0)) if device != "cpu" else 0
    if gpus > 0:
        replicas = replicas or gpus
        resources = {"num_gpus": _share(1, math.ceil(replicas / gpus)), "num_cpus": 0}
        threads = 0
    else:
        nodes = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]
        cores = [count for count in nodes if count > 0]
        if device == "cuda" or not cores:
            raise NoDeviceError(f"the cluster has no {'GPU' if device == 'cuda' else 'CPU'}")
        replicas = replicas or len(cores)
        resources = {"num_cpus": _share(min(cores), math.ceil(replicas / len(cores)))}
        threads = math.ceil(resources["num_cpus"])

    shared = {
        "max_ongoing_requests": _MOST_REQUESTS,
        "graceful_shutdown_wait_loop_s": STATUS_SECONDS,
        "logging_config": {"enable_access_log": False},
    }
    on_the_head = {"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}}
    ledger = serve.deployment(HeadLedger, ray_actor_options=on_the_head, **shared).bind()
    return serve.deployment(
        serve.ingress()(Replica),
        num_replicas=replicas,
        ray_actor_options=resources,
        max_queued_requests=_MOST_REQUESTS,  # while there is no replica to take them
        request_router_config=RequestRouterConfig(request_router_class=AnyNodeRouter),
        health_check_period_s=STATUS_SECONDS,
        max_constructor_retry_count=3,
        **shared,
    ).bind(settings, "cuda" if gpus > 0 else "cpu", threads, ledger)


def _deploy(app: Any, name: str) -> None:
    """serve.run, whose error then says why a replica failed."""
    try:
        serve.run(app, name=name)
    except RuntimeError as error:
        status = serve.status().applications.get(name)
        causes = [part.message for part in status.deployments.values()] if status else []
        raise RuntimeError("\n".join([str(error), *causes]).strip()) from None


def run(
    settings: Settings,
    device: str,
    replicas: int | None,
    address: tuple[str, int],
    on_ready: Callable[[int], None],
) -> None:
    """As local.run, on the cluster that this process has joined."""
    application = _application(settings, device, replicas)
    host, port = address
    quiet = {"enable_access_log": False}
    serve.start("EveryNode", {"host": host, "port": port}, logging_config=quiet)
    try:
        _deploy(application, settings.name)
        on_ready(port)
        while True:
            signal.pause()
    finally:
        serve.delete(settings.name)
