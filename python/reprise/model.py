"""An ONNX file on one device."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from . import _core
from ._sources import Source, find_model, require_no_revision
from .errors import BadRequestError

if TYPE_CHECKING:
    import numpy as np

Inputs = Mapping[str, Any]
Option = Source | int | Sequence[Source] | None

_MOST_PREPARED_ALIKE = 64


@dataclass(frozen=True)
class ValueInfo:
    """An input or an output, as the file declares it. What the file does not say is None."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None
    kind: Literal["tensor", "sequence", "map", "maps"] = "tensor"  # maps is a sequence of them
    is_optional: bool = False
    key_dtype: np.dtype[Any] | None = None


class Shape(tuple[int, ...]):
    """Stands for an input where only its shape matters: `Shape((1, 128))`."""

    __slots__ = ()


class Counters(NamedTuple):
    """Totals since the model was loaded, in the order of the C API's rp_counter."""

    replays: int
    graph_builds: int
    lowerings: int
    compilations: int
    allocations: int
    weight_bytes: int
    arena_bytes: int
    device_bytes: int
    pool_bytes: int


def encode_options(options: Mapping[str, Option]) -> list[tuple[str, bytes]]:
    """As rp_options_set takes them, where a list is its key set once for each entry."""

    def texts(key: str, value: Option) -> Iterable[Source]:
        if value is None:
            return []
        if isinstance(value, str | os.PathLike):
            return [value]
        if isinstance(value, Iterable):
            return [",".join(map(str, value))] if key == "backends" else value
        return [str(value).lower()]

    return [(key, os.fsencode(text)) for key in options for text in texts(key, options[key])]


class _Lane:
    """A runner, and how many of the model's prepared requests it has seen."""

    __slots__ = ("prepared", "runner")

    def __init__(self, runner: _core.Runner) -> None:
        self.runner = runner
        self.prepared = 0


