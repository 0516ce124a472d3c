from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy
import numpy.typing


def version() -> str: ...

def set_log_level(level: str) -> None:
    """The least level that goes to stderr: debug, progress, info or warning."""

def set_thread_count(count: int) -> None:
    """
    Threads for CPU kernels, weight packing and compilation; 0 is one for each core.
    """

def thread_count() -> int: ...

def gpu_count() -> int:
    """0 where there is no GPU, no driver, or no CUDA in this build."""

def devices_json() -> str: ...

def inspect_json(path: bytes) -> str: ...

def external_files_json(path: bytes) -> str: ...

class Event:
    """A point in a stream's work."""

    def __init__(self, device: str = 'cuda', *, timed: bool = False) -> None: ...

    def record(self, stream: Stream) -> None: ...

    def is_done(self) -> bool: ...

    def synchronize(self) -> None: ...

    def seconds_since(self, start: Event) -> float:
        """Waits for both, which must be timed."""

class Stream:
    """Work in order. The CPU's streams do theirs at once."""

    def __init__(self, device: str = 'cuda', *, priority: int = 0) -> None: ...

    @staticmethod
    def wrap(handle: int, device: str = 'cuda') -> Stream:
        """Round a cudaStream_t, which must outlive the result."""

    @property
    def handle(self) -> int:
        """The cudaStream_t, or 0 on the CPU."""

    @property
    def device(self) -> str: ...

    def __cuda_stream__(self) -> tuple[int, int]: ...

    def is_done(self) -> bool: ...

    def synchronize(self) -> None: ...

    def wait_stream(self, other: Stream) -> None:
        """Later work on this stream follows what `other` has now."""

    def wait_event(self, event: Event) -> None: ...

    def add_callback(self, function: Callable[[], object]) -> None:
        """It runs in stream order, and must use neither CUDA nor Reprise."""

class Pool:
    """A source of memory, with a limit and statistics."""

    def __init__(self, device: str = 'cuda', *, kind: str = 'device', limit: int = 0, numa_node: int | None = None) -> None:
        """`kind` is device, pinned or managed. A limit of 0 is none."""

    @staticmethod
    def default(device: str = 'cuda') -> Pool:
        """Where tensors and results lie unless they are given another."""

    def trim(self, keep_bytes: int = 0) -> None:
        """Gives unused memory back to the system."""

    @property
    def used_bytes(self) -> int: ...

    @property
    def peak_used_bytes(self) -> int: ...

    @property
    def reserved_bytes(self) -> int: ...

    @property
    def allocations(self) -> int: ...

    @property
    def limit(self) -> int: ...

