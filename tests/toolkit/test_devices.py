import ctypes as c
import json
import os
import threading

import numpy as np
import pytest

from cli.support import INFER, execute
from engine.binding import RepriseError, Status
from engine.machine import BUILT_WITH_CUDA, HAS_GPU, cuda_driver, needs_no_gpu

from .binding import After, Handle, callback, create, device_named, refused, result, rp

ARCHITECTURE, MULTIPROCESSORS, TOTAL_BYTES, USED_BYTES = range(4)


def fact(device, which):
    return result(rp.device_property, device, which, of=c.c_int64)


def test_the_cpu():
    cpu = device_named("cpu")
    assert (rp.device_label(cpu), rp.device_ordinal(cpu)) == (b"cpu", -1)
    assert (fact(cpu, ARCHITECTURE), fact(cpu, MULTIPROCESSORS)) == (0, os.cpu_count())
    assert 0 < fact(cpu, USED_BYTES) < fact(cpu, TOTAL_BYTES)
    with refused("99 is not an rp_property"):
        fact(cpu, 99)


def test_a_gpu_agrees_with_its_driver(gpu):
    def attribute(which):
        return result(lambda value: cuda_driver().cuDeviceGetAttribute(value, which, 0), of=c.c_int)

    assert rp.gpu_count() == result(cuda_driver().cuDeviceGetCount, of=c.c_int)
    assert gpu == device_named("cuda:0")
    assert fact(gpu, ARCHITECTURE) == attribute(75) * 10 + attribute(76)
    assert fact(gpu, MULTIPROCESSORS) == attribute(16)
    assert 0 < fact(gpu, USED_BYTES) < fact(gpu, TOTAL_BYTES)


@pytest.mark.parametrize("name", ["auto", "gpu", "", "cuda:", "cuda:-1", "cuda:0x"])
def test_a_wrong_label_is_named(name):
    with refused(f"'{name}'"):
        device_named(name)


def test_a_gpu_that_is_not_there():
    with refused("cuda:99", Status.NO_DEVICE):
        device_named("cuda:99")


@needs_no_gpu
def test_no_gpu_is_counted():
    assert rp.gpu_count() == 0


def test_infer_devices():
    report = json.loads(execute(INFER, "devices", "--json").stdout)
    labels = [device["label"] for device in report["devices"]]
    assert labels == ["cpu", *(f"cuda:{number}" for number in range(rp.gpu_count()))]
    assert bool(report["problems"]) != HAS_GPU
    assert (report["versions"]["nvrtc"] or "").startswith("13.") == BUILT_WITH_CUDA
    assert all(report["versions"].values()) or not HAS_GPU
    printed = execute(INFER, "devices").stdout
    for words in [x["name"] for x in report["devices"]] + report["problems"]:
        assert words in printed
    assert all((version or "missing") in printed for version in report["versions"].values())


def test_every_call_survives_null_arguments():
    harmless = {"set_thread_count", "set_log_callback"}
    for returned, name, _ in rp.signatures:
        function = getattr(rp, name)
        zeros = [After() if kind is After else 0 for kind in function.argtypes]
        if name in harmless:
            continue
        if returned != "rp_status" or name == "custom_call_fail":
            function(*zeros)
            continue
        with pytest.raises(RepriseError, match=r"INVALID_ARGUMENT|NO_DEVICE"):
            function(*zeros)


def test_callbacks_run_in_order_and_are_released(device):
    stream, calls, released = create("stream", device, -1), [], threading.Event()
    rp.stream_add_callback(stream, callback(lambda: calls.append(1)), None, None)
    rp.stream_add_callback(stream, callback(lambda: calls.append(2)), None, callback(released.set))
    rp.stream_synchronize(stream)
    assert calls == [1, 2]
    assert rp.stream_poll(stream) == Status.OK
    assert released.wait(10)


def test_a_refused_callback_is_released():
    released = []
    with refused("'stream' is null"):
        rp.stream_add_callback(None, callback(print), None, callback(lambda: released.append(1)))
    assert released == [1]


def test_events_time_what_lies_between(device):
    stream = create("stream", device, 0)
    start, end, untimed = (create("event", device, timed) for timed in (1, 1, 0))
    with refused("never recorded"):
        result(rp.event_elapsed, start, end, of=c.c_double)
    rp.event_record(start, stream)
    rp.stream_add_callback(stream, callback(lambda: threading.Event().wait(0.02)), None, None)
    rp.event_record(end, stream)
    assert result(rp.event_elapsed, start, end, of=c.c_double) > 0.019
    with refused("only timed events"):
        result(rp.event_elapsed, start, untimed, of=c.c_double)


@pytest.mark.parametrize("through", ["event", "stream"])
def test_one_stream_waits_for_another(gpu, kernels, memory, held, through):
    x, second, event = memory.put(np.int32([0])), create("stream", gpu, 0), create("event", gpu, 0)
    held.hold()
    rp.kernel_launch(kernels.append(x, 1), held.stream)
    rp.event_record(event, held.stream)
    if through == "event":
        rp.stream_wait_event(second, event)
    else:
        rp.stream_wait_stream(second, held.stream)
    rp.kernel_launch(kernels.append(x, 2), second)
    assert rp.event_poll(event) == rp.stream_poll(second) == Status.PENDING
    held.open()
    assert x.tolist() == [12]


def test_a_wrapped_stream_may_be_destroyed_after_its_release(gpu, kernels, memory, held):
    x = memory.put(np.int32([0]))
    wrapped = Handle(result(rp.stream_wrap, gpu, rp.stream_native(held.stream)), rp.stream_release)
    held.hold()
    rp.kernel_launch(kernels.append(x, 7), wrapped)
    wrapped.release()
    held.stream.release()
    held.open()
    assert x.tolist() == [7]


def test_an_event_of_another_device_is_refused(gpu):
    with refused("event is on cpu, but the stream is on cuda:0"):
        rp.event_record(create("event", device_named("cpu"), 0), create("stream", gpu, 0))