class Model:
    """Any number of threads may share one. Requests that overlap get a stream and an arena each.

    `source` is a file, a folder, a Hub id, or a file's contents. `file` picks one from a folder or
    a repository, `revision` is a repository's branch, tag or commit, and `data_dir` holds the
    external data of contents. `outputs` are the ones to compute. Weights, arenas and results count
    towards `pool`. The other options are the C API's.
    """

    def __init__(
        self,
        source: Source | bytes,
        device: str = "auto",
        *,
        file: str | None = None,
        revision: str | None = None,
        data_dir: Source | None = None,
        outputs: Sequence[str] | None = None,
        pool: _core.Pool | None = None,
        **options: Option,
    ) -> None:
        settings = encode_options({"device": str(device), "output": outputs} | options)
        if isinstance(source, bytes):
            require_no_revision(revision)
            folder = None if data_dir is None else os.fsencode(data_dir)
            self._adopt(_core.LoadedModel.parse(source, folder, settings, pool))
        else:
            path = os.fsencode(find_model(source, file, revision))
            self._adopt(_core.LoadedModel.load(path, settings, pool))

    @classmethod
    def _around(cls, loaded: _core.LoadedModel) -> Self:
        model = cls.__new__(cls)
        model._adopt(loaded)
        return model

    def _adopt(self, loaded: _core.LoadedModel) -> None:
        self._loaded = loaded
        self._idle: list[_Lane] = []
        self._prepared: list[Inputs] = []
        self._prepared_shapes: Counter[frozenset[tuple[str, tuple[int, ...]]]] = Counter()
        self.device: str = loaded.device()
        self.device_name: str = loaded.device_name()
        self.inputs = tuple(ValueInfo(*fields) for fields in loaded.inputs())
        self.outputs = tuple(ValueInfo(*fields) for fields in loaded.outputs())
        self.overridable = tuple(ValueInfo(*fields) for fields in loaded.overridable())
        self.metadata: dict[str, str] = loaded.metadata()

    def __repr__(self) -> str:
        inputs, outputs = ([value.name for value in side] for side in (self.inputs, self.outputs))
        return f"Model(inputs={inputs}, outputs={outputs}, device={self.device!r})"

    def run(
        self, inputs: Inputs, *, out: Inputs | None = None, as_numpy: bool = False
    ) -> dict[str, Any]:
        """Runs one request, and gives its outputs by name when they are complete.

        Each is a new Tensor on the model's device, or with `as_numpy` a new NumPy array. One that
        is named in `out` is written to that array or tensor instead.
        """
        lane = self._take_lane()  # not `with self._runner()`, which costs a microsecond
        try:
            return lane.runner.run(inputs, out, as_numpy)
        finally:
            self._idle.append(lane)

    def prepare(self, inputs: Inputs) -> None:
        """Builds the fastest graph for these inputs' shapes now, so that no request waits."""
        with self._runner() as runner:
            builds = self.counters.graph_builds
            runner.prepare(inputs)
        # Other runners prepare it too. A repeat is not kept, or each call would hold its inputs.
        # If it built a graph, its values may decide other shapes, or another thread has built.
        shapes = frozenset((name, _shape_of(value)) for name, value in inputs.items())
        most = 1 if self.counters.graph_builds == builds else _MOST_PREPARED_ALIKE
        if self._prepared_shapes[shapes] < most:
            self._prepared_shapes[shapes] += 1
            self._prepared.append(dict(inputs))

    def bind(self, inputs: Inputs, *, out: Inputs | None = None) -> _core.Binding:
        """Prepares the model for these very tensors, to be one step of a stream or a graph."""
        return _core.Binding(
            self._loaded, _in_order(inputs, self.inputs), _in_order(out or {}, self.outputs)
        )

    def plan(self, inputs: Inputs, target: str | None = None) -> dict[str, Any]:
        """The launches for these inputs, on the model's device or on a target such as sm_90."""
        return dict(json.loads(self._loaded.plan_json(inputs, target)))

    def profile(self, inputs: Inputs) -> dict[str, Any]:
        """The plan, with the time that each launch adds to a request."""
        with self._runner() as runner:
            return dict(json.loads(runner.profile_json(inputs)))

    def tune(self, inputs: Inputs, most_candidates: int = 0) -> dict[str, Any]:
        """Times the kernels that could run these inputs, and keeps the winners in the cache."""
        with self._runner() as runner:
            return dict(json.loads(runner.tune_json(inputs, most_candidates)))

    def verify(self, inputs: Inputs, bound: float | None = None) -> dict[str, Any]:
        """Compares a request with an unfused run in float32 on the CPU, by relative L2 error."""
        return dict(json.loads(self._loaded.verify_json(inputs, -1 if bound is None else bound)))

    def batching_obstacle(self, inputs: Inputs, most_rows: int) -> str | None:
        """Why requests like this one cannot be stacked along their first axis; None if they can."""
        return self._loaded.batching_obstacle(inputs, most_rows)

    def file_property(self, key: str) -> str:
        """One of the file's own fields, such as producer_name or graph_name."""
        return self._loaded.file_property(key)

    @property
    def counters(self) -> Counters:
        return Counters(*map(self._loaded.counter, range(len(Counters._fields))))

    def _take_lane(self) -> _Lane:
        try:
            lane = self._idle.pop()
        except IndexError:
            lane = _Lane(_core.Runner(self._loaded))
        while lane.prepared < len(self._prepared):
            with suppress(BadRequestError):  # the caller has since changed the inputs' values
                lane.runner.prepare(self._prepared[lane.prepared])
            lane.prepared += 1
        return lane

    @contextmanager
    def _runner(self) -> Iterator[_core.Runner]:
        lane = self._take_lane()
        try:
            yield lane.runner
        finally:
            self._idle.append(lane)


def _shape_of(value: object) -> tuple[int, ...]:
    if isinstance(value, Shape):
        return tuple(value)
    if isinstance(value, list | tuple):
        return (len(value), *(size for item in value[:1] for size in _shape_of(item)))
    return tuple(getattr(value, "shape", ()))


def _in_order(values: Inputs, declared: Sequence[ValueInfo]) -> list[Any]:
    names = [value.name for value in declared]
    for name in values:
        if name not in names:
            raise BadRequestError(f"{name!r} is not one of {', '.join(names)}")
    return [values.get(name) for name in names]


def inspect(
    source: Source, *, file: str | None = None, revision: str | None = None
) -> dict[str, Any]:
    """What a file holds, and which of its nodes are unsupported."""
    return dict(json.loads(_core.inspect_json(os.fsencode(find_model(source, file, revision)))))


def devices() -> dict[str, Any]:
    """Every device with its properties, and the versions of the driver and the libraries."""
    return dict(json.loads(_core.devices_json()))