class Tensor:
    """A strided view of shared memory on one device."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""

    @property
    def ndim(self) -> int: ...

    @property
    def size(self) -> int: ...

    @property
    def dtype(self, /) -> numpy.dtype[Any]: ...

    @property
    def device(self) -> str: ...

    @property
    def address(self) -> int:
        """Of the first element."""

    @property
    def is_dense(self) -> bool: ...

    @property
    def is_read_only(self) -> bool: ...

    def __len__(self) -> int: ...

    def __bool__(self) -> bool: ...

    def __getitem__(self, key: object) -> Tensor:
        """A view, by integers and slices."""

    def __repr__(self) -> str: ...

    def __array__(self, dtype: numpy.typing.DTypeLike | None = None, copy: bool | None = None) -> numpy.typing.NDArray[Any]: ...

    def numpy(self) -> numpy.typing.NDArray[Any]:
        """Shares the memory of a tensor on the CPU, and copies one on a GPU."""

    def reshape(self, shape: int | Sequence[int]) -> Tensor:
        """A view of a dense tensor. One dimension may be -1."""

    def transpose(self, axes: Sequence[int] | None = None) -> Tensor:
        """A view; by default, of the axes reversed."""

    def broadcast_to(self, shape: Sequence[int]) -> Tensor:
        """A read-only view."""

    def to(self, device: str | Pool | None = None, dtype: object | None = None, *, stream: Stream | None = None) -> Tensor:
        """A dense copy, on a device or in a pool."""

    def copy_from(self, source: Tensor, *, stream: Stream | None = None) -> None:
        """From any device, dtype and strides. The source is broadcast."""

    def fill(self, value: float, *, stream: Stream | None = None) -> None: ...

    def __dlpack__(self, *, stream: Any = None, max_version: tuple[int, int] | None = None, dl_device: tuple[int, int] | None = None, copy: bool | None = None) -> Any: ...

    def __dlpack_device__(self) -> tuple[int, int]: ...

    __dlpack_c_exchange_api__: ClassVar[object]

def empty(shape: int | Sequence[int], dtype: object = 'float32', *, device: str | Pool = 'cpu', stream: Stream | None = None) -> Tensor: ...

def zeros(shape: int | Sequence[int], dtype: object = 'float32', *, device: str | Pool = 'cpu', stream: Stream | None = None) -> Tensor: ...

def ones(shape: int | Sequence[int], dtype: object = 'float32', *, device: str | Pool = 'cpu', stream: Stream | None = None) -> Tensor: ...

def full(shape: int | Sequence[int], value: float, dtype: object = 'float32', *, device: str | Pool = 'cpu', stream: Stream | None = None) -> Tensor: ...

def arange(start: float, stop: float | None = None, step: float = 1, dtype: object = 'float32', *, device: str | Pool = 'cpu', stream: Stream | None = None) -> Tensor: ...

def as_tensor(array: object, *, stream: Stream | None = None) -> Tensor:
    """
    Shares the memory of a NumPy array or of any DLPack producer's tensor. It is ready in the order of `stream`, or else on return.
    """

def from_dlpack(array: object, *, stream: Stream | None = None) -> Tensor:
    """
    Shares the memory of a NumPy array or of any DLPack producer's tensor. It is ready in the order of `stream`, or else on return.
    """

class LoadedModel:
    @staticmethod
    def load(path: bytes, options: Sequence[tuple[str, bytes]], pool: Pool | None) -> LoadedModel: ...

    @staticmethod
    def parse(contents: bytes, data_dir: bytes | None, options: Sequence[tuple[str, bytes]], pool: Pool | None) -> LoadedModel: ...

    def device(self) -> str: ...

    def device_name(self) -> str: ...

    def inputs(self) -> list[tuple[Any, ...]]: ...

    def outputs(self) -> list[tuple[Any, ...]]: ...

    def overridable(self) -> list[tuple[Any, ...]]: ...

    def metadata(self) -> dict[str, str]: ...

    def file_property(self, key: str) -> str: ...

    def counter(self, which: int) -> int: ...

    def plan_json(self, inputs: Mapping[str, Any], target: str | None) -> str: ...

    def verify_json(self, inputs: Mapping[str, Any], bound: float) -> str: ...

    def batching_obstacle(self, inputs: Mapping[str, Any], most_rows: int) -> str | None: ...

class Runner:
    def __init__(self, model: LoadedModel) -> None: ...

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None, as_numpy: bool) -> dict[str, Any]: ...

    def set_cancelled(self, is_cancelled: bool) -> None: ...

    def prepare(self, inputs: Mapping[str, Any]) -> None: ...

    def profile_json(self, inputs: Mapping[str, Any]) -> str: ...

    def tune_json(self, inputs: Mapping[str, Any], most_candidates: int) -> str: ...

class LoadedGenerator:
    def __init__(self, path: bytes, options: Sequence[tuple[str, bytes]]) -> None: ...

    def decoder(self) -> LoadedModel: ...

    def encoder(self) -> LoadedModel | None: ...

    def vocabulary_size(self) -> int: ...

    def max_length(self) -> int: ...

    def num_beams(self) -> int: ...

    def is_in_place(self) -> bool: ...

    def kv_cache_bytes(self) -> tuple[int, int]: ...

    def sampling(self) -> tuple[float, int, float, float, float]: ...

    def logits(self, sequences: Sequence[LiveSequence]) -> Tensor: ...

class LiveSequence:
    def __init__(self, generator: LoadedGenerator, encoder_inputs: Mapping[str, Any]) -> None: ...

    def append(self, tokens: Sequence[int]) -> None: ...

    def truncate(self, length: int) -> None: ...

    def set_task(self, language: bytes, task: bytes) -> None: ...

    def tokens(self) -> list[int]: ...

    def fork(self) -> LiveSequence: ...

    def start(self, *, max_new_tokens: int, temperature: float, top_k: int, top_p: float, min_p: float, repetition_penalty: float, presence_penalty: float, frequency_penalty: float, logit_bias: Sequence[tuple[int, float]], seed: int, stop_tokens: Sequence[int], ignore_eos: bool, num_beams: int, logprobs: int | None, mask: Callable[[int | None], bytes | None] | None) -> None: ...

    def take(self) -> tuple[list[int], list[list[tuple[int, float]]]] | None: ...

    def cancel(self) -> None: ...

    def finish(self) -> int: ...

class Condition:
    """A kernel sets it with cudaGraphSetConditional."""

class Launch:
    """A kernel with its arguments and sizes."""

    def run(self, stream: Stream | None = None) -> None: ...

class Kernel:
    def bind(self, arguments: Sequence[object], *, grid: int | Sequence[int], block: int | Sequence[int], cluster: int | Sequence[int] | None = None, shared_bytes: int = 0, starts_early: bool = False) -> Launch: ...

class Program:
    """CUDA source, compiled by NVRTC through the disk cache."""

    def __init__(self, source: str, *, name: str = 'program.cu', headers: Mapping[str, str] = {}, flags: Sequence[str] = ()) -> None: ...

    def compile(self, target: str) -> bytes:
        """
        The cubin for a GPU, or for an architecture such as sm_90, which needs no GPU.
        """

    @property
    def log(self) -> str: ...

    def kernel(self, name: str, device: str = 'cuda') -> Kernel:
        """An extern "C" kernel, or one by its mangled name."""

class Binding:
    """A model that is prepared for particular tensors."""

    def __init__(self, model: LoadedModel, inputs: Sequence[object], outputs: Sequence[object]) -> None: ...

    @property
    def outputs(self) -> list[Tensor]: ...

    def run(self, stream: Stream | None = None) -> None:
        """The stream may be one that is being captured."""

    def check(self) -> None:
        """
        Raises if a run since the last check met a bad index or divided by zero.
        """

class Node:
    pass

class Graph:
    """An explicit CUDA graph. It keeps alive all it uses."""

    def __init__(self, device: str = 'cuda') -> None: ...

    def add_empty(self, *, after: Sequence[Node] = ()) -> Node: ...

    def add_copy(self, to: Tensor, source: Tensor, *, after: Sequence[Node] = ()) -> Node: ...

    def add_fill(self, tensor: Tensor, value: float, *, after: Sequence[Node] = ()) -> Node: ...

    def add_event_record(self, event: Event, *, after: Sequence[Node] = ()) -> Node: ...

    def add_event_wait(self, event: Event, *, after: Sequence[Node] = ()) -> Node: ...

    def add_free(self, tensor: Tensor, *, after: Sequence[Node] = ()) -> Node: ...

    def add_child(self, child: Graph, *, after: Sequence[Node] = ()) -> Node: ...

    def add_model(self, binding: Binding, *, after: Sequence[Node] = ()) -> Node: ...

    def add_kernel(self, launch: Launch, *, after: Sequence[Node] = ()) -> Node: ...

    def add_callback(self, function: Callable[[], object], *, after: Sequence[Node] = ()) -> Node: ...

    def add_allocation(self, shape: Sequence[int], dtype: object = 'float32', *, after: Sequence[Node] = ()) -> tuple[Node, Tensor]:
        """
        The tensor has memory only for the nodes between this one and its add_free.
        """

    def condition(self, initial: int = 0) -> Condition:
        """For one node. Each launch resets it to `initial`."""

    def add_if(self, condition: Condition, *, after: Sequence[Node] = ()) -> tuple[Node, Graph, Graph]:
        """The node, and the two empty graphs between which it chooses."""

    def add_switch(self, condition: Condition, count: int, *, after: Sequence[Node] = ()) -> tuple[Node, list[Graph]]: ...

    def add_while(self, condition: Condition, *, after: Sequence[Node] = ()) -> tuple[Node, Graph]: ...

    def capture(self, work: Callable[[Stream], object], *, after: Sequence[Node] = ()) -> Node | None:
        """
        Calls `work` with a stream whose work becomes nodes. Gives one that follows them all.
        """

    def dot(self) -> str: ...

    def instantiate(self) -> Executable: ...

class Executable:
    """A graph that is ready to run, and to be updated."""

    def set_copy(self, node: Node, to: Tensor, source: Tensor) -> None: ...

    def set_fill(self, node: Node, tensor: Tensor, value: float) -> None: ...

    def set_event(self, node: Node, event: Event) -> None: ...

    def set_child(self, node: Node, child: Graph) -> None: ...

    def set_enabled(self, node: Node, enabled: bool) -> None: ...

    def set_kernel(self, node: Node, launch: Launch) -> None: ...

    def run(self, stream: Stream | None = None) -> None: ...
