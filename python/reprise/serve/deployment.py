"""The Ray Serve application: replicas that hold the model, behind a front that holds the routes.

The front outlives the replicas, so it can keep their metrics, and say that one has died.
"""

import asyncio
import importlib
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import ray
import starlette.requests
import starlette.responses
from ray import serve

from .. import NoDeviceError, set_thread_count
from ..model import Model, Shape
from .batcher import UnavailableError
from .metrics import Metrics
from .responses import Headers, Limits, Response
from .routes import Routes
from .worker import Worker

_HEALTH_CHECK_SECONDS = 0.5
_READY_SECONDS = 5
# Beyond a full queue, so that health is still answered.
_SPARE_REQUESTS = 64


@dataclass(frozen=True)
class Settings:
    """`source` is a Hub id, or a path that every node has. `prepare` holds inputs' shapes."""

    source: str
    name: str
    file: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    prepare: Sequence[Mapping[str, Sequence[int]]] = ()
    limits: Limits = field(default_factory=Limits)
    revision: str | None = None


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


class Replica(Worker):
    def __init__(self, settings: Settings, device: str, threads: int) -> None:
        _stay_on_loopback()
        set_thread_count(threads)
        model = Model(
            settings.source,
            device,
            file=settings.file,
            revision=settings.revision,
            **settings.options,
        )
        for shapes in settings.prepare:
            model.prepare({name: Shape(shape) for name, shape in shapes.items()})
        super().__init__(settings.name, model, settings.limits)

    async def check_health(self) -> None:
        """Serve replaces a replica that raises here."""
        if self.batcher.lost is not None:
            raise self.batcher.lost


class _Replicas:
    def __init__(self, handle: Any) -> None:
        self._describe, self._infer = handle.describe, handle.infer

    async def describe(self) -> Response:
        try:
            return await asyncio.wait_for(self._call(self._describe), _READY_SECONDS)
        except TimeoutError:
            raise UnavailableError("no replica is ready") from None

    async def infer(self, headers: Headers, body: bytes) -> Response:
        return await self._call(self._infer, headers, body)

    # Nothing is sent twice: a request that killed one replica would kill the next.
    @staticmethod
    async def _call(method: Any, *arguments: object) -> Response:
        try:
            response: Response = await method.remote(*arguments)
        except serve.exceptions.BackPressureError:
            raise UnavailableError("the queue is full at every replica") from None
        except ray.exceptions.RayActorError:
            raise UnavailableError("the replica died during the request") from None
        except serve.exceptions.DeploymentUnavailableError:
            raise UnavailableError("no replica can load the model") from None
        return response


class Front:
    def __init__(self, settings: Settings, replicas: Any) -> None:
        _stay_on_loopback()
        self._routes = Routes(settings.name, _Replicas(replicas), settings.limits)
        self._metrics = Metrics(settings.name)

    async def __call__(self, request: starlette.requests.Request) -> starlette.responses.Response:
        started = time.perf_counter()
        path = request.scope["path"].removeprefix(request.scope["root_path"])
        if path == "/metrics":
            response = self._metrics.render()
        else:
            headers = dict(request.headers)
            response = await self._routes.handle(request.method, path, headers, request.stream())
        if request.method == "POST":
            self._metrics.count(response, time.perf_counter() - started)
        return starlette.responses.Response(response.body, int(response.status), response.headers)


def _share(amount: float, parts: int) -> float:
    """Ray takes a whole number, or a fraction below 1."""
    return amount // parts or math.floor(amount / parts * 1000) / 1000


def application(settings: Settings, device: str = "auto", replicas: int | None = None) -> Any:
    """For serve.run, on a cluster that is up: a replica for each GPU, or else for each node."""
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

    limits = settings.limits
    room = limits.queue_length + limits.batch_rows + _SPARE_REQUESTS
    shared = {
        "graceful_shutdown_wait_loop_s": _HEALTH_CHECK_SECONDS,
        "logging_config": {"enable_access_log": False},
    }
    workers = serve.deployment(
        Replica,
        num_replicas=replicas,
        ray_actor_options=resources,
        max_ongoing_requests=room,
        max_queued_requests=room,  # while there is no replica to take them
        health_check_period_s=_HEALTH_CHECK_SECONDS,
        max_constructor_retry_count=3,
        **shared,
    ).bind(settings, "cuda" if gpus > 0 else "cpu", threads)
    return serve.deployment(
        Front,
        ray_actor_options={"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}},
        max_ongoing_requests=room * (replicas + 2),
        max_queued_requests=room,
        **shared,
    ).bind(settings, workers)


def deploy(app: Any, name: str) -> None:
    """serve.run, whose error then says why a replica failed."""
    try:
        serve.run(app, name=name)
    except RuntimeError as error:
        status = serve.status().applications.get(name)
        causes = [part.message for part in status.deployments.values()] if status else []
        raise RuntimeError("\n".join([str(error), *causes]).strip()) from None
